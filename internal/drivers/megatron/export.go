package megatron

import (
	"fmt"
	"slices"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/framework"
	"github.com/pipec-dev/pipec/internal/drivers/launch"
	"github.com/pipec-dev/pipec/ir/spec"
)

// Export writes a job, whose passes are all chosen, for megatron or mindspeed. The
// framework must have no objection to it.
func Export(job *spec.Job, to string) (*launch.Exported, error) {
	w := &writer{Job: job, mindspeed: to == "mindspeed", layout: framework.Layout(job)}
	w.slots = w.slotLayers()
	w.model()
	w.experts()
	w.training()
	w.parallel()
	w.pipeline()
	w.overlap()
	w.recompute()
	w.swap()
	w.launch()
	if err := w.settings(); err != nil {
		return nil, fmt.Errorf("the exported flags do not read back, which is a bug in pipec:\n%w", err)
	}
	return &w.Exported, nil
}

type writer struct {
	*spec.Job
	launch.Exported
	mindspeed bool
	layout    spec.Layout
	slots     []int // the layer in each of --num-layers' slots, or -1
}

func (w *writer) flag(name string, values ...any) {
	words := []string{"--" + name}
	for _, v := range values {
		words = append(words, fmt.Sprint(v))
	}
	w.Flags = append(w.Flags, words)
}

// when writes switches if a condition holds.
func (w *writer) when(cond bool, names ...string) {
	for _, name := range pick(cond, names, nil) {
		w.flag(name)
	}
}

func (w *writer) notef(format string, args ...any) {
	w.Exported.Warnings = append(w.Exported.Warnings, fmt.Sprintf(format, args...))
}

func (w *writer) model() {
	m := &w.Model
	w.flag("num-layers", len(w.slots))
	w.flag("hidden-size", m.Hidden)
	if m.FFN > 0 {
		w.flag("ffn-hidden-size", m.FFN)
	}
	w.flag("num-attention-heads", m.Heads)
	w.attention()
	w.when(m.MLP == "swiglu", "swiglu")
	w.flag("normalization", pick(m.Norm == "layer", "LayerNorm", "RMSNorm"))
	if m.SandwichNorm && w.mindspeed {
		w.flag("post-norm")
		w.notef("--post-norm needs a --spec that has those norms, as gemma2_spec does.")
	}
	w.flag("position-embedding-type", pick(m.Positions > 0, "learned_absolute", "rope"))
	w.flag("max-position-embeddings", max(m.Positions, w.Training.Seq))
	w.when(!m.MLPBias, "disable-bias-linear")
	w.when(!m.MLPBias && m.QKVBias, "add-qkv-bias")
	w.flag("vocab-size", m.Vocab)
	w.flag("make-vocab-size-divisible-by", m.VocabMultiple)
	if w.mindspeed {
		w.flag("padded-vocab-size", w.PaddedVocab())
	}
	w.when(!m.TiedEmbeddings, "untie-embeddings-and-output-weights")
	if m.MTPLayers > 0 {
		if w.flag("mtp-num-layers", m.MTPLayers); m.Positions > 0 {
			w.notef("These flags will be refused: MTP does not go with learned positions.")
		}
	}
}

func (w *writer) attention() {
	m := &w.Model
	if a := m.MLA; a != nil {
		if w.when(true, "multi-latent-attention", "qk-layernorm"); w.mindspeed { // its default layer has no MLA
			w.flag("spec", "mindspeed_llm.tasks.models.spec.deepseek_spec", "layer_spec")
		}
		if a.QRank > 0 {
			w.flag("q-lora-rank", a.QRank)
		}
		w.flag("kv-lora-rank", a.KVRank)
		w.flag("qk-head-dim", a.NopeDim)
		w.flag("qk-pos-emb-head-dim", a.RopeDim)
		w.flag("v-head-dim", a.VDim)
	} else {
		if m.KVHeads != m.Heads {
			w.flag("group-query-attention")
			w.flag("num-query-groups", m.KVHeads)
		}
		w.flag("kv-channels", m.HeadDim)
		w.when(m.QKNorm, "qk-layernorm")
	}
	if m.AttentionSinks {
		w.flag("softmax-type", "learnable")
	}
	switch {
	case m.Window < 2 || m.WindowChunked:
	case w.mindspeed:
		w.flag("sliding-window", m.Window)
	default:
		if w.flag("window-size", fmt.Sprintf("%d,0", m.Window-1)); len(m.WindowLayers) > 0 {
			w.flag("window-attn-skip-freq", w.pattern(m.Windowed))
		}
	}
}

