package plan

import (
	"cmp"
	"slices"
	"time"

	"github.com/pipec-dev/pipec/internal/base/choice"
	"github.com/pipec-dev/pipec/internal/model/layers"
	"github.com/pipec-dev/pipec/internal/model/module"
	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes/internal/estimate"
	"github.com/pipec-dev/pipec/passes/internal/lower"
	"github.com/pipec-dev/pipec/passes/internal/profile"
)

// mode makes the choices that hold for every stage, for one schedule.
func (p *Planner) mode(s spec.Schedule) profile.Mode {
	job, passes := p.job, &p.job.Passes
	stages, splits, pairs := p.outline(s)
	m := profile.Mode{
		Dispatch: passes.Dispatch.Value, Overlap: passes.Overlap.Value, HostOrder: passes.HostOrder.Value,
		Split: passes.SplitBackward.Value || splits, Splits: splits,
	}
	if !passes.Dispatch.Set {
		m.Dispatch = layers.Dispatchers[0]
	}
	if !passes.Overlap.Set {
		split := m.Split
		for _, m.Overlap = range p.overlaps(pairs) {
			m.Split = split
			if p.permitsMode(s, stages, m) {
				break
			}
			if m.Overlap.FB && !split && !passes.SplitBackward.Set { // MindSpeed weaves only with the split
				m.Split = true
				if p.permitsMode(s, stages, m) {
					break
				}
			}
		}
	}
	if !passes.HostOrder.Set && job.Model.MoE != nil && job.Training.Routing.Capacity == 0 {
		m.HostOrder = true
		m.HostOrder = p.permitsMode(s, stages, m)
	}

	// cheaper takes another mode if a layer is faster under it.
	cheaper := func(other profile.Mode) {
		if p.permitsMode(s, stages, other) && p.layerCost(other) < p.layerCost(m) {
			m = other
		}
	}
	if !passes.Dispatch.Set {
		under := func(dispatch string) profile.Mode {
			other := m
			other.Dispatch = dispatch
			return other
		}
		likeliest := slices.DeleteFunc(p.profile.Dispatchers(), func(d string) bool { return !p.permitsMode(s, stages, under(d)) })
		if len(likeliest) > 1 {
			slices.SortStableFunc(likeliest, func(a, b string) int { return cmp.Compare(p.layerFloor(under(a)), p.layerFloor(under(b))) })
		}
		for i, dispatch := range likeliest {
			if i == 0 {
				m = under(dispatch)
			} else if p.layerFloor(under(dispatch)) < p.layerCost(m) { // or it need not be measured
				cheaper(under(dispatch))
			}
		}
	}
	if other := m; !passes.SplitBackward.Set && !m.Split && m.Overlap != (spec.Overlap{}) {
		other.Split = true
		cheaper(other)
	}
	return m
}

// sensible reports whether a mode goes with t's schedule, and does anything that the plan's own does not.
func (t *trial) sensible(m profile.Mode, p *Plan) bool {
	_, pairs := estimate.Traits(t.schedule())
	switch {
	case m.Splits && !m.Split, m.Overlap.FB && !pairs:
		return false
	case m.Dispatch != p.Dispatch:
		return slices.Contains(t.Dispatchers(), m.Dispatch)
	case m.HostOrder != p.HostOrder:
		return t.Job.Training.Routing.Capacity == 0
	case m.Split != p.Split:
		return m.Overlap != spec.Overlap{}
	}
	return true
}

// overlaps lists the sets of overlaps that have something to act on, from all of them down to none.
// A framework may take one overlap only with another, so they cannot be tried one at a time.
func (p *Planner) overlaps(pairs bool) []spec.Overlap {
	can := choice.Hideable(p.job)
	list := make([]spec.Overlap, 16)
	for off := range list {
		list[off] = spec.Overlap{FB: pairs && off&8 == 0, P2P: can.P2P && off&4 == 0, TP: can.TP && off&2 == 0, DP: can.DP && off&1 == 0}
	}
	return list
}

// layerCost is the time of a micro-batch in all the layers.
func (p *Planner) layerCost(m profile.Mode) (cost time.Duration) {
	for i := range p.profile.Classes {
		if c := &p.profile.Classes[i]; c.Unit.Kind == ir.LayerUnit {
			price := p.profile.Price(c, c.Fixed, m)
			cost += time.Duration(c.Count) * price.Cost
			if m.Overlap.P2P {
				cost -= time.Duration(c.Count) * (price.Lead[0] + price.Lead[1]) / leadWeight
			}
		}
	}
	return cost
}

// layerFloor is a time that layerCost is not below.
func (p *Planner) layerFloor(m profile.Mode) (floor time.Duration) {
	for i := range p.profile.Classes {
		if c := &p.profile.Classes[i]; c.Unit.Kind == ir.LayerUnit {
			f := p.profile.FloorUnder(c, m.Dispatch)
			if m.Overlap.FB {
				f.Apart -= time.Duration(profile.SteadyShare * float64(f.Apart-f.Woven))
			}
			floor += time.Duration(c.Count) * f.Apart
		}
	}
	return floor
}

// leadWeight makes a send that starts early worth a little, so that it settles a tie.
const leadWeight = 1000

// Spoiled returns an error if some layer of a job recomputes what it is to swap.
func Spoiled(job *spec.Job) error {
	if !slices.ContainsFunc(job.Passes.Swap.Value, func(m spec.Modules) bool { return m != 0 }) {
		return nil
	}
	for _, u := range job.Model.Units() {
		swap := lower.Rule(job.Passes.Swap.Value, u)
		if swap == 0 {
			continue
		}
		own := spec.Modules(u.Facts().Modules)
		for _, m := range module.Each(swap & own) {
			if spoilers := lower.Rule(job.Passes.Recompute.Value, u) & own & spec.Modules(module.Of(m).Spoilers); spoilers != 0 {
				return job.Errorf("passes.swap", "Leave one of the two out for that layer.",
					"layer %d recomputes %v, which leaves nothing of %v to swap", u.Rule, spoilers, m)
			}
		}
	}
	return nil
}
