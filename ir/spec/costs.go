package spec

import "time"

// Costs is what measurements say about a job's ops, as corrections to the cost model, so
// that it carries to plans that were not measured. pipec calibrate writes it.
type Costs struct {
	Format       int                `key:"format,required" min:"1" max:"1" doc:"The version of the costs format."`
	Device       string             `key:"device" doc:"The device that was measured."`
	Software     string             `key:"software" doc:"The software that was measured. Under another, the factors on its constants are set aside."`
	Factors      map[string]float64 `key:"factors" doc:"What multiplies constants of the device or the software, by name."`
	Rules        []CostRule         `key:"rules" doc:"Corrections. An op takes the first rule that matches it."`
	Undetermined []string           `key:"undetermined" doc:"What the measurements could not tell."`
}

// CostRule corrects the time of the ops that match all of its selectors. An op takes
// Time if that is set, and otherwise Fixed plus the model's time, scaled.
type CostRule struct {
	Kind  string `key:"kind" doc:"A kind of op, such as matmul or all_reduce, or a class: compute, vector (kernels that are not matmuls or attention) or transfer."`
	Phase string `key:"phase" enum:"forward,backward,dx,dw,update" doc:"forward includes recompute; backward is dx and dw."`
	Unit  string `key:"unit" doc:"embedding, head, mtp, layer (any decoder layer), dense, moe, or one layer such as layer17."`
	Shape []int  `key:"shape" doc:"Exactly this [batch, m, n, k]."`
	Span  string `key:"span" enum:"intra,inter" doc:"Transfers inside a node, or between nodes."`

	Scale        float64       `key:"scale" min:"1e-6" max:"1e6" doc:"Multiplies a kernel's time, or the part of a transfer's that grows with its size."`
	LatencyScale float64       `key:"latency_scale" min:"1e-6" max:"1e6" doc:"Multiplies a transfer's latency."`
	Fixed        time.Duration `key:"fixed" max:"1000s" doc:"Added to each kernel or transfer."`
	Time         time.Duration `key:"time" max:"1000s" doc:"The measured time of one kernel of this shape, in place of the model's."`

	Origin   string  `key:"origin" doc:"The measurements that the rule was fitted to."`
	Samples  int     `key:"samples" doc:"How many there were."`
	Residual float64 `key:"residual" doc:"Their mean error after the fit, as a fraction."`
}
