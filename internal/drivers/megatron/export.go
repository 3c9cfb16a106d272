package megatron

import (
	"fmt"
	"slices"

	"github.com/pipec-dev/pipec/internal/base/framework"
	"github.com/pipec-dev/pipec/internal/drivers/launch"
	"github.com/pipec-dev/pipec/ir/spec"
)

// Own is Megatron-LM's own dialect.
var Own = &Dialect{
	Name:      "megatron",
	Translate: func(l *launch.Launch) { Translate(l, false) },
	Write:     write,
	Config:    configFlags,
}

func write(w *Writer) {
	w.Sizes()
	writeLayers(w)
	w.Numerics()
	writeKernels(w)
	w.When(w.Training.Optimizer.Master == "remainder", "use-precision-aware-optimizer")
	w.StepOnCPU()
	w.When(w.Training.Documents != nil, "dataloader-inter-document-masking")
	w.Groups()
	writeExchanges(w)
	writeMixers(w)
	w.Stages()
	overlap := w.Passes.Overlap.Value
	w.When(overlap.FB, "overlap-moe-expert-parallel-comm")
	w.When(overlap.FB && w.Passes.SplitBackward.Value, "delay-wgrad-compute")
	w.When(overlap.TP && w.Parallel.TP > 1, "tp-comm-overlap")
	recompute, _ := framework.PatternOf(w.Job, w.Passes.Recompute.Value)
	w.Checkpoints(recompute)
	writeSwap(w)
	// The argument checks insist on one connection, so that transfers start before the kernels that hide them.
	exempt := w.Parallel.ZeRO > 1 || w.Cluster.Device.Family == "blackwell" || overlap.FB
	if w.Parallel.TP*w.Parallel.CP > 1 && !exempt {
		w.Env("CUDA_DEVICE_MAX_CONNECTIONS=1")
	}
}

func writeLayers(w *Writer) {
	m := &w.Model
	if m.AttentionSinks && m.Compressed == nil {
		w.Flag("softmax-type", "learnable")
	}
	if m.Window > 1 && !m.WindowChunked && m.Compressed == nil {
		w.Flag("window-size", fmt.Sprintf("%d,0", m.Window-1))
		if len(m.WindowLayers) > 0 {
			w.Flag("window-attn-skip-freq", w.pattern(m.Windowed))
		}
	}
	if m.MoE == nil {
		return
	}
	w.Experts()
	w.When(m.MoE.SharedGate, "moe-shared-expert-gate")
	if m.MoE.DenseLayers > 0 || len(m.MoE.AlsoDense) > 0 {
		w.Flag("moe-layer-freq", w.pattern(m.IsMoE))
	}
}

// graphModules are Megatron's names for the parts of a layer that a CUDA graph may capture.
var graphModules = []struct {
	scope spec.Graphs
	names []any
}{
	{spec.GraphAttention, []any{"attn"}}, {spec.GraphMamba, []any{"mamba"}}, {spec.GraphMLP, []any{"mlp"}},
	{spec.GraphRouter, []any{"moe_router", "moe_preprocess"}}, {spec.GraphMoE, []any{"moe"}},
}

func writeKernels(w *Writer) {
	s := &w.Software
	switch {
	case !w.Training.FlashAttention:
		w.Flag("attention-backend", "unfused")
	case s.Attention == "flash2" || s.Attention == "flash3":
		w.Flag("attention-backend", "flash")
	}
	if s.Loss == "fused" && s.LossDType == "bf16" && s.Release < "2026-08" { // from then on it is refused
		w.Flag("cross-entropy-fusion-impl", "te")
	}
	w.When(w.Training.QuantizedParams && w.Recipe() == "mxfp8", "reuse-grad-buf-for-mxfp8-param-ag")
	if s.Graphs&spec.GraphStep != 0 {
		w.Flag("cuda-graph-impl", "full_iteration")
		w.Flag("no-check-for-nan-in-loss-and-grad") // the check would wait for the device
	} else if s.Graphs != 0 {
		w.Flag("cuda-graph-impl", "transformer_engine")
		var names []any
		scopes := s.Graphs &^ pick(s.Graphs&spec.GraphMoE != 0, spec.GraphRouter, 0) // it refuses the part beside the whole
		for _, m := range graphModules {
			names = append(names, pick(scopes&m.scope != 0, m.names, nil)...)
		}
		if s.Graphs&spec.GraphLayer == 0 {
			w.Flag("cuda-graph-modules", names...)
		}
	}
}

func writeExchanges(w *Writer) {
	p := &w.Parallel
	if p.CP > 1 {
		w.Flag("cp-comm-type", pick(p.CPExchange == "alltoall", "a2a", "p2p"))
	}
	if p.ZeRO > 1 {
		w.Flag("use-megatron-fsdp")
		w.Need("ckpt-format", "fsdp_dtensor")
		if w.Training.GradDType == "fp32" { // its default is the weights' type
			w.Flag("megatron-fsdp-main-grads-dtype", "fp32")
		}
	}
	if dispatch := w.Passes.Dispatch.Value; w.Model.MoE != nil && (dispatch == "deepep" || dispatch == "hybridep") {
		w.Flag("moe-token-dispatcher-type", "flex")
		w.Flag("moe-flex-dispatcher-backend", dispatch)
	}
}

func writeSwap(w *Writer) {
	swap, _ := framework.PatternOf(w.Job, w.Passes.Swap.Value)
	if swap.Modules == 0 {
		return
	}
	w.Flag("fine-grained-activation-offloading")
	w.Flag("offload-modules", slices.Concat(
		pick(swap.Modules&spec.Attention != 0, []any{"core_attn"}, nil),
		pick(swap.Modules&spec.Activation != 0, []any{"moe_act"}, nil))...)
	if w.Software.Graphs&spec.GraphStep != 0 { // it must be given, and the least holds no more memory than the plan
		w.Need("fine-grained-offloading-max-inflight-offloads", 1)
	}
	w.Env("NVTE_CPU_OFFLOAD_V1=1")
}
