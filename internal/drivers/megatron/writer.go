package megatron

import (
	"fmt"
	"slices"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/framework"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/schedule"
)

// Writer collects the flags of a job. Its methods write what Megatron-LM and its forks spell alike.
type Writer struct {
	*spec.Job
	Layout spec.Layout
	Slots  []int // the layer in each of --num-layers' slots, or -1 for an empty one

	name   string // of the framework
	flags  [][]string
	needed []string // the flags that the plan cannot do without, whatever the user's launch has
	env    []string
	notes  []string
}

func newWriter(name string, job *spec.Job) *Writer {
	w := &Writer{Job: job, Layout: framework.Layout(job), name: name}
	for layer := range job.Model.Layers {
		w.Slots = append(w.Slots, layer)
	}
	return w
}

// Flag writes a flag with its values.
func (w *Writer) Flag(name string, values ...any) {
	words := []string{"--" + name}
	for _, v := range values {
		words = append(words, fmt.Sprint(v))
	}
	w.flags = put(w.flags, words)
}

// When writes switches if a condition holds.
func (w *Writer) When(cond bool, names ...string) {
	for _, name := range pick(cond, names, nil) {
		w.Flag(name)
	}
}

// Need writes a flag that is no part of the plan, but that the plan does not run without.
func (w *Writer) Need(name string, values ...any) {
	w.Flag(name, values...)
	w.needed = append(w.needed, "--"+name)
}

// Env adds a variable to the launcher's line.
func (w *Writer) Env(setting string) { w.env = append(w.env, setting) }

// allocator names the variable without which the memory would be above the prediction.
func (w *Writer) allocator() {
	if w.Software.Allocator != "expandable" {
		return
	}
	w.Env("PYTORCH_" + pick(w.Cluster.Device.Family == "ascend", "NPU", "CUDA") + "_ALLOC_CONF=expandable_segments:True")
	if w.Software.Graphs != 0 && w.Software.Graphs&spec.GraphStep == 0 { // arguments.py:1962
		w.Env("NCCL_GRAPH_REGISTER=0")
	}
}

// Notef adds a warning.
func (w *Writer) Notef(format string, args ...any) {
	w.notes = append(w.notes, fmt.Sprintf(format, args...))
}

// put replaces the flag of the same name, or adds one.
func put(flags [][]string, flag []string) [][]string {
	i := index(flags, flag[0])
	if i < 0 {
		return append(flags, flag)
	}
	flags[i] = flag
	return flags
}

func index(flags [][]string, name string) int {
	return slices.IndexFunc(flags, func(f []string) bool { return f[0] == name })
}

// Sizes writes the model, but for its experts and windows.
func (w *Writer) Sizes() {
	m := &w.Model
	w.Flag("num-layers", len(w.Slots))
	w.Flag("hidden-size", m.Hidden)
	if m.FFN > 0 {
		w.Flag("ffn-hidden-size", m.FFN)
	}
	w.Flag("num-attention-heads", m.Heads)
	w.attention()
	w.When(m.MLP == "swiglu", "swiglu")
	w.Flag("normalization", pick(m.Norm == "layer", "LayerNorm", "RMSNorm"))
	w.Flag("position-embedding-type", pick(m.Positions > 0, "learned_absolute", pick(m.NoRope, "none", "rope")))
	w.Flag("max-position-embeddings", max(m.Positions, w.Training.Seq))
	w.When(!m.MLPBias, "disable-bias-linear")
	w.When(!m.MLPBias && m.QKVBias, "add-qkv-bias")
	w.Flag("vocab-size", m.Vocab)
	w.Flag("make-vocab-size-divisible-by", m.VocabMultiple)
	w.When(!m.TiedEmbeddings, "untie-embeddings-and-output-weights")
	if m.MTPLayers > 0 {
		w.Flag("mtp-num-layers", m.MTPLayers)
	}
}

