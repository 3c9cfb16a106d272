package estimate

import (
	"math"
	"slices"
	"sort"

	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes/internal/profile"
)

// A framework's flags cannot give each layer an option of its own. They give one option
// to all layers, or recompute the first few layers of each stage whole.

// patterns is what the job's framework can run under a trial's schedule and mode.
type patterns struct {
	rungs []*profile.Rung // cheapest first
	whole *profile.Rung   // nil unless the first layers of a stage may be recomputed whole
}

// findPatterns asks the framework, on one layout.
func (t *Trial) findPatterns(c Cuts) *patterns {
	found := &patterns{rungs: t.Rungs(t.Mode, func(o profile.Option) bool {
		recompute, swap := t.everywhere(o)
		return t.Runs(c, recompute, swap)
	})}
	if t.Job.Passes.Recompute.Set {
		return found
	}
	recompute, swap := t.everywhere(profile.Option{})
	for _, first := range c[:len(c)-1] {
		if u := t.Units[max(first, 1)]; u.Kind == ir.LayerUnit {
			recompute[u.Rule] = spec.Full
		}
	}
	if t.Runs(c, recompute, swap) {
		found.whole = t.Rung(profile.Option{Recompute: spec.Full}, t.Mode)
	}
	return found
}

// tryPatterns chooses the fastest pattern under which every rank fits, or else the one that comes nearest.
func (t *Trial) tryPatterns(c Cuts) *Outcome {
	best := t.Bare(c)
	if best.Excess == 0 {
		return best
	}
	if t.patterns == nil {
		t.patterns = t.findPatterns(c)
	}
	if o := t.tryRungs(c, best); o != nil {
		best = o
	}
	if t.patterns.whole == nil {
		return best
	}
	if o := t.tryWhole(c); o.Beats(best) {
		return o
	}
	return best
}

// tryRungs returns nil if no rung needs less memory than bare.
func (t *Trial) tryRungs(c Cuts, bare *Outcome) *Outcome {
	loads := t.holdAll(c)
	weigh := func(r *profile.Rung, least int64) (excess int64) {
		for rank, l := range loads {
			for i := range l.groups {
				l.groups[i].price = r.Prices[l.groups[i].class]
			}
			t.weigh(l)
			excess = max(excess, t.excess(rank, l))
			if excess >= least {
				break
			}
		}
		return excess
	}
	var best *profile.Rung
	for i, least := 0, bare.Excess; i < len(t.patterns.rungs) && least > 0; i++ {
		if excess := weigh(t.patterns.rungs[i], least); excess < least {
			best, least = t.patterns.rungs[i], excess
		}
	}
	if best == nil {
		return nil
	}
	weigh(best, math.MaxInt64)
	o := t.settle(c, loads)
	o.everywhere = best.Option
	return o
}

// tryWhole recomputes as few of each stage's first layers as will do.
func (t *Trial) tryWhole(c Cuts) *Outcome {
	longest := 0
	for s := range len(c) - 1 {
		longest = max(longest, c[s+1]-c[s])
	}
	counts := make([]int, len(t.Order.ranks))
	for rank := range counts {
		counts[rank] = sort.Search(longest, func(n int) bool { return t.excess(rank, t.holdWhole(rank, c, n)) == 0 })
	}
	if !t.PerStage {
		counts = slices.Repeat([]int{slices.Max(counts)}, len(counts))
	}
	loads := make([]*load, len(counts))
	for rank, n := range counts {
		loads[rank] = t.holdWhole(rank, c, n)
	}
	return t.settle(c, loads)
}

// holdWhole is hold with the first n decoder layers of each stage recomputed whole, and weighed.
func (t *Trial) holdWhole(rank int, c Cuts, n int) *load {
	l := t.hold(rank, c)
	t.regroup(l, func(g group, u int) *profile.Price {
		if t.Units[u].Kind == ir.LayerUnit && u < max(c[l.order.stages[g.stage]], 1)+n {
			return t.patterns.whole.Prices[g.class]
		}
		return g.price
	})
	return l
}
