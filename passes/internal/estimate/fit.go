package estimate

import (
	"cmp"
	"math"
	"slices"
	"sort"
	"time"

	"github.com/pipec-dev/pipec/passes/internal/profile"
)

// group is neighbouring units of one class in one stage that have the same option.
type group struct {
	stage int // an index into the rank's stages
	first int // the unit at which its run of that class begins
	class int
	count int
	price *profile.Price
}

// load is what a rank holds, and the options chosen for it.
type load struct {
	order   *rankOrder
	head    int     // the last of the model's units
	groups  []group // by stage, then in forward order
	weights profile.Weights
	memory  []stageMemory // scratch for peak
	peak    int64
	fullest []int32 // the micro-batches alive at the peak
	host    int64
}

type stageMemory struct {
	kept, keptForDw, host int64
	rise                  [2]int64 // above what was alive when its forward began, and its backward
	unitRise              [2]int64 // the same, of its largest unit but the head
	unitKept              int64
	units                 int
}

// weigh sets l's peaks from its groups.
func (l *load) weigh(woven, splits bool) int64 {
	clear(l.memory)
	for _, g := range l.groups {
		if g.count == 0 {
			continue
		}
		m, p, n := &l.memory[g.stage], g.price, int64(g.count)
		// Backward reaches earlier units once later ones have freed what they kept.
		freed := p.Kept
		if splits {
			freed -= p.KeptForDw
		}
		m.rise[0] = max(m.rise[0], m.kept+(n-1)*p.Kept+p.Rise[0])
		m.rise[1] = max(m.rise[1]-n*freed, p.Rise[1], p.Rise[1]-(n-1)*freed)
		m.kept, m.keptForDw, m.host = m.kept+n*p.Kept, m.keptForDw+n*p.KeptForDw, m.host+n*p.HostBytes
		m.units += g.count
		if g.first != l.head {
			m.unitRise, m.unitKept = [2]int64{max(m.unitRise[0], p.Rise[0]), max(m.unitRise[1], p.Rise[1])}, max(m.unitKept, p.Kept)
		}
	}
	l.peak, l.host = 2*l.weights.Largest+l.weights.Wide, 0
	for _, at := range l.order.moments {
		var held, host int64
		for i := range l.memory {
			m, alive := &l.memory[i], int64(at.alive[i])
			held += alive*m.kept + int64(at.alive[len(l.memory)+i])*m.keptForDw
			host += alive * m.host
		}
		if at.forward >= 0 {
			host += l.memory[at.forward].host
		}
		held += l.rise(at, woven)
		if held > l.peak {
			l.peak, l.fullest = held, at.alive
		}
		l.host = max(l.host, host)
	}
	l.peak += l.weights.Resident
	l.host += l.weights.Host
	return l.peak
}

func (l *load) rise(at moment, woven bool) int64 {
	switch {
	case at.backward < 0:
		return l.memory[at.forward].rise[0]
	case at.forward < 0:
		return l.memory[at.backward].rise[1]
	}
	f, b := &l.memory[at.forward], &l.memory[at.backward]
	if !woven {
		return max(f.rise[0], f.kept+b.rise[1])
	}
	if f.units <= 2 {
		return f.rise[0] + b.rise[1]
	}
	// The halves keep pace to about a unit, so one frees about as the other fills. A head begins a backward, and ends a forward.
	start := min(f.rise[0], f.unitRise[0]+f.unitKept) + b.rise[1]
	return max(start, min(f.rise[0], f.rise[0]-b.kept+b.unitKept)+min(b.rise[1], b.unitRise[1]))
}

// fit chooses the cheapest options under which l is within limit, or else those that need the least memory.
func (t *Trial) fit(l *load, limit int64) {
	if t.weigh(l) <= limit || !t.FreeOptions() {
		return
	}
	given := slices.Clone(l.groups)
	for _, swaps := range [...]bool{true, false} {
		if !swaps {
			l.groups = given
			t.weigh(l)
		}
		t.climb(l, limit, swaps)
		if t.Thorough {
			t.refine(l, limit, swaps)
		}
		if OverHost(t.Job, l.host) == 0 {
			return
		}
	}
}

// refine looks beyond the ladders: for a fit if l has none, and then for a cheaper one. It leaves l weighed.
func (t *Trial) refine(l *load, limit int64, swaps bool) {
	for l.peak > limit && t.shrink(l, swaps) {
	}
	if l.peak <= limit {
		for budget := exchanges; budget > 0 && t.cheapen(l, limit, swaps, &budget); {
		}
	}
	t.weigh(l)
}

func (t *Trial) weigh(l *load) int64 { return l.weigh(t.Mode.Overlap.FB, t.Mode.Splits) }