func (w *Writer) attention() {
	m, a := &w.Model, w.Model.MLA
	if m.Compressed != nil {
		w.compressed()
		return
	}
	if a == nil {
		if m.KVHeads != m.Heads {
			w.Flag("group-query-attention")
			w.Flag("num-query-groups", m.KVHeads)
		}
		w.Flag("kv-channels", m.HeadDim)
		w.When(m.QKNorm, "qk-layernorm")
		return
	}
	w.When(true, "multi-latent-attention", "qk-layernorm")
	if a.QRank > 0 {
		w.Flag("q-lora-rank", a.QRank)
	}
	w.Flag("kv-lora-rank", a.KVRank)
	w.Flag("qk-head-dim", a.NopeDim)
	w.Flag("qk-pos-emb-head-dim", a.RopeDim)
	w.Flag("v-head-dim", a.VDim)
	if m.Hidden%m.Heads != 0 { // the parser would derive it by division, though MLA has no use for it
		w.Flag("kv-channels", a.VDim)
	}
}

// pattern writes a Python list with a 1 for each slot that passes a test. An empty slot follows the layer before it.
func (w *Writer) pattern(in func(layer int) bool) string {
	var bits []string
	last := 0
	for _, layer := range w.Slots {
		last = max(last, layer)
		bits = append(bits, pick(in(last), "1", "0"))
	}
	for period := 2; period <= min(8, len(bits)/2); period++ {
		if len(bits)%period == 0 && slices.Equal(bits[period:], bits[:len(bits)-period]) {
			return fmt.Sprintf("([%s]*%d)", strings.Join(bits[:period], ","), len(bits)/period)
		}
	}
	var runs []string
	for len(bits) > 0 {
		n := 1
		for n < len(bits) && bits[n] == bits[0] {
			n++
		}
		runs, bits = append(runs, fmt.Sprintf("[%s]*%d", bits[0], n)), bits[n:]
	}
	return "(" + strings.Join(runs, "+") + ")"
}

// Experts writes the experts of a model that has them, but not which layers are dense.
func (w *Writer) Experts() {
	e := w.Model.MoE
	w.Flag("num-experts", e.Experts)
	w.Flag("moe-router-topk", e.TopK)
	w.When(e.TopK == 1, "moe-router-pre-softmax") // the softmax of one score has no gradient
	w.Flag("moe-ffn-hidden-size", e.FFN)
	w.When(w.Model.MLPBias, "no-bias-dropout-fusion") // grouped experts with biases refuse it
	if e.SharedFFN > 0 {
		w.Flag("moe-shared-expert-intermediate-size", e.SharedFFN)
	}
	w.When(framework.GroupsExperts(w.name, w.Job), "moe-grouped-gemm")
	w.When(w.Training.FusedKernels, "moe-permute-fusion")
	if capacity := w.Training.Routing.Capacity; capacity > 0 {
		w.Flag("moe-expert-capacity-factor", capacity)
		w.Flag("moe-pad-expert-input-to-capacity")
	}
}

// Numerics writes the batch, the data types and the optimizer's state.
func (w *Writer) Numerics() {
	t := &w.Training
	w.Flag("seq-length", t.Seq)
	w.Flag("global-batch-size", t.GlobalBatch)
	w.Flag("micro-batch-size", t.MicroBatch)
	w.Flag(pick(t.DType == "fp16", "fp16", "bf16"))
	switch t.DType {
	case "fp8":
		w.Flag("fp8-format", pick(w.Recipe() == "mxfp8" || w.Recipe() == "blockwise", "e4m3", "hybrid"))
		if w.Recipe() != "delayed" {
			w.Flag("fp8-recipe", w.Recipe())
		}
		w.When(t.QuantizedParams, "fp8-param-gather")
	case "fp4":
		w.Flag("fp4-format", "e2m1")
		w.Flag("fp4-recipe", "nvfp4")
		w.When(t.QuantizedParams, "fp4-param-gather")
	}
	w.When(t.DType == "fp16" && t.GradDType == "fp32", "accumulate-allreduce-grads-in-fp32")
	w.When(t.DType != "fp16" && t.GradDType == "bf16", "grad-reduce-in-bf16")
	w.When(t.FlashAttention, "use-flash-attn")
	w.When(!t.FusedKernels, "no-gradient-accumulation-fusion")
	w.When(w.Software.Loss == "fused", "cross-entropy-loss-fusion")
	w.When(w.Software.Deterministic, "deterministic-mode")
	w.Flag("attention-dropout", pick(t.Dropout, "0.1", "0.0"))
	w.Flag("hidden-dropout", pick(t.Dropout, "0.1", "0.0"))
	if o := t.Optimizer; o.StateDType != "fp32" {
		w.Flag("use-precision-aware-optimizer")
		w.Flag("exp-avg-dtype", o.StateDType)
		w.Flag("exp-avg-sq-dtype", o.StateDType)
	}
	if o := t.Optimizer; o.Kind == "muon" {
		w.Flag("optimizer", "muon")
		w.Flag("muon-tp-mode", o.MuonTP)
	}
	if kind := balancingLosses[t.Routing.LossScope]; kind != "" && w.Model.MoE != nil {
		w.Flag("moe-router-load-balancing-type", kind)
	}
}

