package framework

import (
	"slices"

	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/schedule"
)

// The files of MindSpeed and MindSpeed-LLM that hold several checks.
const (
	mindspeedFB       = "mindspeed/features_manager/moe/fb_overlap.py"
	mindspeedDualPipe = "mindspeed/features_manager/pipeline_parallel/dualpipev_feature.py"
	mindspeedMLA      = "mindspeed_llm/features_manager/transformer/multi_latent_attention/mla_feature.py"
	mindspeedCP       = "mindspeed/features_manager/context_parallel/context_parallel_feature.py"
	mindspeedZeroMem  = "mindspeed/features_manager/moe/moe_zero_memory.py"
	mindspeedBlock    = "mindspeed_llm/core/transformer/transformer_block.py:163"
)

func (v *view) dualPipeV() bool { return v.kind == schedule.DualPipeV }

var mindspeedLimits = slices.Concat([]limit{{
	of: mindspeed, key: "passes.recompute", source: megatronConfig,
	when:   func(v *view) bool { return v.recompute.Full != 0 && v.recomputes(checkpointed) },
	reason: "cannot checkpoint both whole layers and {checkpointed}",
}, {
	of: mindspeed, key: "passes.schedule", source: mindspeedDualPipe,
	when:   func(v *view) bool { return v.dualPipeV() && v.shape.Ranks == 1 },
	reason: "needs two or more ranks for dualpipe-v",
}, {
	of: mindspeed, key: "passes.schedule", source: mindspeedDualPipe,
	when:   func(v *view) bool { return v.dualPipeV() && v.shape.Microbatches < 2*v.shape.Ranks },
	reason: "needs at least {2pp} micro-batches for dualpipe-v on {pp} ranks, not {microbatches}",
}, {
	of: mindspeed, key: "passes.schedule", source: mindspeedDualPipe,
	when:   func(v *view) bool { return v.dualPipeV() && (v.Parallel.CP > 1 || v.Model.TiedEmbeddings) },
	reason: "has no dualpipe-v with context parallelism or tied embeddings",
}, {
	of: mindspeed, key: "passes.overlap", source: mindspeedDualPipe,
	when:   func(v *view) bool { return v.dualPipeV() && v.Passes.Overlap.Set && !v.overlap.P2P },
	reason: "always overlaps pipeline sends in dualpipe-v",
}, {
	of: mindspeed, key: "passes.overlap", source: mindspeedDualPipe,
	when:   func(v *view) bool { return v.dualPipeV() && v.overlap.DP },
	reason: "cannot combine dualpipe-v and the dp overlap",
}, {
	of: mindspeed, key: "passes.split_backward", source: mindspeedFB,
	when:   func(v *view) bool { return !v.dualPipeV() && v.splitsAlone() },
	reason: "delays weight gradients only with the fb overlap or dualpipe-v",
}, {
	of: mindspeed, key: "passes.recompute", source: mindspeedMLA,
	when: func(v *view) bool {
		return v.recomputes(spec.MLAQKV) && v.Parallel.TP > 1 && !v.Parallel.SequenceParallel
	},
	reason: "needs sequence parallelism to recompute mla_qkv with tp above 1",
}, {
	of: mindspeed, key: "parallel.cp", source: mindspeedCP,
	when:   func(v *view) bool { return v.Parallel.CP > 1 && v.slides() && v.Model.Compressed == nil },
	reason: "has no sliding window with cp above 1",
}, {
	of: mindspeed, key: "passes.dispatch", source: megatronConfig,
	when: func(v *view) bool {
		return v.dispatches("allgather") && v.Training.Routing.Capacity > 0
	},
	reason: "has no capacity factor with the {dispatch} dispatcher",
}, {
	of: mindspeed, key: "passes.recompute", source: mindspeedZeroMem,
	when:   func(v *view) bool { return v.recomputes(spec.Permute) && v.Parallel.ExpertRanks() == 1 },
	reason: "recomputes permute only with ep above 1",
}, {
	of: mindspeed, key: "passes.recompute", source: mindspeedZeroMem,
	when:   func(v *view) bool { return v.recomputes(spec.Permute) && v.dispatches("allgather") },
	reason: "recomputes permute only with an all-to-all dispatcher",
}, {
	of: mindspeed, key: "passes.overlap", source: "mindspeed/features_manager/tensor_parallel/locl_coc.py",
	when:   func(v *view) bool { return v.overlap.TP && v.Parallel.TP > 1 && v.Training.DType == "fp8" },
	reason: "has the tp overlap only without Transformer Engine, which fp8 needs",
}, {
	of: mindspeed, key: "passes.dispatch", source: mindspeedFB,
	when:   func(v *view) bool { return v.weaves() && v.dispatches("allgather") },
	reason: "needs the alltoall dispatcher for the fb overlap",
}, {
	of: mindspeed, key: "passes.schedule", source: mindspeedFB,
	when: func(v *view) bool {
		return v.kind == schedule.InterleavedFB && v.Parallel.PP > 1 && v.Microbatches() < 2*v.Parallel.PP
	},
	reason: "needs at least {2pp} micro-batches for interleaved-fb on {pp} ranks, not {microbatches}",
}, {
	of: mindspeed, key: "passes.overlap", source: mindspeedFB,
	when:   func(v *view) bool { return v.weaves() && v.overlap.DP },
	reason: "cannot combine the fb and dp overlaps",
}, {
	of: mindspeed, key: "passes.split_backward", source: mindspeedFB,
	when:   func(v *view) bool { return v.weaves() && v.Passes.SplitBackward.Set && !v.Passes.SplitBackward.Value },
	reason: "always splits dw from dx in the fb overlap",
}, {
	of: mindspeed, key: "passes.balance", source: mindspeedFB,
	when: func(v *view) bool {
		return v.kind == schedule.InterleavedFB && !v.pads() &&
			slices.ContainsFunc(v.layout, func(s spec.Stage) bool { return s.Layers == 0 })
	},
	reason: "needs a decoder layer in every stage for the fb overlap",
}, {
	of: mindspeed, key: "passes.swap", source: mindspeedMLA,
	when: func(v *view) bool { // where --swap-attention is refused, MLA has a flag of its own, which needs both
		both := v.Model.MLA != nil && (v.dualPipeV() || !v.Passes.Schedule.Set) && !v.unwoven()
		return v.swaps(spec.Attention) && (v.weaves() || v.dualPipeV()) && !both
	},
	reason: "swaps attention with dualpipe-v or the fb overlap only for MLA, and with both",
}, {
	of: mindspeed, key: "passes.swap", source: "mindspeed/core/transformer/moe/moe_feature/fb_overlap/modules/token_dispatcher.py:435",
	when:   func(v *view) bool { return v.swaps(spec.Probs) },
	reason: "has a flag that swaps probs, but by its source the backward then fails",
}, {
	of: mindspeed, key: "passes.dispatch", source: "mindspeed/features_manager/fusions/fused_moe_permute.py:45",
	when:   func(v *view) bool { return v.dispatches("allgather") && v.Training.FusedKernels },
	reason: "has no fused permute with the allgather dispatcher",
}, {
	of: mindspeed, key: "training.fused_kernels", fix: "false", source: megatronArguments + ":560, core_v0.12.1",
	when: func(v *view) bool {
		return v.Parallel.ZeRO > 1 && v.Training.FusedKernels && !v.passes("--no-gradient-accumulation-fusion")
	},
	reason: "shards gradients only without fused gradient accumulation",
}, {
	of: mindspeed, key: "passes.recompute", source: "mindspeed/model/transformer.py:122",
	when: func(v *view) bool {
		return v.recomputes(spec.Norm|spec.Activation) && len(v.layout) > v.Parallel.PP && !v.dualPipeV() && !v.pads()
	},
	reason: "cannot recompute norm or activation on an interleaved layout that needs a layout string",
}, {
	of: mindspeed, key: "passes.recompute", source: mindspeedZeroMem,
	when:   func(v *view) bool { return v.recomputes(spec.Permute) && !v.groupsExperts() },
	reason: "recomputes permute only with the grouped matmul, which it has only in bf16",
}, {
	of: mindspeed, key: "passes.balance", source: "mindspeed/features_manager/pipeline_parallel/pipeline_model_parallel_layout_feature.py", effect: OtherRun,
	when:   (*view).mtpBeforeLast,
	reason: "builds MTP on the last stage, wherever the layout has it",
}, {
	of: mindspeed, key: "passes.balance", source: "mindspeed_llm/features_manager/transformer/transformer_block.py:18",
	when: func(v *view) bool {
		dense, slots := v.denseSlots()
		return dense > 0 && v.Parallel.PP > 1 && dense >= slots/v.Parallel.PP
	},
	reason: "needs fewer leading dense layers, {dense slots} with the empty ones among them, than a rank's mean of {rank slots}",
}, {
	of: mindspeed, key: "passes.balance", source: mindspeedBlock, effect: OtherModel,
	when:   (*view).misplacesDense,
	reason: "finds the dense layers by an even split, and with this layout it builds others",
}}, whenWoven(limit{
	of: mindspeed, source: megatronArguments + ":495, core_v0.12.1",
	when:   func(v *view) bool { return v.Parallel.ZeRO > 1 },
	reason: "overlaps the gradient reduction under ZeRO 2 and 3, which the fb overlap refuses",
}), whenWoven(limit{
	of: mindspeed, source: mindspeedFB,
	when:   func(v *view) bool { return !v.groupsExperts() },
	reason: "needs the grouped matmul for the fb overlap, and has it only in bf16",
}), whenWoven(limit{
	of: mindspeed, source: mindspeedFB,
	when:   func(v *view) bool { return v.moe && v.Parallel.ETP != 1 },
	reason: "needs etp 1 for the fb overlap",
}))

