package traces

import (
	"slices"
	"sort"
)

// firstForward returns the work that tells a rank's place in its pipeline, or the zero Work.
func (r *Rank) firstForward() Work {
	if k := slices.IndexFunc(r.Actions, func(a Action) bool { return a.Phase == Forward }); k >= 0 {
		return r.Actions[k].Work
	}
	return Work{}
}

// pipelines tells the copies of a pipeline apart: ranks that begin with the same work are in one each, in order.
// If the places do not all have as many ranks, that is not known, and all are in one.
func (t *Timeline) pipelines() (copyOf []int, copies int) {
	copyOf, counts := make([]int, len(t.Ranks)), map[Work]int{}
	for i, r := range t.Ranks {
		first := r.firstForward()
		copyOf[i] = counts[first]
		counts[first]++
		copies = max(copies, counts[first])
	}
	if copies*len(counts) != len(t.Ranks) || counts[Work{}] > 0 || copies == 0 {
		clear(copyOf)
		return copyOf, 1
	}
	return copyOf, copies
}

// awaitsReplica reports whether a bubble ends with a collective to which a rank with the same work came late.
func (c *causes) awaitsReplica(w Wait) bool {
	if w.Next == None || w.For == None || int(w.For.Rank) == w.Rank || c.t.Ranks[w.Rank].Lanes[w.Next.Lane].Kind != Transfer {
		return false
	}
	own, other := c.t.Ranks[w.Rank].firstForward(), c.t.Ranks[w.For.Rank].firstForward()
	if op := &c.t.Ops[c.t.Span(w.Next).Op]; own.Phase == Other { // no pipeline is known
		return own == other && c.t.Measured && op.Traffic != PP && op.Kind != "send_recv" && op.Kind != "send"
	}
	return own == other
}

// drain is the nth time that a pipeline's first stage ends a backward.
type drain struct {
	Work
	n int
}

// slowerReplica returns the last span of the slowest copy of the pipeline, if that runs through most of a bubble
// while the rank's own has drained, and otherwise None. So it finds the waits at a barrier that the trace leaves out.
// slowest remembers when each drain ended in the slowest copy.
func (c *causes) slowerReplica(w Wait, slowest map[drain]ending) Ref {
	r := &c.t.Ranks[w.Rank]
	i := min(r.actionAfter(w.Start), len(r.Actions)) - 1
	for i >= 0 && r.Actions[i].flow().Phase != Backward {
		i--
	}
	if i < 0 || c.copies == 1 {
		return None
	}
	d := drain{Work: Work{Phase: Backward, Microbatch: r.Actions[i].Microbatch}}
	own := c.outputs()[c.copyOf[w.Rank]][d.Work]
	d.n = sort.Search(len(own), func(k int) bool { return own[k].at >= r.Actions[i].End })
	if d.n == len(own) {
		return None
	}
	last, known := slowest[d]
	if !known {
		for _, outputs := range c.outputs() {
			if list := outputs[d.Work]; len(list) == len(own) && list[d.n].at > last.at {
				last = list[d.n]
			}
		}
		slowest[d] = last
	}
	if 2*(min(last.at, w.End)-max(own[d.n].at, w.Start)) <= w.End-w.Start {
		return None
	}
	return c.lastEnded(last.rank, last.at, func(k LaneKind) bool { return k == Compute })
}
