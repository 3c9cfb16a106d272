package mindspeed

import (
	"slices"
	"strconv"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/framework"
	"github.com/pipec-dev/pipec/internal/drivers/megatron"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/schedule"
)

// dialect is the flags of MindSpeed-LLM's pretrain_gpt.py.
var dialect = &megatron.Dialect{
	Name: "mindspeed", Translate: translate, Write: write, Config: configFlags,
	SlotFlags: []string{"--num-layers", "--first-k-dense-replace"},
}

func write(w *megatron.Writer) {
	if framework.PadsWithEmptyLayers(w.Job) {
		w.Slots = padded(w.Layout)
	}
	w.Sizes()
	writeLayers(w)
	writeMixers(w)
	w.Numerics()
	writeKernels(w)
	w.Groups()
	writeExchanges(w)
	writeAdapters(w)
	writeStages(w)
	writeRecompute(w)
	swap, _ := framework.PatternOf(w.Job, w.Passes.Swap.Value)
	woven := w.Passes.Overlap.Value.FB
	w.When(swap.Modules&spec.Attention != 0 && woven, "mla-swap-core-attn-out")
	w.When(swap.Modules&spec.Attention != 0 && !woven, "swap-attention")
	if w.Parallel.TP*w.Parallel.CP > 1 && w.Parallel.ZeRO <= 1 {
		w.Env("CUDA_DEVICE_MAX_CONNECTIONS=1") // Megatron's check, which it keeps
	}
}

// padded evens out a layout with empty slots at each stage's end.
func padded(layout spec.Layout) (slots []int) {
	each, _, _ := framework.Slots(layout)
	layer := 0
	for _, s := range layout {
		for range s.Layers {
			slots, layer = append(slots, layer), layer+1
		}
		slots = append(slots, slices.Repeat([]int{-1}, each-s.Layers)...)
	}
	return slots
}

const specs = "mindspeed_llm.tasks.models.spec."

// layerSpec names the module of specs that has the model's layer.
// The default layer takes the flags of these parts, and builds none of them.
func layerSpec(m *spec.Model) string {
	switch {
	case m.Compressed != nil:
		return "deepseek4_spec"
	case m.Uses("mamba"):
		return "mamba_spec"
	case m.Uses("delta_net"):
		return "qwen3_next_spec"
	case m.MoE != nil && m.MoE.Shortcut:
		return "longcat_spec"
	case m.QKNormWhole:
		return "minimax_spec"
	case m.MLA != nil:
		return "deepseek_spec"
	case m.MoE != nil && m.MoE.SharedGate:
		return "qwen2_moe_spec"
	case m.SandwichNorm:
		return "gemma2_spec"
	case m.QKNorm:
		return "qwen3_spec"
	}
	return ""
}

func writeLayers(w *megatron.Writer) {
	m := &w.Model
	if name := layerSpec(m); name != "" {
		w.Flag("spec", specs+name, "layer_spec")
	}
	w.Flag("padded-vocab-size", w.PaddedVocab())
	w.When(m.SandwichNorm, "post-norm")
	w.When(m.OutputBias && !m.MLPBias, "add-dense-bias")
	if m.Window > 1 && !m.WindowChunked && m.Compressed == nil {
		w.Flag("sliding-window", m.Window)
	}
	if m.MoE == nil {
		return
	}
	w.Experts()
	w.Flag("moe-permutation-async-comm")
	w.When(m.MoE.SharedGate, "shared-expert-gate")
	if m.MoE.DenseLayers > 0 {
		w.Flag("first-k-dense-replace", slices.Index(w.Slots, m.MoE.DenseLayers-1)+1)
		w.Flag("moe-layer-freq", 1)
	}
}

