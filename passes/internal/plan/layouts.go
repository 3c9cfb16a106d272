package plan

import (
	"slices"
	"sort"
	"time"

	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes/internal/estimate"
)

func (t *trial) layout(c estimate.Cuts) spec.Layout {
	layout := make(spec.Layout, len(c)-1)
	layout[0].Embedding, layout[len(layout)-1].Head = true, true
	for s := range layout {
		for _, u := range t.Units[c[s]:c[s+1]] {
			switch u.Kind {
			case ir.LayerUnit:
				layout[s].Layers++
			case ir.MTPUnit:
				layout[s].MTP++
			}
		}
	}
	return layout
}

// canCut reports whether a stage may start at a unit: the embedding is in the first
// stage, the head in the last, the MTP layers stay together, as Megatron keeps them,
// and a layer stays with the one whose picks or keys it reuses.
func (t *trial) canCut(at int) bool {
	return at >= 1 && at < len(t.Units) && !t.Units[at].Joined && (t.Units[at].Kind != ir.MTPUnit || t.Units[at-1].Kind != ir.MTPUnit)
}

// cutFrom returns the first unit, from one that is no later than the first MTP layer, at which a stage may start.
func (t *trial) cutFrom(at int) int {
	for !t.canCut(at) {
		at++
	}
	return at
}

// even returns the layout whose slowest stage is fastest, and whose others are as even as that allows.
func (t *trial) even() estimate.Cuts {
	stages, n := t.Stages(), len(t.Units)
	sums := make([]time.Duration, n+1)
	for i, class := range t.ClassOf {
		sums[i+1] = sums[i] + max(1, t.Base[class].Cost)
	}
	// earliest[s] is the first unit at which stage s can start, if no stage from it on is to pass the bound.
	earliest := make(estimate.Cuts, stages+1)
	feasible := func(bound time.Duration) bool {
		earliest[stages] = n
		for s := stages - 1; s > 0; s-- {
			at := earliest[s+1]
			for i := at - 1; i >= 1 && sums[earliest[s+1]]-sums[i] <= bound; i-- {
				if t.canCut(i) {
					at = i
				}
			}
			earliest[s] = at
		}
		return sums[earliest[1]] <= bound && earliest[stages-1] < n
	}
	const grain = 1 << 12
	unit := sums[n]/grain + 1
	bound := unit * time.Duration(sort.Search(grain, func(k int) bool { return feasible(unit * time.Duration(k)) }))
	feasible(bound)

	c := make(estimate.Cuts, stages+1)
	c[stages] = n
	for s := 1; s < stages; s++ {
		// A head that fills a stage alone is no reason for the others to take more.
		left := time.Duration(stages - s + 1)
		share := min((sums[n]-sums[c[s-1]])/left, (sums[n-1]-sums[c[s-1]])/(left-1))
		miss := func(at int) time.Duration { return (sums[at] - sums[c[s-1]] - share).Abs() }
		c[s] = max(earliest[s], c[s-1], 1)
		for at := c[s] + 1; at < n && sums[at]-sums[c[s-1]] <= bound; at++ {
			if t.canCut(at) && miss(at) < miss(c[s]) {
				c[s] = at
			}
		}
	}
	return c
}

// slotted gives every stage the same number of slots and fills them in order, as --noop-layers at the end does.
func (t *trial) slotted() estimate.Cuts {
	stages, layers := t.Stages(), t.Job.Model.Layers
	c := make(estimate.Cuts, stages+1)
	for s := 1; s < stages; s++ {
		c[s] = t.cutFrom(1 + min(layers, s*((layers+stages-1)/stages)))
	}
	c[stages] = len(t.Units)
	return c
}

// spread deals the layers evenly, whatever else a stage holds. It leaves no stage without one
// if it can help it, which some frameworks need; the last, which has the head, gets fewest.
func (t *trial) spread() estimate.Cuts {
	stages, layers := t.Stages(), t.Job.Model.Layers
	c := make(estimate.Cuts, stages+1)
	for s := 1; s < stages; s++ {
		c[s] = t.cutFrom(1 + s*(layers/stages) + min(s, layers%stages))
	}
	c[stages] = len(t.Units)
	return c
}

