// Package spec is pipec's source language: the job file, its presets and its diagnostics.
package spec

import (
	"cmp"
	"time"

	"github.com/pipec-dev/pipec/schedule"
)

// Job is a job file with its presets read and its defaults filled in.
type Job struct {
	Format    int      `key:"format" default:"1" min:"1" max:"1" doc:"The version of the file format."`
	Name      string   `key:"name" doc:"Shown in reports and traces. The default is the file's name."`
	Model     Model    `key:"model,required" preset:"model" doc:"A decoder-only transformer."`
	Training  Training `key:"training,required" doc:"The batch and the numerics."`
	Parallel  Parallel `key:"parallel,always" doc:"How the devices divide the work."`
	Cluster   Cluster  `key:"cluster,required" doc:"The hardware."`
	Framework string   `key:"framework,always" enum:"any,megatron,mindspeed,torch" default:"any" doc:"Keeps each auto to what this framework can run."`
	Passes    Passes   `key:"passes,always" doc:"The plan. Each auto is the fastest choice that fits in memory."`
	Costs     *Costs   `key:"costs" preset:"costs" doc:"What pipec calibrate wrote: the file's path, or its contents."`
	Measured  Measured `key:"measured" doc:"What a real run took. It is printed beside the prediction and never feeds it."`

	Inferred []string // each value that the file did not give, with its origin
	Warnings []string

	origin *origin // nil for a job that was not loaded
}

// Model is a decoder-only transformer.
type Model struct {
	Layers         int    `key:"layers,required" min:"1" max:"4096" doc:"Real decoder layers: no empty ones, no MTP."`
	Hidden         int    `key:"hidden,required" min:"1" max:"1M" doc:"Width of the residual stream."`
	Heads          int    `key:"heads,required" min:"1" max:"16k" doc:"Query heads."`
	KVHeads        int    `key:"kv_heads" min:"1" max:"16k" doc:"Key and value heads. The default is heads."`
	HeadDim        int    `key:"head_dim" min:"1" max:"64k" doc:"Width of a head. The default is hidden / heads."`
	FFN            int    `key:"ffn" min:"1" max:"4M" doc:"Width of a dense MLP. Required unless every layer is MoE."`
	MLP            string `key:"mlp,always" enum:"swiglu,gelu" default:"swiglu" doc:"swiglu is any gated MLP, and gelu any two-matrix one."`
	Vocab          int    `key:"vocab,required" min:"1" max:"16M" doc:"Tokens in the vocabulary, before padding."`
	TiedEmbeddings bool   `key:"tied_embeddings,always" doc:"The head shares the embedding's matrix."`
	SandwichNorm   bool   `key:"sandwich_norm" doc:"A norm after attention and the MLP as well as before."`
	MLA            *MLA   `key:"mla" doc:"Multi-head latent attention."`
	MoE            *MoE   `key:"moe" doc:"Mixture of experts."`
	MTPLayers      int    `key:"mtp_layers" max:"64" doc:"Multi-token-prediction layers, each of the last decoder layer's type."`

	VocabMultiple  int      `key:"vocab_multiple" default:"128" min:"1" max:"1M" doc:"The vocabulary is padded to a multiple of this × tp."`
	Norm           string   `key:"norm" enum:"rms,layer" default:"rms" doc:"A layer norm has a bias."`
	Positions      int      `key:"positions" max:"64M" doc:"Rows of a learned position table; 0 for rotary positions."`
	TiedPositions  bool     `key:"tied_positions" doc:"The head's stage holds a copy of the position table too, as Megatron-DeepSpeed ties the whole embedding."`
	QKVBias        bool     `key:"qkv_bias" doc:"Biases on the query, key and value projections."`
	OutputBias     bool     `key:"output_bias" doc:"A bias on attention's output projection."`
	MLPBias        bool     `key:"mlp_bias" doc:"Biases on the matrices of MLPs and experts."`
	QKNorm         bool     `key:"qk_norm" doc:"A norm over each query and key head."`
	AttentionSinks bool     `key:"attention_sinks" doc:"One learned logit a head."`
	Window         int      `key:"window" max:"64M" doc:"Keys that a query of a windowed layer sees; 0 for full attention."`
	WindowChunked  bool     `key:"window_chunked" doc:"The window is a fixed chunk of the sequence and does not slide."`
	WindowLayers   LayerSet `key:"window_layers" doc:"The windowed layers. The default is all."`
}