func writeKernels(w *megatron.Writer) {
	w.Flag("use-mcore-models")
	w.Flag("transformer-impl", "local")
	if w.Training.DType == "fp8" {
		w.Flag("transformer-impl", "transformer_engine")
	}
	w.When(w.Model.Norm != "layer", "use-fused-rmsnorm")
	w.When(w.Model.MLP == "swiglu", "use-fused-swiglu")
	w.When(w.Model.Positions == 0 && !w.Model.NoRope, "use-fused-rotary-pos-emb")
	w.When(w.Model.MLA != nil && w.Cluster.Device.HeadMultiple == 0, "mla-fa-without-pad")
	// fused_kernels covers the experts' weight gradients too, which have a switch of their own here.
	w.When(w.Model.MoE != nil && w.Training.FusedKernels && framework.GroupsExperts("mindspeed", w.Job), "gemm-gradient-accumulation-fusion")
	if w.Software.Loss == "chunked" {
		w.Flag("loss-compute-mode", "chunk")
	}
	w.When(w.Training.Optimizer.Offload && !w.StepsOnCPU(), "swap-optimizer")
	w.StepOnCPU()
	w.When(w.Training.Optimizer.Master == "remainder", "reuse-fp32-param")
	w.When(w.Training.Documents != nil, "reset-attention-mask", "reset-position-ids")
}

func writeAdapters(w *megatron.Writer) {
	lora := w.Training.LoRA
	if lora == nil {
		return
	}
	var names []any
	for _, name := range megatron.AdapterTargets(w.Job) {
		names = append(names, name)
	}
	w.Flag("lora-r", lora.Rank)
	w.Flag("lora-target-modules", names...)
	if w.Model.MoE != nil { // features_manager/finetune/lora.py:62 takes no other
		w.Flag("moe-token-dispatcher-type", "alltoall_seq")
	}
}

func writeExchanges(w *megatron.Writer) {
	p, overlap := &w.Parallel, w.Passes.Overlap.Value
	w.Flag("context-parallel-size", p.CP)
	w.Flag("context-parallel-algo", "megatron_cp_algo")
	if p.CPExchange == "alltoall" {
		w.Flag("context-parallel-algo", "ulysses_cp_algo")
	}
	if p.ZeRO > 1 {
		w.Flag("use-custom-fsdp")
		w.Need("no-gradient-accumulation-fusion")
	}
	if overlap.FB {
		w.Flag("moe-fb-overlap")
		w.Need("moe-grouped-gemm")
	}
	if overlap.TP && p.TP > 1 {
		w.Flag("use-ascend-coc")
		w.Need("transformer-impl", "local")
	}
}

func writeStages(w *megatron.Writer) {
	var empty []string
	for slot, layer := range w.Slots {
		if layer < 0 {
			empty = append(empty, strconv.Itoa(slot))
		}
	}
	if empty != nil {
		w.Flag("noop-layers", strings.Join(empty, ","))
	}
	if kind, _ := framework.Kind(w.Job); kind != schedule.DualPipeV {
		w.Stages()
		return
	}
	w.Flag("schedules-method", "dualpipev")
	w.Flag("dualpipev-dw-detach")
}

func writeRecompute(w *megatron.Writer) {
	p, _ := framework.PatternOf(w.Job, w.Passes.Recompute.Value)
	w.When(p.Modules&spec.Activation != 0, "recompute-activation-function")
	w.When(p.Modules&spec.Norm != 0, "recompute-norm")
	w.When(p.Modules&spec.MLAQKV != 0, "recompute-mla-up-proj")
	if p.Modules&spec.MLAQKV != 0 && w.Parallel.TP > 1 {
		w.Need("mla-mm-split")
		w.Need("mla-up-proj-tp-overlap")
	}
	if p.Modules&spec.Permute != 0 {
		w.Flag("moe-zero-memory", "level0")
		if !w.Passes.Overlap.Value.FB {
			w.Need("moe-alltoall-overlap-comm")
			w.Need("moe-permutation-async-comm")
			w.Need("moe-grouped-gemm")
		}
	}
	p.Modules &^= spec.Activation | spec.Norm | spec.MLAQKV
	w.Checkpoints(p)
}
