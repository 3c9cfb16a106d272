package framework

import (
	"slices"

	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/schedule"
)

// The files of Megatron-LM that hold most of its checks.
const (
	megatronArguments     = "megatron/training/arguments.py"
	megatronConfig        = "megatron/core/transformer/transformer_config.py"
	megatronSchedules     = "megatron/core/pipeline_parallel/schedules.py"
	engineContextParallel = "Transformer Engine d0067d0 context_parallel.py"
	megatronRanks         = "megatron/core/parallel_state.py"
)

// megatronFamilyLimits are those that MindSpeed inherits from Megatron.
var megatronFamilyLimits = slices.Concat([]limit{{
	of: megatronFamily, key: "parallel.zero", fix: "1", source: megatronArguments,
	when:   func(v *view) bool { return v.Parallel.ZeRO > 1 && v.Parallel.PP > 1 },
	reason: "shards gradients and weights only without a pipeline",
}, {
	of: megatronFamily, key: "parallel.zero", fix: "1", source: "megatron/core/optimizer/optimizer_config.py",
	when: func(v *view) bool {
		return v.Parallel.ZeRO == 0 && (v.Training.Optimizer.Offload || v.Training.Optimizer.StateDType != "fp32")
	},
	reason: "offloads or narrows the optimizer's state only where it is sharded",
}, {
	of: megatronFamily, key: "parallel.sequence_parallel", fix: "true", source: "megatron/core/transformer/moe/moe_layer.py",
	when:   func(v *view) bool { return v.moe && v.Parallel.TP > 1 && !v.Parallel.SequenceParallel },
	reason: "needs sequence parallelism for experts with tp above 1",
}, {
	of: megatronFamily, key: "cluster.placement.order", fix: "auto", source: megatronRanks,
	when: func(v *view) bool {
		return v.Cluster.Placement.Order == "tp-cp-ep-pp-dp" && v.moe && v.Parallel.PP > 1 && v.Parallel.ExpertDP() != v.Parallel.DP
	},
	reason: "maps pp before dp only where ep × etp equals tp × cp",
}, {
	of: megatronFamily, key: "cluster.placement.order", fix: "auto", source: "megatron/training/initialize.py",
	when: func(v *view) bool {
		return !slices.Contains([]string{"", "auto", "tp-cp-ep-dp-pp", "tp-cp-ep-pp-dp"}, v.Cluster.Placement.Order)
	},
	reason: "maps ranks as tp-cp-ep-dp-pp or tp-cp-ep-pp-dp, and not as {order}",
}, {
	of: megatronFamily, key: "passes.balance", source: "megatron/core/transformer/pipeline_parallel_layer_layout.py",
	when:   func(v *view) bool { return v.mtpStage() >= 0 && v.mtpStage() < len(v.layout)-v.Parallel.PP },
	reason: "needs MTP in a stage that is its rank's last",
}, {
	of: all &^ torch, key: "passes.schedule", source: megatronSchedules,
	when:   func(v *view) bool { return v.Passes.Schedule.Set && v.kind == "" },
	reason: "runs only its own kinds of schedule, and this order is none of them",
}, {
	of: all, key: "passes.schedule", source: megatronSchedules,
	when:   func(v *view) bool { return v.scheduleRefusal() != "" },
	reason: "{refusal}",
}, {
	of: megatronFamily, key: "passes.overlap", source: megatronSchedules,
	when:   func(v *view) bool { return v.overlap.FB && v.megatronSchedule() && v.kind != schedule.InterleavedFB },
	reason: "overlaps a forward with a backward only on a schedule that pairs them",
}, {
	of: megatronFamily, key: "passes.overlap", source: megatronSchedules,
	when:   func(v *view) bool { return v.Passes.Overlap.Set && !v.overlap.FB && v.kind == schedule.InterleavedFB },
	reason: "has interleaved-fb only with the fb overlap",
}, {
	of: megatronFamily, key: "passes.overlap", source: megatronArguments,
	when:   func(v *view) bool { return v.overlap.P2P && v.kind == schedule.OneFOneB && v.shape.Ranks > 1 },
	reason: "overlaps pipeline sends only when it interleaves",
}, {
	of: megatronFamily, key: "passes.overlap", source: megatronArguments,
	when: func(v *view) bool {
		return v.Passes.Overlap.Set && !v.overlap.P2P && v.megatronSchedule() && v.kind != schedule.OneFOneB && v.shape.Ranks == 2
	},
	reason: "interleaves on two ranks only with the p2p overlap",
}, {
	of: all &^ mindformers, key: "passes.recompute", source: megatronConfig,
	when:   func(v *view) bool { return !v.patterned && !v.countsLayers() },
	reason: "cannot vary recompute from layer to layer in this way",
}, {
	of: megatronFamily, key: "passes.swap", source: megatronConfig,
	when:   func(v *view) bool { return !v.swapped && !v.countsLayers() },
	reason: "cannot vary swap from layer to layer in this way",
}, {
	of: megatronFamily, key: "training.seq", source: megatronArguments + ":1336",
	when:   func(v *view) bool { return v.Parallel.CP > 1 && v.Training.Seq%(2*v.Parallel.CP) != 0 },
	reason: "needs seq to divide by 2 × cp",
}, {
	of: all &^ torch, key: "training.flash_attention", fix: "true", source: "Transformer Engine dot_product_attention/utils.py:1169",
	when:   func(v *view) bool { return v.Parallel.CP > 1 && !v.Training.FlashAttention },
	reason: "has context parallelism only with flash attention",
}}, whenWoven(limit{
	of: megatronFamily, source: megatronConfig,
	when:   func(v *view) bool { return !v.moe || v.Parallel.ExpertRanks() == 1 },
	reason: "overlaps a forward with a backward only with ep above 1",
}))

