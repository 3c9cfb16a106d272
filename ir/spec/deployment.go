package spec

import (
	"cmp"

	"github.com/pipec-dev/pipec/internal/model/layers"
)

// Decode is how a job's model is served. It has its own devices, of the cluster's kind.
type Decode struct {
	Context  int     `key:"context,always" default:"4096" min:"1" max:"64M" doc:"Mean tokens in a request's cache."`
	Batch    int     `key:"batch,inferred" min:"1" max:"64k" doc:"Requests on each replica of attention; by default the most that fit."`
	Devices  int     `key:"devices,inferred" min:"1" max:"64k" doc:"A multiple of tp and of ep × etp; by default the least."`
	TP       int     `key:"tp,always" default:"1" min:"1" max:"4096" doc:"Devices in one replica of attention."`
	EP       int     `key:"ep,inferred" min:"1" max:"64k" doc:"Devices over which experts are dealt; by default all."`
	ETP      int     `key:"etp,inferred" min:"1" max:"4096" doc:"Devices that share an expert; by default tp / ep, or 1."`
	DType    string  `key:"dtype,always" enum:"bf16,fp16,fp8,int8,fp4" default:"bf16" doc:"Precision of the layers' weights and matmuls."`
	KVDType  string  `key:"kv_dtype,always" enum:"bf16,fp16,fp8,int8" default:"bf16" doc:"Precision of the cache."`
	Overlap  bool    `key:"overlap" doc:"Run two micro-batches, each under the other's transfers."`
	Dispatch string  `key:"dispatch,inferred" enum:"low_latency,allgather" doc:"By default low_latency with overlap or beyond a node."`
	Skew     float64 `key:"skew" default:"1" min:"1" max:"64k" doc:"The busiest device's routed tokens over the mean."`
}

// Deployment returns the job's decode section, with all that it leaves out but the batch. The job must have one.
func (j *Job) Deployment() Decode {
	d := *j.Decode
	d.TP, d.Skew = max(d.TP, 1), max(d.Skew, 1)
	moe := j.Model.MoE
	if moe == nil {
		d.EP, d.ETP, d.Dispatch, d.Devices = 1, d.TP, "", cmp.Or(d.Devices, d.TP)
		return d
	}
	if d.EP == 0 { // as many as there are experts for
		places := max(cmp.Or(d.Devices, d.TP)/max(d.ETP, 1), 1)
		d.EP = min(places, max(moe.Experts, 1))
		for places%d.EP != 0 {
			d.EP--
		}
	}
	d.ETP = cmp.Or(d.ETP, max(d.TP/d.EP, 1))
	d.Devices = cmp.Or(d.Devices, d.EP*d.ETP)
	switch group := d.EP * d.ETP; {
	case group == d.TP: // the group's devices all have the same tokens
		d.Dispatch = ""
	case d.Overlap || group > j.Cluster.DevicesPerNode:
		d.Dispatch = cmp.Or(d.Dispatch, "low_latency")
	default:
		d.Dispatch = cmp.Or(d.Dispatch, "allgather")
	}
	return d
}

func (r *reporter) checkDecode(limits []layers.Limit) {
	given, moe := r.job.Decode, r.job.Model.MoE
	if given == nil || r.failed("decode") || r.failed("model") {
		return
	}
	d := r.job.Deployment()
	group := d.EP * d.ETP
	r.checkTP(limits, "decode.tp", d.TP)
	switch {
	case r.failed("decode"):
	case d.Devices%d.TP != 0 && given.Devices > 0:
		r.errorf(r.blame("decode.devices", "decode.tp"), offer("device count", "device counts", multiples(d.Devices, d.TP)), "%d devices do not divide by decode.tp %d", d.Devices, d.TP)
	case moe == nil && given.EP > 1:
		r.errorf("decode.ep", "Leave it out.", "decode.ep is %d, but the model has no experts", given.EP)
	case moe == nil:
	case d.EP > moe.Experts:
		r.errorf(r.blame("decode.ep", "model.moe.experts"), "Lower it; more devices then hold copies of the experts.", "decode.ep %d is more than the %d experts", d.EP, moe.Experts)
	case group%d.TP != 0:
		r.errorf(r.blame("decode.ep", "decode.etp", "decode.tp"), "A group of experts serves whole replicas of attention.", "ep %d × etp %d is not a multiple of decode.tp %d", d.EP, d.ETP, d.TP)
	case d.Devices%group != 0:
		r.errorf(r.blame("decode.devices", "decode.ep", "decode.etp"), offer("device count", "device counts", multiples(d.Devices, group)),
			"%d devices do not divide into expert groups of ep %d × etp %d", d.Devices, d.EP, d.ETP)
	case d.Devices > maxDevices:
		r.errorf("decode.ep", "", "ep %d × etp %d is above the limit of %d devices", d.EP, d.ETP, maxDevices)
	case moe.FFN%d.ETP != 0:
		r.errorf(r.blame("decode.etp", "decode.tp"), "Change decode.etp, which by default is tp / ep.", "moe.ffn %d does not divide by decode.etp %d", moe.FFN, d.ETP)
	}
	device := &r.job.Cluster.Device
	if rate, narrow := map[string]float64{"fp8": device.FP8TFLOPS, "int8": device.FP8TFLOPS, "fp4": device.FP4TFLOPS}[d.DType]; narrow && rate == 0 {
		r.warnf("no-such-type", "%s has no matrix rate for %s: the weights are that narrow, and are multiplied at the nearest rate that it has", device.Name, d.DType).About("decode.dtype")
	}
	if given.Dispatch != "" && d.Dispatch == "" {
		r.noEffect("decode.dispatch", ": no token leaves its replica of attention")
	}
	if d.Skew > 1 && d.EP == 1 {
		r.noEffect("decode.skew", ": every device has all the experts, if there are any")
	}
	if d.Overlap && d.Batch == 1 {
		r.noEffect("decode.overlap", ": one request makes one micro-batch")
	}
}
