// Package lower joins a job to its model's lowering: it says what the ops depend on, and which units each stage holds.
package lower

import (
	"slices"

	"github.com/pipec-dev/pipec/internal/model/graph"
	"github.com/pipec-dev/pipec/internal/model/layers"
	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/replay/hardware"
	"github.com/pipec-dev/pipec/schedule"
)

// Config is what a job's ops depend on, under a dispatcher.
func Config(job *spec.Job, hw *hardware.Model, dispatch string) *graph.Config {
	p, t := &job.Parallel, &job.Training
	c := &graph.Config{
		MicroBatch: t.MicroBatch, Seq: t.Seq,
		TP: p.TP, CP: p.CP, EP: p.ExpertRanks(), ETP: p.ETP, EPNodes: EPNodes(job, hw),
		SequenceParallel: p.SequenceParallel, CPExchange: p.CPExchange, Dispatch: dispatch,
		Tuning: job.Tuning(), LossScope: lossScopes[t.Routing.LossScope],
		FixedSizes: job.FixedExpertSizes(),
		Loss:       lossKernel(&job.Software), SplitSends: job.Software.Sends == "split",
		Quantized: Numerics(job), GradBits: graph.BitsOf(t.GradDType),
		Flash: t.FlashAttention, Fused: t.FusedKernels, Dropout: t.Dropout, HeadMultiple: job.Cluster.Device.HeadMultiple,
		MTPTable: job.Software.MTPEmbeddings == "table", WeighsActivation: job.Software.RoutingWeights == "activation",
		KeepsSharedActivation: job.Software.Name == "megatron-core", // its moe_act is in the routed experts alone (moe/experts.py)
		// From ZeRO 2 on there is no whole sum to add to: each product is copied into a flat buffer, to be scattered.
		FusedSums: t.FusedKernels && p.ZeRO < 2,
	}
	if t.Documents != nil { // the passes give it the job of one shape, with the lengths of that
		c.Documents = &graph.Documents{Lengths: t.Documents.Lengths}
	}
	if t.Images != nil {
		c.Images, c.Patches = t.Images.PerSequence, t.Images.Patches
	}
	if job.Model.MoE != nil {
		c.Load = Route(job).Load
	}
	return c
}

// EPNodes is how many nodes an EP group spans.
func EPNodes(job *spec.Job, hw *hardware.Model) int {
	if job.Model.MoE == nil {
		return 1
	}
	_, nodes := hw.Span(ir.EP, 0)
	return min(nodes, job.Parallel.ExpertRanks())
}

// Cuts is a layout over a model's units: stage s holds those from Cuts[s] up to Cuts[s+1].
// The embedding is in the first stage and the head in the last.
func Cuts(layout spec.Layout) []int {
	cuts, units := make([]int, len(layout)+1), 1
	for s, stage := range layout {
		units += stage.Layers + stage.MTP
		cuts[s+1] = units
	}
	cuts[len(layout)]++
	return cuts
}

// TableUsers lists the kinds of unit that use the embedding's table, in forward order.
func TableUsers(job *spec.Job) []ir.UnitKind {
	users := []ir.UnitKind{ir.EmbeddingUnit}
	if job.Model.MTPLayers > 0 && job.Software.MTPEmbeddings == "table" {
		users = append(users, ir.MTPUnit)
	}
	if job.Model.TiedEmbeddings {
		users = append(users, ir.HeadUnit)
	}
	return users
}

// BorrowsTable reports whether a stage uses a table that its rank has already. With MTP, Megatron
// gives each user outside the first stage a copy of its own (gpt_model.py); its V-shaped forks do not.
func BorrowsTable(job *spec.Job, s *schedule.Schedule, stage int) bool {
	return stage == 0 || s.Placement != schedule.Loop || job.Model.MTPLayers == 0 || job.Software.MTPEmbeddings != "table"
}

// Rule returns what rules choose for a unit.
func Rule(rules spec.Rules, u layers.Unit) spec.Modules {
	if u.Rule < 0 || u.Rule >= len(rules) {
		return 0
	}
	partly := func(m spec.Modules) bool { return m&spec.Full == 0 }
	if u.Kind == ir.EmbeddingUnit && !slices.ContainsFunc(rules, partly) { // full recompute takes in a vision encoder
		return spec.Encoder
	}
	if u.Kind == ir.EmbeddingUnit {
		return rules[u.Rule] & spec.Encoder
	}
	return rules[u.Rule]
}