// denseSlots returns the values of --first-k-dense-replace and --num-layers, which both count empty layers.
func (v *view) denseSlots() (dense, slots int) {
	if !v.moe || v.layout == nil || v.Model.MoE.DenseLayers == 0 {
		return 0, 0
	}
	if !v.pads() {
		return v.Model.MoE.DenseLayers, v.Model.Layers
	}
	each, _, _ := Slots(v.layout)
	left := v.Model.MoE.DenseLayers
	for i, s := range v.layout {
		if left <= s.Layers {
			return i*each + left, each * len(v.layout)
		}
		left -= s.Layers
	}
	return 0, 0
}

// misplacesDense reports whether MindSpeed-LLM, which numbers a stage's layers as if
// the stages were even, takes other layers for the leading dense ones than the job has.
func (v *view) misplacesDense() bool {
	if !v.moe || v.layout == nil || v.pads() {
		return false
	}
	layers, dense, pp := v.Model.Layers, v.Model.MoE.DenseLayers, v.Parallel.PP
	chunks, first := max(1, len(v.layout)/pp), 0
	for i, s := range v.layout {
		assumed := i/pp*(layers/chunks) + i%pp*(layers/pp/chunks)
		if min(max(dense-assumed, 0), s.Layers) != min(max(dense-first, 0), s.Layers) {
			return true
		}
		first += s.Layers
	}
	return false
}