// balancingLosses names the loss of each scope but the default's.
var balancingLosses = map[string]string{"sequence": "seq_aux_loss", "dp_group": "global_aux_loss"}

// StepOnCPU writes the offload of the optimizer, if the host steps it.
func (w *Writer) StepOnCPU() {
	share := w.Training.Optimizer.Offloaded()
	if share > 0 && w.StepsOnCPU() {
		w.When(true, "use-precision-aware-optimizer", "optimizer-cpu-offload")
		w.Flag("optimizer-offload-fraction", share)
	}
}

// Groups writes the parallel sizes, but for the exchange of context and for FSDP.
func (w *Writer) Groups() {
	p := &w.Parallel
	w.Flag("tensor-model-parallel-size", p.TP)
	w.Flag("pipeline-model-parallel-size", p.PP)
	w.When(p.SequenceParallel, "sequence-parallel")
	if p.CP > 1 {
		w.Flag("context-parallel-size", p.CP)
	}
	w.When(w.Cluster.Placement.Order == pipelineFirst, "use-tp-pp-dp-mapping")
	w.When(p.ZeRO > 0, "use-distributed-optimizer")
	if p.ZeRO > 1 {
		w.Flag("data-parallel-sharding-strategy", shardingStrategies[p.ZeRO])
	}
	if p.Replicas() > 1 {
		w.Flag("num-distributed-optimizer-instances", p.Replicas())
	}
	switch {
	case w.Model.MoE != nil:
		w.Flag("expert-model-parallel-size", p.ExpertRanks())
		w.Flag("expert-tensor-parallel-size", p.ETP)
		w.Flag("moe-token-dispatcher-type", w.Passes.Dispatch.Value)
	case w.Cluster.Placement.Order == pipelineFirst && p.CP > 1: // that mapping checks the expert groups, though there are no experts
		w.Flag("expert-tensor-parallel-size", p.TP*p.CP)
	}
	overlap := w.Passes.Overlap.Value
	w.When(overlap.DP, "overlap-grad-reduce")
	w.When(overlap.DP && p.ZeRO > 0, "overlap-param-gather")
}

// Stages writes the layout and the interleaving of Megatron's own schedules.
func (w *Writer) Stages() {
	kind, shape := framework.Kind(w.Job)
	each, _, mtpLast := framework.Slots(w.Layout)
	switch {
	case framework.Hybrid(&w.Model) && w.name == "megatron": // its pattern says where the stages end
	case each*len(w.Layout) != len(w.Slots) || !mtpLast:
		w.Flag("pipeline-model-parallel-layout", w.Layout)
	case shape.Chunks > 1:
		w.Flag("num-layers-per-virtual-pipeline-stage", each)
	}
	if shape.Chunks > 1 {
		order, err := schedule.Build(kind, shape, nil)
		if err == nil && order.Group != shape.Ranks {
			w.Flag("microbatch-group-size-per-virtual-pipeline-stage", order.Group)
		}
		w.When(!w.Passes.Overlap.Value.P2P, "no-overlap-p2p-communication")
	}
}

// Checkpoints writes the recompute of whole layers and of modules by Megatron's names.
func (w *Writer) Checkpoints(p framework.Pattern) {
	if p.Full != 0 {
		w.Flag("recompute-granularity", "full")
		w.Flag("recompute-method", pick(p.Full == framework.AllLayers, "uniform", "block"))
		w.Flag("recompute-num-layers", max(1, p.Full))
	}
	var names []any
	for _, m := range recomputeModules {
		if p.Modules&m.module != 0 {
			names = append(names, m.name)
		}
	}
	if names != nil {
		w.Flag("recompute-granularity", "selective")
		w.Flag("recompute-modules", names...)
	}
}
