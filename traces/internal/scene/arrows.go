package scene

import (
	"cmp"
	"slices"
	"sort"
	"time"

	"github.com/pipec-dev/pipec/traces"
)

// Tip is one end of an arrow from a stage's last op to the next stage's first.
type Tip struct {
	At    time.Duration
	Arrow int // the same at both ends, and above 0
	Head  bool
}

// pass is the forward or the backward of one stage on one micro-batch.
type pass struct {
	work        traces.Work
	rank        int
	first, last time.Duration // the starts of the op that takes its input and of the one that gives its output
}

// arrows returns each rank's tips in order of time. An arrow points at the op that uses a
// transfer and not at the receive, which starts with its send and so gives it no direction.
func arrows(t *traces.Timeline, count *int) [][]Tip {
	var all []pass
	producers := map[traces.Work][]pass{}
	for rank := range t.Ranks {
		for _, p := range passes(t, rank) {
			all, producers[p.work] = append(all, p), append(producers[p.work], p)
		}
	}
	for _, list := range producers {
		slices.SortStableFunc(list, func(a, b pass) int { return cmp.Compare(a.last, b.last) })
	}
	tips := make([][]Tip, len(t.Ranks))
	for _, to := range all {
		input := to.work
		input.Stage++
		if input.Phase == traces.Forward {
			input.Stage -= 2
		}
		// A measured trace may hold many steps; the latest run of the input is this step's.
		list := producers[input]
		n := sort.Search(len(list), func(i int) bool { return list[i].last >= to.first })
		if n > 0 && list[n-1].rank != to.rank {
			from := list[n-1]
			*count++
			tips[from.rank] = append(tips[from.rank], Tip{At: from.last, Arrow: *count})
			tips[to.rank] = append(tips[to.rank], Tip{At: to.first, Arrow: *count, Head: true})
		}
	}
	for _, list := range tips {
		slices.SortStableFunc(list, func(a, b Tip) int { return cmp.Compare(a.At, b.At) })
	}
	return tips
}

func passes(t *traces.Timeline, rank int) []pass {
	r := &t.Ranks[rank]
	main := mainLane(r)
	if main < 0 {
		return nil
	}
	var list []pass
	lane := &r.Lanes[main]
	for _, a := range r.Actions {
		spans := lane.Spans[lane.Search(a.Start):lane.Search(a.End)]
		for _, w := range [...]traces.Work{a.Work, a.With} {
			if w.Phase == traces.Dx {
				w.Phase = traces.Backward
			}
			if w.Stage < 0 || w.Phase != traces.Forward && w.Phase != traces.Backward {
				continue
			}
			carries := func(s traces.Span) bool {
				phase := t.Ops[s.Op].Phase
				return s.End > s.Start && s.Start >= a.Start && phase != traces.Dw && phase != traces.Recompute &&
					(a.With.Phase == traces.Other || (phase == traces.Forward) == (w.Phase == traces.Forward))
			}
			first, last := slices.IndexFunc(spans, carries), len(spans)-1
			if first < 0 {
				continue
			}
			for !carries(spans[last]) {
				last--
			}
			list = append(list, pass{w, rank, spans[first].Start, spans[last].Start})
		}
	}
	return list
}

// onAction reports whether a tip is tied to its action, because its op is not drawn inside it.
func (s *Scene) onAction(th *Thread, tip Tip) bool { return len(th.spans) == 0 || !s.ops.has(tip.At) }

// pruneArrows drops each arrow that lacks a slice at one end, or whose head
// is on a slice that starts first: a viewer would draw that one backwards.
func (s *Scene) pruneArrows() {
	tails, heads := map[int]time.Duration{}, map[int]time.Duration{}
	s.eachThread(func(r *traces.Rank, th *Thread) {
		for _, tip := range th.tips {
			start := tip.At
			if s.onAction(th, tip) {
				start = r.Actions[r.ActionAt(tip.At)].Start
			}
			switch {
			case !s.outline.has(start):
			case tip.Head:
				heads[tip.Arrow] = start
			default:
				tails[tip.Arrow] = start
			}
		}
	})
	s.eachThread(func(_ *traces.Rank, th *Thread) {
		th.tips = slices.DeleteFunc(th.tips, func(tip Tip) bool {
			tail, ok := tails[tip.Arrow]
			return !ok || heads[tip.Arrow] <= tail
		})
	})
}

func (s *Scene) eachThread(do func(*traces.Rank, *Thread)) {
	for rank, p := range s.Processes {
		for i := range p.Threads {
			do(&s.Ranks[rank], &p.Threads[i])
		}
	}
}
