package traces

import (
	"cmp"
	"slices"
	"sort"
	"sync"
	"time"
)

// causes says what released each span, and infers it where the timeline does not say.
type causes struct {
	t *Timeline
	// outputs lists, for each forward and backward, when and where it ended, in order of time. Each pipeline has its own.
	outputs func() []map[Work][]ending
	copyOf  []int // the pipeline of each rank
	copies  int
	spans   int // in all: a longer chain of causes is a loop
}

type ending struct {
	at   time.Duration
	rank int
}

func newCauses(t *Timeline) *causes {
	c := &causes{t: t}
	for _, r := range t.Ranks {
		for _, l := range r.Lanes {
			c.spans += len(l.Spans)
		}
	}
	c.copyOf, c.copies = t.pipelines()
	c.outputs = sync.OnceValue(func() []map[Work][]ending {
		all := make([]map[Work][]ending, c.copies)
		for n := range all {
			all[n] = map[Work][]ending{}
		}
		for rank, r := range t.Ranks {
			outputs := all[c.copyOf[rank]]
			for _, a := range r.Actions {
				for _, w := range [...]Work{a.Work, a.With} {
					w = w.flow()
					if w.Phase != Other {
						outputs[w] = append(outputs[w], ending{a.End, rank})
					}
				}
			}
		}
		for _, outputs := range all {
			for _, list := range outputs {
				slices.SortStableFunc(list, func(a, b ending) int { return cmp.Compare(a.at, b.at) })
			}
		}
		return all
	})
	return c
}

// flow returns w as the pipeline sees it: a Forward, a Backward, or nothing that another stage needs.
func (w Work) flow() Work {
	switch {
	case w.Stage < 0:
		return Work{}
	case w.Phase.sendsGradient():
		w.Phase = Backward
	case w.Phase != Forward:
		return Work{}
	}
	return w
}

// of returns the span that released ref. Where none is recorded it takes the stage's input,
// if that came after the rank had run out of work, and otherwise whatever ended last on the rank.
func (c *causes) of(ref Ref) Ref {
	span := c.t.Span(ref)
	if span.Cause != None {
		return span.Cause
	}
	if input := c.lateInput(ref); input != None {
		return input
	}
	return c.lastEnded(int(ref.Rank), span.Start, func(LaneKind) bool { return true })
}

// lateInput returns the last span of the action that feeds the one ref begins, if ref had to wait for it.
func (c *causes) lateInput(ref Ref) Ref {
	r := &c.t.Ranks[ref.Rank]
	lane := &r.Lanes[ref.Lane]
	start, free := lane.Spans[ref.Index].Start, time.Duration(-1)
	if ref.Index > 0 {
		free = lane.Spans[ref.Index-1].End
	}
	if lane.Kind != Compute || free == start {
		return None
	}
	i := r.ActionAt(start)
	if i < 0 || free > r.Actions[i].Start {
		return None
	}
	from := -1
	for _, w := range [...]Work{r.Actions[i].flow(), r.Actions[i].With.flow()} {
		w.Stage++
		if w.Phase == Forward {
			w.Stage -= 2
		}
		list := c.outputs()[c.copyOf[ref.Rank]][w]
		if n := sort.Search(len(list), func(k int) bool { return list[k].at > start }); n > 0 && list[n-1].at > free {
			from, free = list[n-1].rank, list[n-1].at
		}
	}
	if from < 0 {
		return None
	}
	return c.lastEnded(from, free, func(k LaneKind) bool { return k == Compute })
}

// lastEnded returns the span on a rank that began before at and was the last to end by then.
func (c *causes) lastEnded(rank int, at time.Duration, on func(LaneKind) bool) Ref {
	last, end := None, time.Duration(-1)
	for i := range c.t.Ranks[rank].Lanes {
		l := &c.t.Ranks[rank].Lanes[i]
		if !on(l.Kind) {
			continue
		}
		j := l.Search(at) - 1
		for j >= 0 && l.Spans[j].Start >= at {
			j--
		}
		if j >= 0 && l.Spans[j].End > end {
			last, end = Ref{uint16(rank), uint16(i), int32(j)}, l.Spans[j].End
		}
	}
	return last
}

// nextIssued returns the first op that a rank starts from a moment on. Of
// several that start together it takes one that another rank released.
func (c *causes) nextIssued(rank int, at time.Duration) Ref {
	next, start := None, time.Duration(0)
	for i := range c.t.Ranks[rank].Lanes {
		l := &c.t.Ranks[rank].Lanes[i]
		if l.Kind == Receive || l.Kind == Host {
			continue
		}
		j := l.Search(at - 1)
		for j < len(l.Spans) && l.Spans[j].Start < at {
			j++
		}
		if j == len(l.Spans) {
			continue
		}
		s := &l.Spans[j]
		if next == None || s.Start < start || s.Start == start && s.Cause != None && int(s.Cause.Rank) != rank {
			next, start = Ref{uint16(rank), uint16(i), int32(j)}, s.Start
		}
	}
	return next
}

// last returns the span that ends the step: the last one of the rank that takes longest.
func (c *causes) last() Ref {
	last, longest := None, time.Duration(-1)
	for rank, r := range c.t.Ranks {
		for i, l := range r.Lanes {
			if n := len(l.Spans); n > 0 && l.Kind != Receive && l.Spans[n-1].End-r.Begin > longest {
				last, longest = Ref{uint16(rank), uint16(i), int32(n - 1)}, l.Spans[n-1].End-r.Begin
			}
		}
	}
	return last
}
