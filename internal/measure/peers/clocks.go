package peers

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/traces/measured"
)

// history is all of one rank's calls, by family.
type history struct {
	families []family
	calls    map[family]calls
}

// ofPipeline keeps the calls that are known to be the pipeline's, if there are any. The collectives of two
// stages have other members, and end together only by chance.
func (h history) ofPipeline() history {
	kept := history{slices.DeleteFunc(slices.Clone(h.families), func(f family) bool { return !f.pipeline }), h.calls}
	if len(kept.families) == 0 {
		return h
	}
	return kept
}

// Bounds holds, for two ranks by their indices, the least time from an output on the first to its use on the second, each by its own clock.
type Bounds map[[2]int]time.Duration

// nearest gives each rank the earlier neighbour with the shortest round trip, which bounds its clock most closely.
func (b Bounds) nearest() map[int]int {
	earlier := map[int]int{}
	roundTrip := func(from, to int) time.Duration { return b[[2]int{from, to}] + b[[2]int{to, from}] }
	for pair := range b {
		other, rank := pair[0], pair[1]
		if _, both := b[[2]int{rank, other}]; !both || other > rank {
			continue
		}
		if known, ok := earlier[rank]; !ok || cmp.Or(cmp.Compare(roundTrip(other, rank), roundTrip(known, rank)), other-known) < 0 {
			earlier[rank] = other
		}
	}
	return earlier
}

// window is the offsets that a clock may have against another.
type window struct{ low, high time.Duration }

func (w window) holds(offset time.Duration) bool { return w.low <= offset && offset <= w.high }

var anyOffset = window{math.MinInt64, math.MaxInt64}

// AlignClocks moves the ranks whose calls end with another's only once a constant is added to their times, and reports
// whether it moved any. A clock that is off by less than calls end apart stays as it was recorded. A pipeline's
// calls come round in a rhythm, so that several offsets would do; its bounds leave one.
func AlignClocks(tr *measured.Trace, pipeline func() Bounds) bool {
	channels := channelsOf(tr.Timeline)
	if len(channels) == 0 {
		return false
	}
	histories := make([]history, len(tr.Ranks))
	for _, c := range channels {
		h := &histories[c.rank]
		if h.calls == nil {
			h.calls = map[family]calls{}
		}
		if h.calls[c.family] == nil {
			h.families = append(h.families, c.family)
		}
		h.calls[c.family] = append(h.calls[c.family], c.calls...)
	}
	for _, h := range histories {
		for _, list := range h.calls {
			list.sort()
		}
	}
	bounds := pipeline()
	earlier := bounds.nearest()
	offsets := make([]time.Duration, len(tr.Ranks))
	for rank, h := range histories {
		if other, ok := earlier[rank]; ok {
			within := window{-bounds[[2]int{other, rank}] - Together, bounds[[2]int{rank, other}] + Together}
			if f := h.ofPipeline().fit(histories[other], -offsets[other], within); f.evidence > 0 {
				offsets[rank] = offsets[other] + f.offset
				continue
			}
		}
		var best fit
		for _, other := range likelyPeers(rank) {
			if f := h.fit(histories[other], -offsets[other], anyOffset); f.beats(best) {
				best, offsets[rank] = f, offsets[other]+f.offset
			}
		}
	}
	least, most := slices.Min(offsets), slices.Max(offsets)
	if least < most {
		shift(tr, offsets)
		tr.Notes = append(tr.Notes, fmt.Sprintf("the ranks' clocks differ by up to %s, and are set so that the calls of one transfer end together", units.Duration(most-least)))
	}
	return least < most
}

// likelyPeers lists the earlier ranks that may share a communicator with a rank. Launchers put them a power of two apart.
func likelyPeers(rank int) (list []int) {
	const near = 16
	for distance := 1; distance <= rank; distance++ {
		list = append(list, rank-distance)
		if distance >= near {
			distance = 2*distance - 1
		}
	}
	return list
}

// fit is an offset for one rank's clock, and the calls that then end with another rank's. Only those of which one waited
// count as evidence: ranks that merely do the same work have the same rhythm too, whenever they do it.
type fit struct {
	offset        time.Duration
	met, evidence int
}

func (f fit) beats(g fit) bool { return f.evidence > 0 && f.met+4*f.evidence > g.met+4*g.evidence }

func waited(c, d call) bool { return (c.length() - d.length()).Abs() > 2*Together }

