package framework

import (
	"slices"
	"strconv"

	"github.com/pipec-dev/pipec/ir/spec"
)

// trainingFeatures are the numerics, optimizers and balancing that some framework lacks.
var trainingFeatures = []feature{
	setting("training.dtype", "fp8", having{all &^ mindformers, ""}, "bf16", "does not train in fp8"),
	setting("training.dtype", "fp4", having{megatron | torch, "2025-09"}, "bf16", "does not train in fp4"),
	setting("training.recipe", "rowwise", having{torch, ""}, "tensorwise", "has no rowwise scaling"),
	setting("training.optimizer.state_dtype", "bf16", having{megatron | torch, "2024-12"}, "fp32", "has no optimizer state in bf16"),
	setting("training.optimizer.state_dtype", "fp16", having{megatronFamily, "2024-12"}, "fp32", "has no optimizer state in fp16"),
	setting("training.optimizer.state_dtype", "fp8", having{megatronFamily, "2024-12"}, "fp32", "has no optimizer state in fp8"),
	setting("training.optimizer.master", "none", having{torch, ""}, "fp32", "always keeps a master copy of the weights"),
	setting("training.optimizer.master", "remainder", having{megatronFamily, ""}, "fp32", "keeps whole master weights, and no remainders"),
	setting("training.compressed_saves", "true", having{}, "false", "does not compress what it saves for backward"),
	setting("training.optimizer_sync", "post-validate", having{}, "barrier", "ends each step at a barrier, and has no post-validation"),
	setting("training.routing.placement", "balanced", having{}, "contiguous", "does not move experts to even out devices"),
	setting("training.routing.loss_scope", "ep_group", having{}, "micro_batch", "has no balancing loss over an expert group"),
	setting("training.routing.loss_scope", "dp_group", having{all &^ mindspeed, ""}, "micro_batch", "has no balancing loss over the replicas"),
}

// settings reads the keys that trainingFeatures name. A key of the routing has no value in a dense model.
var settings = map[string]func(*view) string{
	"training.dtype":                 func(v *view) string { return v.Training.DType },
	"training.recipe":                func(v *view) string { return v.Training.Recipe },
	"training.optimizer.state_dtype": func(v *view) string { return v.Training.Optimizer.StateDType },
	"training.optimizer.master":      func(v *view) string { return v.Training.Optimizer.Master },
	"training.compressed_saves":      func(v *view) string { return strconv.FormatBool(v.Training.CompressedSaves) },
	"training.optimizer_sync":        func(v *view) string { return v.Training.OptimizerSync },
	"training.routing.placement":     func(v *view) string { return v.routing().Placement },
	"training.routing.loss_scope":    func(v *view) string { return v.routing().LossScope },
}

func setting(key, value string, h having, fix, lack string) feature {
	read := settings[key]
	return feature{key: key, value: value, has: h.has, since: h.since, fix: fix, lack: lack, usedBy: func(v *view) bool { return read(v) == value }}
}

func (v *view) routing() spec.Routing {
	if !v.moe {
		return spec.Routing{}
	}
	return v.Training.Routing
}

// graphed reports whether the job names one of some scopes for a graph of its own.
func (v *view) graphed(scopes spec.Graphs) bool {
	return v.Software.Graphs&scopes != 0 && v.Software.Graphs&(spec.GraphLayer|spec.GraphStep) == 0
}

func (v *view) anyLayerHas(m spec.Modules) bool {
	for layer := range v.Model.Layers {
		if v.Model.ModulesOf(layer)&m != 0 {
			return true
		}
	}
	return false
}

// deterministicMode is false for a launch that asks for such kernels only by a variable.
func (v *view) deterministicMode() bool {
	return v.Software.Deterministic && !v.omits("--deterministic-mode") && v.current()
}

const megatronDeterminism = "megatron/training/determinism.py"

