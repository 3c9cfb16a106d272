package traces

import (
	"slices"
	"time"
)

// classify gives every bubble its class, by where it stands in the rank's
// schedule and by what the chain of causes behind it holds.
func classify(c *causes, ledgers []ledger) []Wait {
	var all []Wait
	b := newBlamer(c, ledgers)
	last := c.last()
	zones, starts := c.t.zones()
	finished, slowest := c.finished(starts), map[drain]ending{}
	for rank := range ledgers {
		for _, w := range ledgers[rank].bubbles {
			w.Next, w.For = c.awaited(w, last)
			gap := c.gapAround(w)
			v := b.blame(rank, w.For, gap)
			w.Class, w.Origin = v.class, v.origin
			// A bubble while the pipeline fills or drains would be there with equal stages
			// and free links too, unless one slow step accounts for half of it.
			p := c.positionOf(w, zones[rank])
			if p.zone >= edge || p.zone == ramp && 2*v.worst < gap {
				w.Class = p.class
			}
			w.Heavy = v.heavy && w.Class == Imbalance && p.zone != betweenSteps
			if c.awaitsReplica(w) {
				w.Class, p.zone = Straggler, steady
			}
			n := len(all)
			if p.zone == betweenSteps {
				all = c.appendBetweenSteps(all, w, starts, finished)
			} else {
				all = append(all, w)
			}
			if p.zone >= edge && all[n].Class == CoolDown {
				if late := c.slowerReplica(all[n], slowest); late != None {
					all[n].Class, all[n].Origin = Straggler, late
				}
			}
		}
	}
	return all
}

// appendBetweenSteps counts a bubble as cool-down until the next step starts on the first stage,
// but as unexplained from when every rank has finished: the trace does not show what runs then.
func (c *causes) appendBetweenSteps(all []Wait, w Wait, starts, finished []time.Duration) []Wait {
	next := &c.t.Ranks[w.Rank].Actions[c.t.Ranks[w.Rank].actionAfter(w.Start)]
	n, _ := slices.BinarySearch(starts, next.Start+1)
	if n == 0 || starts[n-1] <= w.Start {
		return append(all, w)
	}
	first, _ := slices.BinarySearch(starts, w.Start+1)
	draining, pause := w, w
	draining.Class, draining.End = CoolDown, starts[n-1]
	pause.Class, pause.End, pause.For, pause.Origin = Unexplained, starts[n-1], None, None
	if finished[first] < starts[first] {
		draining.End = finished[first]
	}
	for _, part := range [...]Wait{draining, pause, w} {
		part.Start, part.End = w.Start, min(part.End, w.End)
		if part.Start < part.End {
			all, w.Start = append(all, part), part.End
		}
	}
	return all
}

// finished returns, for each of some moments in order, the last end of all the work that began before it.
func (c *causes) finished(moments []time.Duration) []time.Duration {
	ends := make([]time.Duration, len(moments)+1)
	for _, r := range c.t.Ranks {
		for _, l := range r.Lanes {
			for i := 0; i < len(l.Spans) && l.Kind != Receive && len(moments) > 0; i++ {
				n, _ := slices.BinarySearch(moments, l.Spans[i].Start+1)
				ends[n] = max(ends[n], l.Spans[i].End)
			}
		}
	}
	for i := range moments {
		ends[i+1] = max(ends[i+1], ends[i])
	}
	return ends
}

// awaited returns the op that a bubble holds up, and the span that it waits for.
func (c *causes) awaited(w Wait, last Ref) (next, awaited Ref) {
	next = c.nextIssued(w.Rank, w.End)
	if next == None {
		return None, last
	}
	// A receive or a wait for the host may lie between the bubble and the op.
	awaited = c.of(next)
	for n := 0; n < c.spans && awaited != None && int(awaited.Rank) == w.Rank && c.t.Span(awaited).Start >= w.End; n++ {
		awaited = c.of(awaited)
	}
	if awaited != None && int(awaited.Rank) == w.Rank && c.t.Span(next).Cause == None {
		if held, input := c.behindSend(next); input != None {
			return held, input
		}
		return next, None // what merely ran before the bubble does not explain it
	}
	return next, awaited
}