var megatronLimits = slices.Concat([]limit{{
	of: megatron, key: "passes.overlap", source: megatronArguments,
	when: func(v *view) bool { // a job with experts is told to turn sequence parallelism on
		return v.overlap.TP && v.Parallel.TP > 1 && !v.Parallel.SequenceParallel && !v.moe
	},
	reason: "overlaps tp transfers only with sequence parallelism",
}, {
	of: megatron, key: "passes.dispatch", source: megatronConfig,
	when:   func(v *view) bool { return v.dispatches("deepep") && v.Training.Routing.Capacity > 0 },
	reason: "cannot pad to a capacity with the deepep dispatcher",
}, {
	of: megatron, key: "parallel.etp", fix: "1", source: megatronConfig,
	when:   func(v *view) bool { return v.moe && v.Model.MLPBias && v.Parallel.ETP > 1 },
	reason: "has experts with biases only at etp 1",
}, {
	of: megatron, key: "passes.recompute", source: megatronConfig,
	when:   func(v *view) bool { return !v.moe && v.recomputes(spec.Activation) },
	reason: "recomputes the activation only of experts",
}, {
	of: megatron, key: "passes.swap", source: megatronConfig,
	when:   func(v *view) bool { return !v.moe && v.swaps(spec.Activation) },
	reason: "swaps the activation only of experts",
}, {
	of: megatron, key: "passes.recompute", source: megatronConfig,
	when:   func(v *view) bool { return v.recompute.Full != 0 && v.recompute.Modules != 0 },
	reason: "recomputes either whole layers or modules, not both",
}, {
	of: megatron, key: "passes.split_backward", source: megatronConfig,
	when:   (*view).splitsAlone,
	reason: "delays weight gradients only inside the fb overlap",
}, {
	of: megatron, key: "passes.dispatch", source: megatronConfig,
	when:   func(v *view) bool { return v.weaves() && v.dispatches("allgather") },
	reason: "cannot use the allgather dispatcher with the fb overlap",
}, {
	of: megatron, key: "passes.recompute", source: megatronConfig,
	when:   func(v *view) bool { return v.weaves() && (v.recompute.Full != 0 || v.recomputes(spec.Experts)) },
	reason: "cannot recompute whole layers or moe with the fb overlap",
}, {
	of: megatron, key: "passes.dispatch", source: "megatron/core/transformer/moe/token_dispatcher.py:1836",
	when: func(v *view) bool {
		return v.dispatches("deepep", "hybridep") && v.Parallel.ExpertRanks()*v.Parallel.ETP == 1
	},
	reason: "has the {dispatch} dispatcher only with ep × etp above 1",
}, {
	of: megatron, key: "parallel.cp_exchange", fix: "ring", source: engineContextParallel + ":4246",
	when: func(v *view) bool {
		p := &v.Parallel
		return p.CP > 1 && p.CPExchange == "alltoall" && v.Model.MLA == nil && max(1, v.Model.KVHeads/p.TP)%p.CP != 0
	},
	reason: "trades tokens for heads only where a device's key heads divide by cp",
}, {
	of: megatron, key: "parallel.cp_exchange", fix: "alltoall", source: engineContextParallel + ":5057",
	when: func(v *view) bool {
		return v.Parallel.CP > 1 && v.Parallel.CPExchange == "ring" && (v.slides() || v.Model.AttentionSinks)
	},
	reason: "has no sliding window or attention sinks in a ring",
}, {
	of: megatron, key: "passes.balance", source: "megatron/training/models/gpt.py:421", effect: OtherModel,
	when: func(v *view) bool {
		return v.moe && !v.Model.IsMoE(v.Model.Layers) && v.mtpStage() >= 0 && v.layout[v.mtpStage()].Layers == 0
	},
	reason: "gives MTP experts where its stage has no decoder layer, though the last layer is dense",
}, {
	of: megatron, key: "passes.balance", source: megatronArguments,
	when:   func(v *view) bool { return v.release != "" && v.release < "2025-06" && !v.evenButForEnds() },
	reason: "had no layout string before 2025-06, so only the first and last rank may differ",
}, {
	of: megatron, key: "passes.recompute", source: megatronConfig,
	when: func(v *view) bool {
		return v.Training.DType == "fp8" && v.Recipe() == "delayed" && v.recomputes(spec.Activation|spec.Norm)
	},
	reason: "cannot recompute activation or norm under the delayed recipe",
}}, whenWoven(limit{
	of: megatron, source: megatronConfig,
	when:   func(v *view) bool { return v.Model.MTPLayers > 1 },
	reason: "takes at most one MTP layer with the fb overlap",
}))

// evenButForEnds reports whether the flags for the first and last rank's layers can say the layout.
func (v *view) evenButForEnds() bool {
	if len(v.layout) < 3 {
		return !v.mtpBeforeLast()
	}
	inner := v.layout[1 : len(v.layout)-1]
	even := !slices.ContainsFunc(inner, func(s spec.Stage) bool { return s.Layers != inner[0].Layers })
	nearly := func(s spec.Stage) bool { return s.Layers == inner[0].Layers || s.Layers == inner[0].Layers-1 } // the embedding or the loss counts as one
	return even && !v.mtpBeforeLast() && (len(v.layout) == v.Parallel.PP || nearly(v.layout[0]) && nearly(v.layout[len(v.layout)-1]))
}

var megatronCaveats = []caveat{
	{megatronFamily, func(v *view) bool { return v.moe && !v.groupsExperts() && !v.launched() },
		"the framework has no grouped matmul for this device and data type, so the experts run one by one, which is slower than predicted"},
	{megatron, func(v *view) bool { return v.recomputes(spec.Activation) && v.moe && v.Model.TypeOf(0).MLP == "dense" },
		"moe_act leaves the activations of dense layers in memory, which the plan recomputes"},
}