// trainingLimits are those of the optimizer, of quantized weights, of adapters and of CUDA graphs.
var trainingLimits = slices.Concat([]limit{{
	of: megatronFamily, key: "parallel.zero", fix: "1", source: megatronArguments + ":1739",
	when:   func(v *view) bool { return v.Training.Optimizer.Kind == "muon" && v.Parallel.ZeRO > 1 },
	reason: "has no Muon with sharded gradients or weights",
}, {
	of: megatronFamily, key: "parallel.zero", fix: "1", source: megatronArguments + ":1096",
	when: func(v *view) bool {
		return v.Parallel.ZeRO == 0 && (v.Training.QuantizedParams || v.id == megatron && v.Training.Optimizer.Master == "remainder")
	},
	reason: "keeps quantized weights or remainders only with a sharded optimizer",
}, {
	of: megatron, key: "training.quantized_params", fix: "false", source: megatronArguments + ":1889",
	when: func(v *view) bool {
		return v.Training.QuantizedParams && v.Training.Optimizer.Offload && v.Training.DType == "fp8" && v.Recipe() != "delayed"
	},
	reason: "offloads the optimizer of fp8 weights only under the delayed recipe",
}, {
	of: megatron | torch, key: "training.optimizer.step_on", fix: "cpu", source: "megatron/core/optimizer/cpu_offloading/hybrid_optimizer.py", effect: OtherRun,
	when:   func(v *view) bool { return v.Training.Optimizer.Offload && v.Training.Optimizer.StepOn == "device" },
	reason: "steps an offloaded optimizer on the CPU",
}, {
	of: mindspeed, key: "passes.dispatch", source: "mindspeed_llm/features_manager/finetune/lora.py:62",
	when:   func(v *view) bool { return v.Training.LoRA != nil && v.dispatches("allgather") },
	reason: "has LoRA on experts only with its older all-to-all dispatcher",
}, {
	of: mindspeed, key: "passes.balance", source: "mindspeed_llm/features_manager/megatron_basic/training_basic.py:59",
	when: func(v *view) bool {
		return v.Training.LoRA != nil && slices.ContainsFunc(v.layout, func(s spec.Stage) bool { return s.Layers == 0 })
	},
	reason: "needs a decoder layer in every stage for LoRA",
}, {
	of: mindspeed, key: "passes.recompute", source: "mindspeed/features_manager/moe/moe_alltoall_overlap.py:44",
	when:   func(v *view) bool { return v.Training.LoRA != nil && v.recomputes(spec.Permute) && v.Parallel.TP > 1 },
	reason: "cannot recompute permute under LoRA with tp above 1",
}, {
	of: megatron, key: "software.loss", fix: "unfused", source: megatronDeterminism,
	when:   func(v *view) bool { return v.deterministicMode() && v.Software.Loss == "fused" },
	reason: "has no fused loss in its deterministic mode",
}, {
	of: megatron, key: "passes.overlap", source: megatronDeterminism,
	when: func(v *view) bool {
		return v.deterministicMode() && v.overlap.TP && v.Parallel.TP > 1
	},
	reason: "has no tp overlap in its deterministic mode",
}, {
	of: megatron, key: "software.graphs", fix: "none", source: megatronConfig + ":2826",
	when: func(v *view) bool {
		return v.graphed(spec.GraphRouter|spec.GraphMoE) && !v.moe || v.graphed(spec.GraphMLP) && !v.anyLayerHas(spec.MLP)
	},
	reason: "refuses a graph of a part that no layer has",
}, {
	of: megatron, key: "software.graphs", fix: "attention", source: megatronConfig + ":2842",
	when:   func(v *view) bool { return v.graphed(spec.GraphMoE) && v.moe && v.Training.Routing.Capacity == 0 },
	reason: "captures the experts in a graph only when they are padded to a capacity",
}, {
	of: megatron, key: "passes.recompute", source: megatronConfig + ":2856",
	when: func(v *view) bool {
		return v.recompute.Full != 0 && v.Software.Graphs != 0 && v.Software.Graphs&spec.GraphStep == 0
	},
	reason: "recomputes whole layers only without graphs, or in a graph of the whole step",
}, {
	of: megatron, key: "passes.recompute", source: megatronConfig + ":2866",
	when: func(v *view) bool {
		return v.graphed(spec.GraphRouter) && !v.graphed(spec.GraphMoE) && v.recomputes(spec.Experts)
	},
	reason: "cannot recompute moe round a graph of the router",
}, {
	of: megatron, key: "passes.recompute", source: megatronConfig + ":2879",
	when: func(v *view) bool {
		inside := func(scope spec.Graphs, m spec.Modules) bool {
			return v.Software.Graphs.Covers(scope) && v.recomputes(m)
		}
		return v.Training.Dropout && (inside(spec.GraphAttention, spec.Attention) || inside(spec.GraphMLP, spec.MLP) || inside(spec.GraphMoE, spec.Experts))
	},
	reason: "cannot recompute a module with dropout inside a graph",
}, {
	of: megatron, key: "passes.swap", source: megatronConfig + ":2960",
	when:   func(v *view) bool { return v.graphed(spec.GraphMoE) && v.swap.Modules != 0 },
	reason: "cannot swap beside a graph of the experts",
}}, whenWoven(limit{
	of: megatron, source: megatronConfig + ":3065",
	when:   func(v *view) bool { return v.graphed(spec.GraphMoE | spec.GraphMLP) },
	reason: "has no fb overlap beside a graph of mlp or moe",
}), whenWoven(limit{
	of: mindspeed, source: mindspeedFB,
	when:   func(v *view) bool { return v.Training.LoRA != nil },
	reason: "has no fb overlap with the dispatcher that LoRA needs",
}))
