// Package spec is pipec's source language: the job file, its presets and its diagnostics.
package spec

import (
	"time"

	"github.com/pipec-dev/pipec/schedule"
)

// Job is a job file with its presets read and its defaults filled in.
type Job struct {
	Name      string
	Model     Model
	Training  Training
	Parallel  Parallel
	Cluster   Cluster
	Framework string // any, megatron, mindspeed or torch
	Passes    Passes
	Measured  Measured

	Inferred []string // each value that the file did not give, with its origin
	Warnings []string
}

// Model is a decoder-only transformer.
type Model struct {
	Layers         int
	Hidden         int
	Heads          int
	KVHeads        int
	HeadDim        int
	FFN            int
	MLP            string // swiglu or gelu
	Vocab          int
	TiedEmbeddings bool
	SandwichNorm   bool
	MLA            *MLA
	MoE            *MoE
	MTPLayers      int

	Norm           string // rms, or layer, which has a bias
	Positions      int    // rows of a learned position table; 0 for rotary positions
	QKVBias        bool
	OutputBias     bool // on attention's output projection
	MLPBias        bool // on the matrices of MLPs and experts
	QKNorm         bool // a norm over each query and key head
	AttentionSinks bool // one learned logit a head
	Window         int  // keys that a query of a windowed layer sees
	WindowChunked  bool // the window is a fixed chunk of the sequence and does not slide
	WindowLayers   LayerSet
}

// MLA is multi-head latent attention. QRank is 0 where queries are not compressed.
type MLA struct {
	QRank, KVRank, NopeDim, RopeDim, VDim int
}

// MoE is a mixture of experts.
type MoE struct {
	Experts       int
	TopK          int
	FFN           int
	SharedExperts int
	SharedFFN     int  // the shared experts' total width
	SharedGate    bool // a learned scalar gate on the shared experts
	RouterBias    bool
	DenseLayers   int      // the first layers, which have a dense MLP
	AlsoDense     LayerSet // later layers that have one too
}

// LayerSet is a sorted list of layer numbers.
type LayerSet []int

// Training is the batch and the numerics.
type Training struct {
	Seq            int
	GlobalBatch    int
	MicroBatch     int
	DType          string // bf16, fp16 or fp8
	GradDType      string // fp32, bf16 or fp16
	FlashAttention bool
	FusedKernels   bool
	Dropout        bool
	Optimizer      Optimizer
	OptimizerSync  string // barrier or post-validate
	Tokens         float64
	Routing        Routing
}

// Optimizer is Adam with an fp32 master copy of the weights.
type Optimizer struct {
	Kind       string // adam
	StateDType string // of the two moments: fp32, bf16 or fp16
	Offload    bool   // the state lives on the host between steps
}

// Routing says how unevenly tokens reach experts.
type Routing struct {
	Skew      float64   // the busiest device's tokens over the mean
	Counts    []float64 // measured tokens for each expert, instead of Skew
	Capacity  float64   // drop-and-pad at this multiple of the mean; 0 is dropless
	Placement string    // contiguous, or balanced: experts are dealt to even out devices
}

// Parallel is how the devices divide the work.
type Parallel struct {
	TP, PP, VPP, EP  int
	TPExtendEP       bool
	ETP, CP          int
	CPExchange       string // ring or alltoall
	DP               int
	SequenceParallel bool
	ZeRO             int
}

// ExpertRanks is the number of devices over which a layer's experts are dealt.
func (p *Parallel) ExpertRanks() int {
	if p.TPExtendEP {
		return p.EP * p.TP
	}
	return p.EP
}

// ExpertDP is the number of devices that hold the same experts.
func (p *Parallel) ExpertDP() int { return p.TP * p.CP * p.DP / (p.ExpertRanks() * p.ETP) }

// Microbatches is the number of micro-batches that each pipeline runs in a step.
func (j *Job) Microbatches() int {
	return j.Training.GlobalBatch / (j.Parallel.DP * j.Training.MicroBatch)
}

// Choice is a setting that the planner makes unless the job does.
type Choice[T any] struct {
	Set   bool // false is auto
	Value T
}

// Fixed returns a choice that has been made.
func Fixed[T any](v T) Choice[T] { return Choice[T]{Set: true, Value: v} }

// Passes holds the choices that turn a job into a program.
type Passes struct {
	Balance       Choice[Balance]
	Schedule      Choice[Schedule]
	Group         int // micro-batches a stage handles before its rank moves on; 0 picks the usual size
	SplitBackward Choice[bool]
	Dispatch      Choice[string] // alltoall, allgather, hierarchical or deepep
	Overlap       Choice[Overlap]
	Recompute     Choice[Rules]
	Swap          Choice[Rules]
	HostOrder     Choice[bool] // queue long kernels before a host sync, to cover it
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
	Attention Modules = 1 << iota
	MLAKV
	MLAQKV
	Norm
	Activation
	Permute
	MLP
	Experts // moe in a job file
	Full
	Probs
)

// Measured is what a real run of the job took. It never feeds a prediction.
type Measured struct {
	StepTime   time.Duration
	PeakMemory Bytes
	Source     string
}

// Bytes is a size, written with a unit such as GiB.
type Bytes int64

// Rate is bytes a second in one direction, written as 200Gb/s or 25GB/s.
type Rate float64