// fit returns the offset that makes most calls end with another rank's. That of clocks that agree, or the one
// that leaves this clock as it was recorded, is kept unless another is clearly better.
func (h history) fit(other history, unmoved time.Duration, within window) fit {
	choose := func(offsets ...time.Duration) (best fit) {
		for _, offset := range offsets {
			if f := h.try(other, offset); within.holds(offset) && f.beats(best) {
				best = f
			}
		}
		return best
	}
	const leastEvidence = 3
	kept, best := choose(0, unmoved), choose(h.candidates(other, within)...)
	if 4*kept.met >= 3*best.met && 4*kept.evidence >= 3*best.evidence ||
		within == anyOffset && (best.evidence < leastEvidence || !h.explains(other, best.offset)) {
		return kept
	}
	return best
}

func (h history) try(other history, offset time.Duration) fit {
	f := fit{offset: offset}
	for _, family := range h.families {
		met, evidence := h.calls[family].meetings(other.calls[family], offset)
		f.met, f.evidence = f.met+met, f.evidence+evidence
	}
	return f
}

// explains reports whether an offset pairs too many of some family's calls to be chance.
func (h history) explains(other history, offset time.Duration) bool {
	return slices.ContainsFunc(h.families, func(f family) bool {
		met, evidence := h.calls[f].meetings(other.calls[f], offset)
		return evidence > 0 && 3*met >= min(len(h.calls[f]), len(other.calls[f]))
	})
}

// meetings counts the calls that end with one of theirs at an offset, and those of them in which one waited.
func (list calls) meetings(theirs calls, offset time.Duration) (met, evidence int) {
	for _, c := range list {
		for len(theirs) > 0 && theirs[0].end < c.end+offset-Together {
			theirs = theirs[1:]
		}
		if len(theirs) > 0 && theirs[0].end <= c.end+offset+Together {
			met++
			if waited(c, theirs[0]) {
				evidence++
			}
			theirs = theirs[1:]
		}
	}
	return met, evidence
}

// candidates returns the commonest gaps between the ends of calls that stand at about the same place in both histories.
func (h history) candidates(other history, within window) (offsets []time.Duration) {
	const sample, reach, most = 64, 12, 8
	var gaps []time.Duration
	for _, f := range h.families {
		own, theirs := h.calls[f], other.calls[f]
		for k, n := 0, min(len(own), sample); k < n && len(theirs) > 0; k++ {
			i := k * len(own) / n
			byOrder, byTime := i*len(theirs)/len(own), theirs.after(own[i].end)
			add := func(from, to int) {
				for j := max(from, 0); j < min(to, len(theirs)); j++ {
					if waited(own[i], theirs[j]) && within.holds(theirs[j].end-own[i].end) {
						gaps = append(gaps, theirs[j].end-own[i].end)
					}
				}
			}
			low, high := min(byOrder, byTime), max(byOrder, byTime)
			add(low-reach, low+reach)
			add(max(low+reach, high-reach), high+reach)
		}
	}
	slices.Sort(gaps)
	var clusters [][]time.Duration
	for len(gaps) > 0 {
		n, _ := slices.BinarySearch(gaps, gaps[0]+2*Together)
		clusters, gaps = append(clusters, gaps[:n]), gaps[n:]
	}
	slices.SortStableFunc(clusters, func(a, b []time.Duration) int { return cmp.Compare(len(b), len(a)) })
	for _, c := range clusters[:min(most, len(clusters))] {
		offsets = append(offsets, c[len(c)/2])
	}
	return offsets
}

// shift adds an offset to each rank's times, and starts the timeline at 0 again.
func shift(tr *measured.Trace, offsets []time.Duration) {
	first := time.Duration(1 << 62)
	for i, r := range tr.Ranks {
		for _, l := range r.Lanes {
			first = min(first, l.Spans[0].Start+offsets[i])
		}
		if len(r.Actions) > 0 {
			first = min(first, r.Actions[0].Start+offsets[i])
		}
	}
	tr.Step = 0
	for i, r := range tr.Ranks {
		move := func(start, end *time.Duration) {
			*start, *end = *start+offsets[i]-first, *end+offsets[i]-first
			tr.Step = max(tr.Step, *end)
		}
		for _, l := range r.Lanes {
			for k := range l.Spans {
				move(&l.Spans[k].Start, &l.Spans[k].End)
			}
		}
		for k := range r.Actions {
			move(&r.Actions[k].Start, &r.Actions[k].End)
		}
		for k := range tr.Steps[i] {
			move(&tr.Steps[i][k].Start, &tr.Steps[i][k].End)
		}
	}
}