// MLA is multi-head latent attention. QRank is 0 where queries are not compressed.
type MLA struct {
	QRank   int `key:"q_rank,always" max:"1M" doc:"Width of the compressed queries; 0 where they are not compressed."`
	KVRank  int `key:"kv_rank,required" min:"1" max:"1M" doc:"Width of the compressed keys and values."`
	NopeDim int `key:"nope_dim,required" min:"1" max:"64k" doc:"Width of a query or key head without its rotary part."`
	RopeDim int `key:"rope_dim,required" max:"64k" doc:"Width of the rotary part."`
	VDim    int `key:"v_dim,required" min:"1" max:"64k" doc:"Width of a value head."`
}

// MoE is a mixture of experts.
type MoE struct {
	Experts       int      `key:"experts,required" min:"1" max:"64k" doc:"Routed experts in a layer."`
	TopK          int      `key:"top_k,required" min:"1" max:"64k" doc:"Experts that a token visits."`
	FFN           int      `key:"ffn,required" min:"1" max:"4M" doc:"Width of an expert."`
	SharedExperts int      `key:"shared_experts" max:"1k" doc:"Experts that every token visits."`
	SharedFFN     int      `key:"shared_ffn" max:"4M" doc:"The shared experts' total width. The default is shared_experts × ffn."`
	SharedGate    bool     `key:"shared_gate" doc:"A learned scalar gate on the shared experts."`
	RouterBias    bool     `key:"router_bias" doc:"A trained bias on the router."`
	DenseLayers   int      `key:"dense_layers" max:"4096" doc:"How many of the first layers have a dense MLP."`
	AlsoDense     LayerSet `key:"also_dense" doc:"Later layers that have one too."`
}

// LayerSet is a sorted list of layer numbers.
type LayerSet []int

// Training is the batch and the numerics.
type Training struct {
	Seq            int       `key:"seq,required" min:"1" max:"64M" doc:"Tokens in a sequence."`
	GlobalBatch    int       `key:"global_batch,required" min:"1" max:"64M" doc:"Sequences in a step."`
	MicroBatch     int       `key:"micro_batch,always" default:"1" min:"1" max:"64k" doc:"Sequences in a micro-batch."`
	DType          string    `key:"dtype,always" enum:"bf16,fp16,fp8" default:"bf16" doc:"Precision of the matmuls."`
	GradDType      string    `key:"grad_dtype,always" enum:"fp32,bf16,fp16" default:"fp32" doc:"Precision in which gradients are accumulated and reduced."`
	FlashAttention bool      `key:"flash_attention,always" default:"true" doc:"Attention never stores its score matrix."`
	FusedKernels   bool      `key:"fused_kernels,always" default:"true" doc:"Fused permute, unpermute and gradient accumulation."`
	Dropout        bool      `key:"dropout,always" doc:"Dropout, with the masks that it stores."`
	Optimizer      Optimizer `key:"optimizer,always" doc:"adam, or a mapping."`
	OptimizerSync  string    `key:"optimizer_sync,always" enum:"barrier,post-validate" default:"barrier" doc:"With post-validate a rank starts its next step without waiting for the others."`
	Tokens         float64   `key:"tokens" max:"1e18" doc:"Tokens in the whole run, such as 13T. The report then adds days and device-hours."`
	Routing        Routing   `key:"routing" doc:"How unevenly tokens reach experts."`
}

// Optimizer is Adam with an fp32 master copy of the weights.
type Optimizer struct {
	Kind       string `key:"kind,short,always" enum:"adam" default:"adam" doc:"Adam or AdamW, with an fp32 master copy of the weights."`
	StateDType string `key:"state_dtype" enum:"fp32,bf16,fp16" default:"fp32" doc:"Precision of the two moments."`
	Offload    bool   `key:"offload" doc:"The state lives on the host between steps."`
}

// Routing says how unevenly tokens reach experts.
type Routing struct {
	Skew      float64   `key:"skew" default:"1" min:"1" max:"64k" doc:"The busiest device's tokens over the mean."`
	Counts    []float64 `key:"counts" max:"1e18" doc:"Measured tokens for each expert, instead of skew."`
	Capacity  float64   `key:"capacity" max:"64k" doc:"Drop and pad at this multiple of the mean; 0 is dropless."`
	Placement string    `key:"placement" enum:"contiguous,balanced" default:"contiguous" doc:"With balanced, experts are dealt so as to even out the devices."`
}

