package plan

import (
	"slices"
	"time"

	"github.com/pipec-dev/pipec/internal/model/layers"
	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes/internal/lower"
	"github.com/pipec-dev/pipec/schedule"
)

// mode makes the choices that hold for every stage, for one schedule.
func (p *Planner) mode(s spec.Schedule) Mode {
	job, passes := p.job, &p.job.Passes
	stages, splits, pairs := p.outline(s)
	m := Mode{
		Dispatch: passes.Dispatch.Value, Overlap: passes.Overlap.Value, HostOrder: passes.HostOrder.Value,
		Split: passes.SplitBackward.Value || splits, Splits: splits,
	}
	if !passes.Dispatch.Set {
		m.Dispatch = layers.Dispatchers[0]
	}
	if !passes.Overlap.Set {
		split := m.Split
		for _, m.Overlap = range p.overlaps(pairs) {
			if m.Split = split; p.permits(s, stages, m.apply) {
				break
			}
			if m.Overlap.FB && !split && !passes.SplitBackward.Set { // MindSpeed weaves only with the split
				if m.Split = true; p.permits(s, stages, m.apply) {
					break
				}
			}
		}
	}
	if !passes.HostOrder.Set && job.Model.MoE != nil && job.Training.Routing.Capacity == 0 {
		m.HostOrder = true
		m.HostOrder = p.permits(s, stages, m.apply)
	}

	// cheaper takes another mode if a layer is faster under it.
	cheaper := func(other Mode) {
		if p.permits(s, stages, other.apply) && p.layerCost(other) < p.layerCost(m) {
			m = other
		}
	}
	if !passes.Dispatch.Set {
		for _, dispatch := range Dispatchers(job, p.epNodes())[1:] {
			other := m
			other.Dispatch = dispatch
			cheaper(other)
		}
	}
	if other := m; !passes.SplitBackward.Set && !m.Split && m.Overlap != (spec.Overlap{}) {
		other.Split = true
		cheaper(other)
	}
	return m
}

// overlaps lists the sets of overlaps that have something to act on, from all of them down to none.
// A framework may take one overlap only with another, so they cannot be tried one at a time.
func (p *Planner) overlaps(pairs bool) []spec.Overlap {
	par := &p.job.Parallel
	tp, dp := par.TP > 1 || par.ETP > 1, par.DP*par.CP > 1 || p.job.Model.MoE != nil && par.ExpertDP() > 1
	list := make([]spec.Overlap, 16)
	for off := range list {
		list[off] = spec.Overlap{FB: pairs && off&8 == 0, P2P: par.PP > 1 && off&4 == 0, TP: tp && off&2 == 0, DP: dp && off&1 == 0}
	}
	return list
}

// Dispatchers lists those that differ from each other on a job whose EP groups span some nodes.
func Dispatchers(job *spec.Job, nodes int) []string {
	ranks := job.Parallel.ExpertRanks()
	return slices.DeleteFunc(slices.Clone(layers.Dispatchers), func(d string) bool {
		return d != layers.Dispatchers[0] && (job.Model.MoE == nil || ranks == 1) ||
			d == "hierarchical" && (nodes == 1 || nodes == ranks) || d == "deepep" && !job.Cluster.Device.DeepEP
	})
}

func (p *Planner) epNodes() int { return lower.EPNodes(p.job, p.hw) }

// layerCost is the time of a micro-batch in all the layers.
func (p *Planner) layerCost(m Mode) (cost time.Duration) {
	for i := range p.classes {
		if c := &p.classes[i]; c.unit.Kind == ir.LayerUnit {
			price := p.price(c, c.fixed, m)
			cost += time.Duration(c.count) * (price.cost - price.phases[schedule.Backward].lead/leadWeight)
		}
	}
	return cost
}

// leadWeight makes a send that starts early worth a little, so that it settles a tie.
const leadWeight = 1000
