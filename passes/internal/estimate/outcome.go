package estimate

import (
	"cmp"
	"slices"
	"time"

	"github.com/pipec-dev/pipec/internal/base/choice"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes/internal/lower"
	"github.com/pipec-dev/pipec/passes/internal/profile"
)

// Outcome is a layout with its options chosen.
type Outcome struct {
	Estimate
	Cuts       Cuts
	loads      []*load
	everywhere profile.Option // if a framework has one option for all layers
	over       int64          // the sum of the ranks' excesses
	spread     float64        // the sum of the squares of the stages' times
}

// Beats is Estimate.Before, but of two layouts that are as fast it prefers the more even,
// and of two that are as far from fitting, that with less to shed.
func (o *Outcome) Beats(other *Outcome) bool {
	const tie = 1e-6
	if o.Excess == other.Excess && o.over != other.over {
		return o.over < other.over
	}
	if o.Excess == other.Excess && (o.Time-other.Time).Abs() <= time.Duration(tie*float64(o.Time)) {
		return o.spread < other.spread*(1-tie)
	}
	return o.Before(&other.Estimate)
}

// Saves reports whether any layer recomputes or swaps.
func (o *Outcome) Saves() bool {
	return slices.ContainsFunc(o.loads, func(l *load) bool {
		return slices.ContainsFunc(l.groups, func(g group) bool { return g.price.Option != profile.Option{} })
	})
}

// Try chooses the options under which a layout is fastest and fits, or else comes nearest.
func (t *Trial) Try(c Cuts) *Outcome {
	switch {
	case !t.FreeOptions():
		return t.Bare(c)
	case t.Runs != nil:
		return t.tryPatterns(c)
	}
	loads := make([]*load, len(t.Order.ranks))
	for rank := range loads {
		loads[rank] = t.fitted(rank, c)
	}
	return t.settle(c, loads)
}

// Bare adds nothing to the options that the job fixes, whatever the memory.
func (t *Trial) Bare(c Cuts) *Outcome {
	loads := t.holdAll(c)
	for _, l := range loads {
		t.weigh(l)
	}
	return t.settle(c, loads)
}

// Fixed gives each layer the option that rules say.
func (t *Trial) Fixed(c Cuts, recompute, swap spec.Rules) *Outcome {
	loads := t.holdAll(c)
	for _, l := range loads {
		t.regroup(l, func(g group, u int) *profile.Price {
			class := &t.Classes[g.class]
			return t.priceOf(g.class, class.Limit(profile.Option{Recompute: lower.Rule(recompute, t.Units[u]), Swap: lower.Rule(swap, t.Units[u])}))
		})
	}
	return t.settle(c, loads)
}

// priceOf saves the look-up in the tables for the option that most units have.
func (t *Trial) priceOf(class int, o profile.Option) *profile.Price {
	if t.Base[class].Option == o {
		return t.Base[class]
	}
	return t.Price(&t.Classes[class], o, t.Mode)
}

// regroup gives each unit of a load that hold has returned a price, and weighs the load.
func (t *Trial) regroup(l *load, priceOf func(g group, unit int) *profile.Price) {
	runs := l.groups
	l.groups = make([]group, 0, 2*len(runs))
	for _, g := range runs {
		for u := g.first; u < g.first+g.count; u++ {
			if p, last := priceOf(g, u), len(l.groups)-1; u > g.first && l.groups[last].price == p {
				l.groups[last].count++
			} else {
				l.groups = append(l.groups, group{g.stage, g.first, g.class, 1, p})
			}
		}
	}
	t.weigh(l)
}

// settle times loads that have been weighed.
func (t *Trial) settle(c Cuts, loads []*load) *Outcome {
	o := &Outcome{Cuts: c, loads: loads}
	o.Peaks = make([]int64, len(loads))
	for rank, l := range loads {
		excess := max(0, t.excess(rank, l))
		o.Peaks[rank], o.HostPeak = l.peak+t.Margin(rank), max(o.HostPeak, l.host)
		o.Excess, o.over = max(o.Excess, excess), o.over+excess
	}
	t.time(o)
	return o
}

// excess is by how much a rank's load is over the limit of its device, or of its host.
func (t *Trial) excess(rank int, l *load) int64 {
	return max(l.peak+t.Margin(rank)-t.Limit, OverHost(t.Job, l.host))
}

// Rules writes out an outcome's options.
func (t *Trial) Rules(o *Outcome) (recompute, swap spec.Rules) {
	recompute, swap = t.everywhere(o.everywhere)
	if o.everywhere != (profile.Option{}) {
		return recompute, swap
	}
	chosen := make([]*profile.Price, len(t.Units))
	for _, l := range o.loads {
		u := 0
		for i, g := range l.groups {
			if i == 0 || g.stage != l.groups[i-1].stage {
				u = o.Cuts[l.order.stages[g.stage]]
			}
			for end := u + g.count; u < end; u++ {
				// In a mirror two ranks hold a layer, and it does what the tighter one needs.
				if chosen[u] == nil || g.price.Kept < chosen[u].Kept {
					chosen[u] = g.price
				}
			}
		}
	}
	for u, p := range chosen {
		rule := t.Units[u].Rule
		if rule >= 0 && !t.Job.Passes.Recompute.Set {
			recompute[rule] |= p.Recompute
		}
		if rule >= 0 && !t.Job.Passes.Swap.Set {
			swap[rule] |= p.Swap
		}
	}
	return recompute, swap
}

// everywhere returns the job's own rules where it has them, and otherwise those that give every layer o.
func (t *Trial) everywhere(o profile.Option) (recompute, swap spec.Rules) {
	recompute, swap = choice.Everywhere(t.Job, o.Recompute), choice.Everywhere(t.Job, o.Swap)
	if given := t.Job.Passes.Recompute; given.Set {
		copy(recompute, given.Value)
	}
	if given := t.Job.Passes.Swap; given.Set {
		copy(swap, given.Value)
	}
	return recompute, swap
}

// ByBurden lists the stages, from the one that would best lose a layer to the one that could best take it.
func (t *Trial) ByBurden(o *Outcome) []int {
	burden, stages := make([]float64, len(t.sends)), make([]int, len(t.sends))
	for rank, l := range o.loads {
		held, total := t.Order.ranks[rank].stages, 0.0
		for _, g := range l.groups {
			work := float64(g.count) * float64(g.price.Cost)
			burden[held[g.stage]] += work
			total += work
		}
		for i, stage := range held {
			burden[stage] += total
			if o.Excess > 0 { // of a rank's stages, that with most micro-batches alive
				burden[stage] = float64(o.Peaks[rank] + int64(l.order.most[i]))
			}
		}
	}
	for s := range stages {
		stages[s] = s
	}
	slices.SortStableFunc(stages, func(a, b int) int { return cmp.Compare(burden[b], burden[a]) })
	return stages
}
