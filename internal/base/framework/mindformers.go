package framework

import (
	"slices"

	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/schedule"
)

// The files of MindFormers that hold its checks.
const (
	mindformersConfig = "mindformers/parallel_core/transformer_config.py"
	mindformersStages = "mindformers/parallel_core/training_graph/transformer/utils.py"
)

// counted reports whether each stage recomputes a module in its first layers, and in no others.
func (v *view) counted(m spec.Modules) bool {
	_, ok := Counts(v.Job, v.Passes.Recompute.Value, m)
	return ok || !v.Passes.Recompute.Set
}

var mindformersLimits = []limit{{
	of: mindformers, key: "passes.recompute", source: mindformersStages,
	when:   func(v *view) bool { return !v.counted(spec.Full) || !v.counted(spec.Activation) },
	reason: "recomputes only the first layers of each stage",
}, {
	of: mindformers, key: "passes.recompute", source: "mindformers/parallel_core/training_graph/transformer/multi_token_prediction.py:400",
	when: func(v *view) bool {
		rules := v.Passes.Recompute.Value
		return v.Model.MTPLayers > 0 && len(rules) > v.Model.Layers && rules[v.Model.Layers] != rules[v.Model.Layers-1]
	},
	reason: "recomputes MTP as it does the last decoder layer",
}, {
	of: mindformers, key: "passes.balance", source: mindformersStages,
	when: func(v *view) bool {
		return len(v.layout) > 2 && slices.ContainsFunc(v.layout[1:len(v.layout)-1], func(s spec.Stage) bool { return s.Layers == 0 })
	},
	reason: "needs a decoder layer in every stage but the first and the last",
}, {
	of: mindformers, key: "passes.balance", source: "mindformers/parallel_core/training_graph/transformer/multi_token_prediction.py",
	when: func(v *view) bool {
		return v.mtpBeforeLast() || v.mtpStage() >= 0 && v.layout[v.mtpStage()].Layers == 0
	},
	reason: "keeps MTP with the last decoder layer and the head",
}, {
	of: mindformers, key: "passes.schedule", source: mindformersConfig,
	when: func(v *view) bool {
		return v.kind == schedule.ZBV && (v.shape.Ranks < 2 || v.shape.Microbatches < 2*v.shape.Ranks)
	},
	reason: "needs two or more ranks and twice as many micro-batches for zb-v, not {microbatches} on {pp}",
}, {
	of: mindformers, key: "passes.schedule", source: mindformersStages,
	when: func(v *view) bool {
		return v.kind == schedule.Interleaved && v.shape.Group != 0 && v.shape.Group != v.shape.Ranks
	},
	reason: "has no setting for the size of a group",
}, {
	of: mindformers, key: "passes.split_backward", source: mindformersConfig,
	when: func(v *view) bool {
		return v.Passes.SplitBackward.Set && v.Passes.SplitBackward.Value && v.kind != "" && v.kind != schedule.ZBV
	},
	reason: "delays weight gradients only in zb-v",
}, {
	of: mindformers, key: "passes.overlap", source: mindformersConfig,
	when:   func(v *view) bool { return v.overlap.TP && v.Parallel.TP > 1 && v.Training.MicroBatch%2 != 0 },
	reason: "overlaps tp transfers by halving a micro-batch, so that must be even",
}, {
	of: mindformers, key: "passes.dispatch", source: mindformersConfig,
	when: func(v *view) bool {
		return v.dispatches("hierarchical") && v.Parallel.ExpertRanks() < v.Cluster.DevicesPerNode
	},
	reason: "has the hierarchical dispatcher only where ep covers a node",
}, {
	of: mindformers, key: "model.mtp_layers", source: mindformersConfig,
	when:   func(v *view) bool { return v.Model.MTPLayers > 1 },
	reason: "takes at most one MTP layer",
}, {
	of: mindformers, key: "model.mlp_bias", source: mindformersConfig,
	when:   func(v *view) bool { return v.moe && v.Model.MLPBias },
	reason: "has no experts with biases",
}, {
	of: mindformers, key: "parallel.ep", source: "mindformers/parallel_core/training_graph/transformer/moe/ffn.py",
	when:   func(v *view) bool { return v.moe && v.Parallel.DP*v.Parallel.TP%v.Parallel.ExpertRanks() != 0 },
	reason: "needs ep to divide dp × tp",
}}
