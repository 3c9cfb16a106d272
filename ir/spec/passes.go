package spec

import (
	"github.com/pipec-dev/pipec/internal/model/module"
	"github.com/pipec-dev/pipec/schedule"
)

// Choice is a setting that the planner makes unless the job does.
type Choice[T any] struct {
	Set   bool // false is auto
	Value T
}

// Fixed returns a choice that has been made.
func Fixed[T any](v T) Choice[T] { return Choice[T]{Set: true, Value: v} }

// Passes holds the choices that turn a job into a program.
type Passes struct {
	Balance       Choice[Balance]  `key:"balance,always" doc:"even, the layers in each stage as a list, or a Megatron layout string."`
	Schedule      Choice[Schedule] `key:"schedule,always" doc:"A kind, the path of a schedule CSV, or a list of its rows."`
	Group         int              `key:"group" max:"1M" doc:"Micro-batches that a stage handles before its rank moves on; 0 picks the usual size."`
	SplitBackward Choice[bool]     `key:"split_backward,always" doc:"Run dw apart from dx."`
	Dispatch      Choice[string]   `key:"dispatch,always" enum:"@dispatchers" doc:"How tokens reach their experts."`
	Overlap       Choice[Overlap]  `key:"overlap,always" enum:"fb,tp,dp,p2p" doc:"The transfers that may run beside compute, or none. fb weaves a forward with a backward."`
	Recompute     Choice[Rules]    `key:"recompute,always" enum:"@recomputable" doc:"The modules to recompute, none, or a list of rules by layer."`
	Swap          Choice[Rules]    `key:"swap,always" enum:"@swappable" doc:"The activations to move to the host, none, or a list of rules by layer."`
	HostOrder     Choice[bool]     `key:"host_order,always" doc:"Queue long kernels before a host sync, to cover it."`
	SkewMargin    float64          `key:"skew_margin" max:"16" doc:"Auto keeps room for routing this many times as skewed as the job says. At 0 it keeps room for 1.1 times, but only where that costs under 0.3% of the step."`
}

// Balance is an equal number of layers in each stage, or a layout.
type Balance struct {
	Even   bool
	Layout Layout
}

// Layout is what each stage holds, in forward order.
type Layout []Stage

// Stage is one model chunk.
type Stage struct {
	Embedding bool
	Layers    int
	MTP       int
	Head      bool
}

// Schedule is a kind of schedule or, if Kind is empty, an order given action by action.
type Schedule struct {
	Kind  schedule.Kind
	Order *schedule.Schedule
}

// Overlap says which transfers may run beside compute.
type Overlap struct{ FB, TP, DP, P2P bool }

// Rules holds the modules to recompute, or to swap, for each decoder layer and then each MTP layer.
type Rules []Modules

// Modules is a set of parts of a layer.
type Modules uint16

// The modules.
const (
	Attention  Modules = module.Attention
	MLAKV      Modules = module.MLAKV
	MLAQKV     Modules = module.MLAQKV
	Norm       Modules = module.Norm
	Activation Modules = module.Activation
	Permute    Modules = module.Permute
	MLP        Modules = module.MLP
	Experts    Modules = module.Experts // moe in a job file
	Full       Modules = module.Full
	Probs      Modules = module.Probs
	ByOp       Modules = module.ByOp
	Recurrent  Modules = module.Recurrent // a delta net, KDA, lightning or Mamba mixer, whole
	GatedNorm  Modules = module.GatedNorm // its last norm
	Streams    Modules = module.Streams   // the mixing of a wide residual
	Encoder    Modules = module.Vision    // the layers of a vision encoder, which go by the first layer's rule
)