// Parallel is how the devices divide the work.
type Parallel struct {
	TP               int    `key:"tp,always" default:"1" min:"1" max:"4096" doc:"Tensor-parallel size."`
	PP               int    `key:"pp,always" default:"1" min:"1" max:"1024" doc:"Pipeline ranks."`
	VPP              int    `key:"vpp,always" default:"1" min:"1" max:"1024" doc:"Stages that a rank holds. A V-shaped schedule, a layout or an order implies it."`
	EP               int    `key:"ep,always" default:"1" min:"1" max:"64k" doc:"Expert-parallel size."`
	TPExtendEP       bool   `key:"tp_extend_ep" doc:"Deal whole experts over tp × ep devices: the same job as ep × tp with etp 1."`
	ETP              int    `key:"etp,inferred" min:"1" max:"4096" doc:"Devices that share one expert's matrices. The default is tp, or 1 with tp_extend_ep."`
	CP               int    `key:"cp,always" default:"1" min:"1" max:"4096" doc:"Context-parallel size."`
	CPExchange       string `key:"cp_exchange" enum:"ring,alltoall" default:"ring" doc:"Pass keys and values round a ring, or trade tokens for heads."`
	DP               int    `key:"dp,inferred" min:"1" max:"4M" doc:"Data-parallel size. Devices are tp × pp × cp × dp: give dp, cluster.devices or both."`
	SequenceParallel bool   `key:"sequence_parallel,always" default:"true" doc:"Split the sequence over the tp devices outside attention and the MLP. It is off where tp is 1."`
	ZeRO             int    `key:"zero,always" default:"1" max:"3" doc:"Shard the optimizer state (1), also the gradients (2), also the weights (3)."`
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

// Stages is the number of model chunks: pp × vpp, or as many as a given order has.
func (j *Job) Stages() int {
	if order := j.Passes.Schedule.Value.Order; order != nil && j.Passes.Schedule.Set {
		return order.Stages
	}
	return j.Parallel.PP * j.Parallel.VPP // DualPipe's vpp is 1
}

// PaddedVocab is the vocabulary as Megatron pads it, to a multiple of VocabMultiple × tp.
func (j *Job) PaddedVocab() int {
	multiple := cmp.Or(j.Model.VocabMultiple, 128) * j.Parallel.TP
	return (j.Model.Vocab + multiple - 1) / multiple * multiple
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
	Balance       Choice[Balance]  `key:"balance,always" doc:"even, the layers in each stage as a list, or a Megatron layout string."`
	Schedule      Choice[Schedule] `key:"schedule,always" doc:"A kind, the path of a schedule CSV, or a list of its rows."`
	Group         int              `key:"group" max:"1M" doc:"Micro-batches that a stage handles before its rank moves on; 0 picks the usual size."`
	SplitBackward Choice[bool]     `key:"split_backward,always" doc:"Run dw apart from dx."`
	Dispatch      Choice[string]   `key:"dispatch,always" enum:"alltoall,allgather,hierarchical,deepep" doc:"How tokens reach their experts."`
	Overlap       Choice[Overlap]  `key:"overlap,always" enum:"fb,tp,dp,p2p" doc:"The transfers that may run beside compute, or none. fb weaves a forward with a backward."`
	Recompute     Choice[Rules]    `key:"recompute,always" enum:"attention,mla_kv,mla_qkv,norm,activation,permute,mlp,moe,full" doc:"The modules to recompute, none, or a list of rules by layer."`
	Swap          Choice[Rules]    `key:"swap,always" enum:"attention,activation,probs" doc:"The activations to move to the host, none, or a list of rules by layer."`
	HostOrder     Choice[bool]     `key:"host_order,always" doc:"Queue long kernels before a host sync, to cover it."`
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
	StepTime   time.Duration `key:"step_time" doc:"Time from one step to the next."`
	PeakMemory Bytes         `key:"peak_memory" doc:"Allocated memory on the fullest device."`
	Source     string        `key:"source" doc:"Where the figures come from."`
}

// Bytes is a size, written with a unit such as GiB.
type Bytes int64

// Rate is bytes a second in one direction, written as 200Gb/s or 25GB/s.
type Rate float64
