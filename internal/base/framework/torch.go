package framework

import (
	"slices"

	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/schedule"
)

// torchLimits are those of PyTorch's pipeline runtime under torchtitan.
var torchLimits = []limit{{
	of: torch, key: "passes.recompute", source: "torchtitan/distributed/activation_checkpoint.py",
	when:   func(v *view) bool { return v.recompute.Full > 0 },
	reason: "recomputes every layer or none",
}, {
	of: torch, key: "model.tied_embeddings", source: "torchtitan/models/common/decoder.py",
	when:   func(v *view) bool { return v.Parallel.PP > 1 && v.Model.TiedEmbeddings },
	reason: "refuses tied embeddings in a pipeline, under torchtitan",
}, {
	of: torch, key: "model.mtp_layers", source: "torchtitan/models/deepseek_v3/mtp.py",
	when:   func(v *view) bool { return v.Parallel.PP > 1 && v.Model.MTPLayers > 0 },
	reason: "refuses MTP layers in a pipeline, under torchtitan",
}, {
	of: torch, key: "parallel.etp", fix: "1", source: "torchtitan/distributed/parallel_dims.py",
	when:   func(v *view) bool { return v.moe && v.Parallel.ETP > 1 && v.Parallel.ExpertRanks() > 1 },
	reason: "does not split the matrices of experts that it deals out, under torchtitan",
}, {
	of: torch, key: "software.graphs", fix: "none", source: "torchtitan/trainer.py:169",
	when: func(v *view) bool {
		return v.titan() && v.Software.Graphs != 0 && (v.Software.Graphs != spec.GraphStep || v.Parallel.PP > 1 || v.moe && v.Parallel.ExpertRanks() > 1 && v.Training.Routing.Capacity == 0)
	},
	reason: "captures only whole steps, with no pipeline and no dispatch that waits for the host, under torchtitan",
}, {
	of: torch, key: "passes.overlap", source: "torchtitan/distributed/fsdp.py", effect: OtherRun,
	when: func(v *view) bool {
		return v.titan() && v.Passes.Overlap.Set && (!v.overlap.DP && v.Parallel.DP > 1 || !v.overlap.P2P && v.Parallel.PP > 1)
	},
	reason: "always overlaps the gradient reduction and pipeline sends, under torchtitan",
}, {
	of: torch, key: "passes.overlap", source: "torchtitan/config/configs.py",
	when: func(v *view) bool {
		return v.titan() && v.overlap.TP && v.Parallel.TP > 1 && (!v.Software.Compile || !v.Parallel.SequenceParallel)
	},
	reason: "overlaps tp transfers only with software.compile and sequence parallelism, under torchtitan",
}, {
	of: torch, key: "passes.split_backward", source: "torch/distributed/pipelining/schedules.py", effect: OtherRun,
	when: func(v *view) bool {
		s := v.Passes.Schedule
		return v.Passes.SplitBackward.Value && s.Set && (s.Value.Order != nil || !v.kind.Searches()) && !v.splitsBackward()
	},
	reason: "splits the backward only where the order has actions for dw",
}, {
	of: torch, key: "passes.schedule", source: "torchtitan/distributed/pipeline_parallel.py",
	when:   func(v *view) bool { return v.titan() && v.titanCannotPlace() },
	reason: "places stages only in a loop or a V of two, under torchtitan",
}, {
	of: torch, key: "parallel.tp", source: "torchtitan/models/common/decoder.py:196",
	when:   func(v *view) bool { return v.Model.MLA == nil && v.Model.KVHeads%v.Parallel.TP != 0 },
	reason: "needs the key heads to divide by tp",
}}

// titan reports whether torchtitan's limits hold, as they do unless the job names another PyTorch trainer.
func (v *view) titan() bool { return v.Software.Name != "pytorch" }

// splitsBackward reports whether the order has actions for dw alone.
func (v *view) splitsBackward() bool {
	order := v.Passes.Schedule.Value.Order
	if order == nil {
		return v.kind != "" && v.kind.Splits()
	}
	return slices.ContainsFunc(order.Ranks, func(actions []schedule.Action) bool {
		return slices.ContainsFunc(actions, func(a schedule.Action) bool { return a.Phase == schedule.Dw })
	})
}

// titanCannotPlace reports whether the order has its stages neither in a loop nor in a V of two.
func (v *view) titanCannotPlace() bool {
	s := v.Passes.Schedule.Value.Order
	return s != nil && len(s.Ranks) > 1 && s.Placement != schedule.Loop && (s.Placement != schedule.V || s.Shape().Chunks != 2)
}

var torchCaveats = []caveat{
	{torch, func(v *view) bool { return !v.titan() && v.titanCannotPlace() }, "torchtitan places stages only in a loop or a V of two, so this order needs build_schedule"},
	{torch, func(v *view) bool { return v.dispatches("deepep", "hybridep") }, "choose the {dispatch} dispatcher in torchtitan's model configuration"},
	{torch, func(v *view) bool { return (v.Parallel.ZeRO == 1 || v.Parallel.ZeRO == 2) && v.Parallel.DP > 1 }, "torchtitan has no ZeRO 1 or 2; FSDP without resharding is the nearest"},
	{torch, func(v *view) bool { return v.Training.DType != "bf16" }, "choose {dtype} through the converters of torchtitan's model configuration"},
	{torch, func(v *view) bool { return v.Training.Optimizer.Offload }, "torchtitan's offload also keeps weights and gradients on the host, which is slower than predicted"},
	{torch, (*view).splitsBackward, "on stage 0, PyTorch does nothing for I and the whole backward for W, so that stage holds its activations until W"},
	{torch, (*view).splitsBackward, "PyTorch's own split-backward schedules refuse torch.compile; a CSV skips that check, so leave it off"},
	{torch, func(v *view) bool { return v.splitsBackward() && v.recompute.Full != 0 }, "split backwards with recompute have run far slower in torchtitan than either alone (its issue 773)"},
}