// climb moves groups up their ladders, always where a byte costs least, until l fits. It must have been weighed.
func (t *Trial) climb(l *load, limit int64, swaps bool) {
	steps := make([]int, len(l.groups))
	least, leastPeak := slices.Clone(l.groups), l.peak
	for floor := l.peak; ; {
		best := t.cheapestStep(l, steps, swaps)
		if best < 0 {
			break
		}
		from := l.groups[best]
		to := t.ladderOf(from.class, swaps)[steps[best]].Price()
		floor += int64(from.count) * l.leastGrowth(from, to)
		l.groups[best].price = to
		steps[best]++
		if floor > limit && !t.Thorough { // the moment that was fullest is still too full
			continue
		}
		floor = t.weigh(l)
		if l.peak <= limit { // only as many of the group as must
			l.groups = slices.Insert(l.groups, best+1, from)
			move := func(n int) bool {
				l.groups[best].count, l.groups[best+1].count = n, from.count-n
				return t.weigh(l) <= limit
			}
			move(1 + sort.Search(from.count-1, func(n int) bool { return move(n + 1) }))
			l.groups = tidy(l.groups)
			return
		}
		if l.peak < leastPeak {
			least, leastPeak = append(least[:0], l.groups...), l.peak
		}
	}
	if t.weigh(l) >= leastPeak {
		l.groups = least
		t.weigh(l)
	}
}

// cheapestStep returns the group whose next step frees a byte at the least cost, or -1 if all are at the top.
func (t *Trial) cheapestStep(l *load, steps []int, swaps bool) int {
	best, bestRate := -1, math.Inf(1)
	for i, g := range l.groups {
		ladder := t.ladderOf(g.class, swaps)
		if steps[i] == len(ladder) {
			continue
		}
		if r := ladder[steps[i]].Rate / float64(l.order.most[g.stage]); r < bestRate {
			best, bestRate = i, r
		}
	}
	return best
}

// shrink makes the change of one unit's option that lowers the peak most. The option that keeps
// least need not be best for every unit: what backward rebuilds at once counts too.
func (t *Trial) shrink(l *load, swaps bool) bool {
	before, best, peak := l.groups, l.groups, l.peak
	least := peak
	for i, g := range before {
		for _, to := range t.menuOf(g.class, swaps) {
			l.groups = tidy(change{group: i, to: to}.apply(slices.Clone(before)))
			if t.weigh(l) < least {
				best, least = l.groups, l.peak
			}
		}
	}
	l.groups = best
	return t.weigh(l) < peak
}

// exchanges is how many sets of changes are weighed for a rank, once its options are on their hulls.
const exchanges = 300

// change gives one unit of a group another option.
type change struct {
	group int
	to    *profile.Price
	gain  time.Duration
	grows int64 // the peak, at least
}

// cheapen makes the best change, of one unit's option or of two units', that saves time and still fits.
func (t *Trial) cheapen(l *load, limit int64, swaps bool, budget *int) bool {
	room := limit - t.weigh(l)
	changes := []change{{group: -1}}
	for i, g := range l.groups {
		for _, to := range t.menuOf(g.class, swaps) {
			if to != g.price {
				changes = append(changes, change{i, to, g.price.Cost - to.Cost, l.leastGrowth(g, to)})
			}
		}
	}
	slices.SortStableFunc(changes, func(a, b change) int { return cmp.Compare(b.gain, a.gain) })
	before, best, bestGain := l.groups, []group(nil), time.Duration(0)
	var scratch []group
	for i, a := range changes {
		for _, b := range changes[i:] {
			if a.gain+b.gain <= bestGain || *budget == 0 {
				break
			}
			if a.grows+b.grows > room || a.group >= 0 && a.group == b.group && before[a.group].count < 2 {
				continue
			}
			*budget--
			scratch = b.apply(a.apply(append(scratch[:0], before...)))
			l.groups = tidy(scratch)
			if t.weigh(l) <= limit {
				best, bestGain = slices.Clone(l.groups), a.gain+b.gain
			}
		}
	}
	l.groups = before
	if best != nil {
		l.groups = best
	}
	return best != nil
}

// leastGrowth is what giving a unit of g another option adds at the moment that is now fullest.
func (l *load) leastGrowth(g group, to *profile.Price) int64 {
	if l.fullest == nil {
		return 0
	}
	from, alive, waiting := g.price, int64(l.fullest[g.stage]), int64(l.fullest[len(l.memory)+g.stage])
	kept := to.Kept - from.Kept
	return alive*kept + waiting*(to.KeptForDw-from.KeptForDw) + min(0, kept, to.Rise[0]-from.Rise[0], to.Rise[1]-from.Rise[1])
}

func (c change) apply(groups []group) []group {
	if c.group < 0 {
		return groups
	}
	g := groups[c.group]
	groups[c.group].count--
	g.count, g.price = 1, c.to
	return append(groups, g)
}

// tidy merges equal groups and puts them in order. Within a run the units that keep
// least come first: backward rebuilds theirs last, when the stage holds least.
func tidy(groups []group) []group {
	slices.SortFunc(groups, func(a, b group) int {
		return cmp.Or(a.stage-b.stage, a.first-b.first, cmp.Compare(a.price.Kept, b.price.Kept))
	})
	merged := groups[:0]
	for _, g := range groups {
		if n := len(merged) - 1; n >= 0 && merged[n].stage == g.stage && merged[n].first == g.first && merged[n].price == g.price {
			merged[n].count += g.count
		} else if g.count > 0 {
			merged = append(merged, g)
		}
	}
	return merged
}