// pattern writes a Python list with a 1 for each slot that passes a test. An empty slot follows the layer before it.
func (w *writer) pattern(in func(layer int) bool) string {
	var bits []string
	last := 0
	for _, layer := range w.slots {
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

func (w *writer) experts() {
	e := w.Model.MoE
	if e == nil {
		return
	}
	w.flag("num-experts", e.Experts)
	w.flag("moe-router-topk", e.TopK)
	w.when(e.TopK == 1, "moe-router-pre-softmax") // the softmax of one score has no gradient
	w.flag("moe-ffn-hidden-size", e.FFN)
	w.when(w.Model.MLPBias, "no-bias-dropout-fusion") // grouped experts with biases refuse it
	if w.Model.MLPBias && e.SharedFFN > 0 {
		w.notef("These flags will be refused: shared experts cannot have biases.")
	}
	if e.SharedFFN > 0 {
		w.flag("moe-shared-expert-intermediate-size", e.SharedFFN)
	}
	w.when(e.SharedGate, pick(w.mindspeed, "shared-expert-gate", "moe-shared-expert-gate"))
	switch {
	case w.mindspeed && e.DenseLayers > 0 && len(e.AlsoDense) == 0:
		w.flag("first-k-dense-replace", slices.Index(w.slots, e.DenseLayers-1)+1)
		w.flag("moe-layer-freq", 1)
	case e.DenseLayers > 0 || len(e.AlsoDense) > 0:
		w.flag("moe-layer-freq", w.pattern(w.Model.IsMoE))
	}
	w.flag("moe-grouped-gemm")
	w.when(w.Training.FusedKernels, "moe-permute-fusion")
	w.when(w.mindspeed, "moe-permutation-async-comm")
	if capacity := w.Training.Routing.Capacity; capacity > 0 {
		w.flag("moe-expert-capacity-factor", capacity)
		w.flag("moe-pad-expert-input-to-capacity")
	}
	w.when(w.Training.Routing.Placement == "balanced", "enable-expert-placement")
}

func (w *writer) training() {
	t := &w.Training
	w.flag("seq-length", t.Seq)
	w.flag("global-batch-size", t.GlobalBatch)
	w.flag("micro-batch-size", t.MicroBatch)
	w.flag(pick(t.DType == "fp16", "fp16", "bf16"))
	if t.DType == "fp8" {
		w.flag("fp8-format", "hybrid")
	}
	w.when(t.DType == "fp16" && t.GradDType == "fp32", "accumulate-allreduce-grads-in-fp32")
	w.when(t.DType != "fp16" && t.GradDType == "bf16", "grad-reduce-in-bf16")
	if w.when(t.FlashAttention, "use-flash-attn"); !t.FlashAttention && !w.mindspeed {
		w.flag("attention-backend", "unfused")
	}
	w.when(!t.FusedKernels, "no-gradient-accumulation-fusion")
	w.when(t.FusedKernels && !w.mindspeed, "cross-entropy-loss-fusion")
	if w.mindspeed { // --use-ascend-coc needs local, and FP8 the other
		w.flag("use-mcore-models")
		w.flag("transformer-impl", pick(t.DType == "fp8", "transformer_engine", "local"))
	}
	w.when(w.mindspeed && w.Model.Norm != "layer", "use-fused-rmsnorm")
	w.when(w.mindspeed && w.Model.MLP == "swiglu", "use-fused-swiglu")
	w.when(w.mindspeed && w.Model.Positions == 0, "use-fused-rotary-pos-emb")
	w.flag("attention-dropout", pick(t.Dropout, "0.1", "0.0"))
	w.flag("hidden-dropout", pick(t.Dropout, "0.1", "0.0"))
	o := t.Optimizer
	w.when(o.StateDType != "fp32" || o.Offload && !w.mindspeed, "use-precision-aware-optimizer")
	if o.StateDType != "fp32" {
		w.flag("exp-avg-dtype", o.StateDType)
		w.flag("exp-avg-sq-dtype", o.StateDType)
	}
	w.when(o.Offload, pick(w.mindspeed, "swap-optimizer", "optimizer-cpu-offload"))
}