// ranking is the best few outcomes so far.
type ranking struct {
	best  []*estimate.Outcome
	size  int
	tried int
	allow func(estimate.Cuts) bool
}

// offer reports whether o is the best yet.
func (r *ranking) offer(o *estimate.Outcome) bool {
	r.tried++
	at := sort.Search(len(r.best), func(i int) bool { return o.Beats(r.best[i]) })
	if at >= r.size || slices.ContainsFunc(r.best, func(x *estimate.Outcome) bool { return slices.Equal(x.Cuts, o.Cuts) }) || !r.allow(o.Cuts) {
		return false
	}
	r.best = slices.Insert(r.best, at, o)
	r.best = r.best[:min(len(r.best), r.size)]
	return at == 0
}

// enter offers r a layout, unless its floor shows that r has no place for it. It reports whether that is the best yet.
func (t *trial) enter(r *ranking, c estimate.Cuts) bool {
	if n := len(r.best); n == r.size && r.best[n-1].Excess == 0 && t.Floor(c) > r.best[n-1].Time {
		r.tried++
		return false
	}
	return r.offer(t.Try(slices.Clone(c)))
}

// layouts counts the ways to place the units, up to a limit.
func (t *trial) layouts(limit int) int {
	items, count := t.Job.Model.Layers+min(t.Job.Model.MTPLayers, 1), 1
	for s := 1; s < t.Stages() && count <= limit; s++ {
		count = count * (items + s) / s
	}
	return count
}

// everyLayout offers r each way of placing the stages from s on.
func (t *trial) everyLayout(r *ranking, c estimate.Cuts, s int) {
	if s == len(c)-1 {
		t.enter(r, c)
		return
	}
	for c[s] = max(c[s-1], 1); c[s] < len(t.Units); c[s]++ {
		if t.canCut(c[s]) {
			t.everyLayout(r, c, s+1)
		}
	}
}

// improve moves one layer at a time, from a stage that is slow or short of memory
// to one that is not, until no move helps or it has tried as many layouts as budget.
func (t *trial) improve(r *ranking, budget int) {
	for improved := len(r.best) > 0; improved; {
		improved = false
		from := r.best[0]
		heavy := t.ByBurden(from)
		pairs, most := pairsInwards(len(heavy)), budget
		if from.Excess > 0 { // only a move off the fullest rank helps, and a fit is worth more tries
			slices.SortStableFunc(pairs, func(a, b [2]int) int { return a[0] - b[0] })
			most *= 3
		}
		for _, pair := range pairs {
			if r.tried >= most {
				return
			}
			if c := t.move(from.Cuts, heavy[pair[0]], heavy[pair[1]]); c != nil && t.enter(r, c) {
				improved = true
				break
			}
		}
	}
}

// pairsInwards lists the ordered pairs of n places, those nearest to (first, last) first.
func pairsInwards(n int) [][2]int {
	const farthest = 64
	var pairs [][2]int
	for distance := range min(2*n-1, farthest) {
		for i := max(0, distance-n+1); i <= min(distance, n-1); i++ {
			if j := n - 1 - (distance - i); i != j {
				pairs = append(pairs, [2]int{i, j})
			}
		}
	}
	return pairs
}

// move returns c with one unit fewer in stage from and one more in stage to, or nil if that is no layout.
func (t *trial) move(c estimate.Cuts, from, to int) estimate.Cuts {
	step, first, last := -1, from+1, to
	if to < from {
		step, first, last = 1, to+1, from
	}
	c = slices.Clone(c)
	for s := first; s <= last; s++ {
		for c[s] += step; !t.canCut(c[s]); c[s] += step {
			if c[s] < 1 || c[s] >= len(t.Units) {
				return nil
			}
		}
	}
	if !slices.IsSorted(c) {
		return nil
	}
	return c
}
