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
	mindspeedOld      = "mindspeed/arguments.py, branch 2.1.0_core_r0.8.0"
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
	of: mindspeed, key: "passes.balance", source: mindspeedDualPipe,
	when:   func(v *view) bool { return v.dualPipeV() && v.mtpBeforeLast() },
	reason: "keeps MTP on the last stage in dualpipe-v",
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
	of: mindspeed, key: "training.flash_attention", fix: "true", source: mindspeedCP,
	when:   func(v *view) bool { return v.Parallel.CP > 1 && !v.Training.FlashAttention },
	reason: "always uses flash attention with cp above 1",
}, {
	of: mindspeed, key: "parallel.cp", source: mindspeedCP,
	when:   func(v *view) bool { return v.Parallel.CP > 1 && v.slides() },
	reason: "has no sliding window with cp above 1",
}, {
	of: mindspeed, key: "passes.dispatch", source: megatronConfig,
	when: func(v *view) bool {
		return v.dispatches("allgather", "hierarchical") && v.Training.Routing.Capacity > 0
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
	of: mindspeed, key: "passes.dispatch", source: mindspeedOld,
	when: func(v *view) bool {
		p, node := &v.Parallel, v.Cluster.DevicesPerNode
		return v.dispatches("hierarchical") && (p.ETP != 1 || p.ExpertRanks()%p.TP != 0 || p.TP == 1 || p.TP > node || p.ExpertRanks() <= node)
	},
	reason: "has the hierarchical dispatcher only with tp_extend_ep and 1 < tp ≤ node size < tp × ep",
}, {
	of: mindspeed, key: "passes.overlap", source: "mindspeed/features_manager/tensor_parallel/locl_coc.py",
	when:   func(v *view) bool { return v.overlap.TP && v.Parallel.TP > 1 && v.Training.DType == "fp8" },
	reason: "has the tp overlap only without Transformer Engine, which fp8 needs",
}, {
	of: mindspeed, key: "passes.dispatch", source: mindspeedFB,
	when:   func(v *view) bool { return v.weaves() && v.dispatches("allgather", "hierarchical") },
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
		return v.kind == schedule.InterleavedFB && !PadsWithEmptyLayers(v.Job) &&
			slices.ContainsFunc(v.layout, func(s spec.Stage) bool { return s.Layers == 0 })
	},
	reason: "needs a decoder layer in every stage for the fb overlap",
}, {
	of: mindspeed, key: "passes.swap", source: mindspeedFB,
	when:   func(v *view) bool { return v.swaps(spec.Probs) && v.unwoven() },
	reason: "swaps probs only with the fb overlap",
}, {
	of: mindspeed, key: "passes.swap", source: mindspeedMLA,
	when: func(v *view) bool { // where --swap-attention is refused, MLA has a flag of its own, which needs both
		both := v.Model.MLA != nil && (v.dualPipeV() || !v.Passes.Schedule.Set) && !v.unwoven()
		return v.swaps(spec.Attention) && (v.weaves() || v.dualPipeV()) && !both
	},
	reason: "swaps attention with dualpipe-v or the fb overlap only for MLA, and with both",
}}, whenWoven(limit{
	of: mindspeed, source: mindspeedFB,
	when:   func(v *view) bool { return v.moe && v.Parallel.ETP != 1 },
	reason: "needs etp 1 for the fb overlap",
}))
