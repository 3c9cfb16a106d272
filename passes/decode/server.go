package decode

import (
	"github.com/pipec-dev/pipec/internal/model/graph"
	"github.com/pipec-dev/pipec/internal/model/layers"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes/internal/estimate"
	"github.com/pipec-dev/pipec/replay/hardware"
)

var bitsOf = map[string]int{"bf16": graph.Half, "fp16": graph.Half, "fp8": graph.Byte, "int8": graph.Byte, "fp4": 4}

// recipes says how each narrow type is scaled. The scales of a block of FP8 weights are too few to count.
var recipes = map[string]graph.Recipe{"fp8": graph.Recipes["delayed"], "int8": graph.Recipes["delayed"], "fp4": graph.Recipes["nvfp4"]}

// software is a server's. It replays the step as one graph, so no host makes devices arrive apart,
// and it has the best kernels, which make one pass over memory.
var software = spec.Software{
	Name: "server", Graphs: spec.GraphStep,
	Constants: map[string]float64{"rendezvous_us": 0, "vector_passes": 1, "cast_passes": 1, "permute_passes": 1, "grouped_rate": 1},
}

// server is a job's model on the devices of its decode section.
type server struct {
	spec.Decode
	job   *spec.Job // with those devices and their groups, and none of the trainer's software
	hw    *hardware.Model
	units []layers.Unit
}

func newServer(given *spec.Job) (*server, error) {
	if given.Decode == nil {
		return nil, given.Errorf("decode", "Add one to the job, or give its keys: --set decode.tp=8 --set decode.context=4096.", "the job has no decode section")
	}
	if err := given.Check(); err != nil {
		return nil, err
	}
	job, d := *given, given.Deployment()
	job.Model.MTPLayers = 0
	job.Training, job.Software, job.Passes = spec.Training{}, software, spec.Passes{}
	job.Parallel = spec.Parallel{TP: d.TP, PP: 1, VPP: 1, CP: 1, DP: d.Devices / d.TP, EP: d.EP, ETP: d.ETP}
	job.Cluster.Devices, job.Cluster.Placement, job.Cluster.Faults = d.Devices, spec.Placement{}, nil
	hw, err := hardware.New(&job)
	if err != nil {
		return nil, err
	}
	return &server{Decode: d, job: &job, hw: hw, units: job.Model.Units()}, nil
}

func (s *server) limit() int64 { return estimate.Limit(s.job) }

// microbatches returns the requests in each.
func (s *server) microbatches(batch int) []int {
	if s.Overlap && batch > 1 {
		return []int{batch - batch/2, batch / 2}
	}
	return []int{batch}
}

// config is what the ops of a micro-batch depend on: each request is a sequence of one token.
func (s *server) config(requests int) *graph.Config {
	c := &graph.Config{
		MicroBatch: requests, Seq: 1, Context: s.Context, CacheBits: bitsOf[s.KVDType],
		TP: s.TP, CP: 1, EP: s.EP, ETP: s.ETP, EPNodes: 1, Dispatch: s.Dispatch, Load: min(s.Skew, float64(s.EP)),
		FixedSizes: true, Flash: true, Fused: true,
	}
	if recipe, narrow := recipes[s.DType]; narrow {
		c.Quantized = graph.Numerics{Recipe: recipe, Copies: 1, Dispatch: true}
	}
	return c
}

// buffers is the bytes that the low-latency dispatch sets aside. It exchanges no sizes, so it has room for every
// token to go to every expert: to send and to receive, for two calls in turn (DeepEP, LowLatencyLayout).
func (s *server) buffers(batch int) int64 {
	if s.Dispatch != layers.LowLatency {
		return 0
	}
	m, tokens := &s.job.Model, graph.Ceil(s.microbatches(batch)[0], s.TP)
	return 2 * 2 * graph.Bytes(int64(m.MoE.Experts)*int64(tokens)*int64(m.Hidden), graph.Half)
}