// behindSend returns the op that follows a pipeline send on its rank, and the input that it had to wait for, if any.
// Megatron sends and receives in one call, so the send waits for the stage that makes that input.
func (c *causes) behindSend(send Ref) (held, input Ref) {
	span := c.t.Span(send)
	if c.t.Ops[span.Op].Traffic == PP {
		for i, l := range c.t.Ranks[send.Rank].Lanes {
			if j := l.Search(span.Start); l.Kind == Compute && j < len(l.Spans) {
				held = Ref{send.Rank, uint16(i), int32(j)}
				input = c.lateInput(held)
				if input != None && c.t.Span(input).End <= span.End {
					return held, input
				}
			}
		}
	}
	return None, None
}

// gapAround returns the length of the pause in compute that a bubble is a part of.
func (c *causes) gapAround(w Wait) time.Duration {
	before := c.lastEnded(w.Rank, w.Start, func(k LaneKind) bool { return k == Compute })
	if before == None || w.Next == None {
		return w.End - w.Start
	}
	return c.t.Span(w.Next).Start - c.t.Span(before).End
}

// zone is where a wait stands in a rank's schedule.
type zone uint8

const (
	steady       zone = iota
	ramp              // while the pipeline fills or drains
	edge              // for a stage's first input, or after the rank's last action
	betweenSteps      // of a measured trace
)

// position is the zone of the wait before an action, and its class if that zone decides.
type position struct {
	zone  zone
	class WaitClass
}

func (c *causes) positionOf(w Wait, zones []position) position {
	r := &c.t.Ranks[w.Rank]
	i := r.actionAfter(w.Start)
	switch {
	case c.lastEnded(w.Rank, w.Start, func(k LaneKind) bool { return k == Compute }) == None:
		return position{edge, WarmUp}
	case !r.computesAfter(w.End), i == len(zones) && i > 0:
		return position{edge, CoolDown}
	case len(zones) == 0:
		return position{}
	case r.Actions[i].Start < w.Start && r.Actions[i].Phase != Update && !c.awaitsInput(w):
		return position{} // at a collective inside the action
	}
	return zones[i]
}

// awaitsInput reports whether a bubble ends with an input from another stage.
func (c *causes) awaitsInput(w Wait) bool {
	return w.For != None && w.Next != None && c.t.Ops[c.t.Span(w.For).Op].Stage != c.t.Ops[c.t.Span(w.Next).Op].Stage
}

func (r *Rank) computesAfter(at time.Duration) bool {
	for _, l := range r.Lanes {
		if n := len(l.Spans); l.Kind == Compute && n > 0 && l.Spans[n-1].End >= at {
			return true
		}
	}
	return false
}

// zones returns the position of each action of each rank, and the moments at which a new step
// starts on the first stage. A measured trace may hold many: a forward that comes again begins one.
func (t *Timeline) zones() (zones [][]position, starts []time.Duration) {
	seen := map[Work]bool{}
	for _, r := range t.Ranks {
		list, first := make([]position, len(r.Actions)), 0
		endStep := func(end int) {
			markStep(r.Actions[first:end], list[first:end])
			if first > 0 {
				list[first] = position{betweenSteps, WarmUp}
				if r.Actions[first].Stage == 0 {
					starts = append(starts, r.Actions[first].Start)
				}
			}
			clear(seen)
			first = end
		}
		for i, a := range r.Actions {
			if a.Phase == Forward && a.Microbatch >= 0 {
				if seen[a.Work] {
					endStep(i)
				}
				seen[a.Work] = true
			}
		}
		endStep(len(r.Actions))
		zones = append(zones, list)
	}
	slices.Sort(starts)
	return zones, starts
}

// markStep places the actions of one step. The pipeline fills until each of the rank's
// stages has had a backward, and drains once one of them has had its last forward.
func markStep(actions []Action, zones []position) {
	lastForward := map[int32]int{}
	started := map[Work]bool{}
	filled, done := 0, 0
	for i, a := range actions {
		for _, w := range [...]Work{a.flow(), a.With.flow()} {
			if w.Phase == Forward {
				lastForward[w.Stage] = i
			}
			w.Microbatch = 0
			if w.Phase != Other && !started[w] {
				started[w], filled, zones[i] = true, i, position{edge, WarmUp}
			}
		}
		if a.Phase != Update && a.Phase != Other {
			done = i
		}
	}
	draining := len(actions)
	for _, i := range lastForward {
		draining = min(draining, i)
	}
	for i, a := range actions {
		switch {
		case zones[i].zone == edge, len(started) == 0:
		case i > done:
			zones[i] = position{edge, CoolDown}
		case i > draining && (a.Phase != Forward || i > filled):
			zones[i] = position{ramp, CoolDown}
		case i < filled:
			zones[i] = position{ramp, WarmUp}
		}
	}
}
