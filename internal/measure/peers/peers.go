// Package peers matches the ends of each transfer across the ranks of a measured trace, and so tells
// the time in which data moved from the time in which one end waited for another.
//
// A profiler times a call from its launch, and seldom records its peers. But the calls of one transfer end
// together, however far apart they start. That finds the partners (match.go) and the error of their clocks (clocks.go).
package peers

import (
	"cmp"
	"slices"
	"sort"
	"time"

	"github.com/pipec-dev/pipec/traces"
)

// Together is how far apart the calls of one transfer may end. On public traces they do so within 27 µs
// with NCCL, and within 53 µs with HCCL.
const Together = 100 * time.Microsecond

// call is one rank's part in a transfer.
type call struct {
	start, end time.Duration
	ref        traces.Ref
}

func (c call) length() time.Duration { return c.end - c.start }

// endsWith reports whether two calls may be of one transfer. A long ring ends on one rank after another.
func (c call) endsWith(d call) bool {
	return (c.end - d.end).Abs() <= Together+min(c.length(), d.length())/8
}

// calls are in order of their end.
type calls []call

// after returns the index of the first call that ends from a moment on.
func (list calls) after(at time.Duration) int {
	return sort.Search(len(list), func(i int) bool { return list[i].end >= at })
}

// nearest returns the call that ends nearest to a moment.
func (list calls) nearest(at time.Duration) call {
	i := list.after(at)
	if i == len(list) || i > 0 && at-list[i-1].end < list[i].end-at {
		i--
	}
	return list[i]
}

func (list calls) sort() {
	slices.SortStableFunc(list, func(a, b call) int { return cmp.Compare(a.end, b.end) })
}

// family is what the calls of one transfer have in common. Sends and receives have no name in it.
type family struct {
	name, group string
	pipeline    bool // the calls are known to be the pipeline's
}

// channel is the calls of one family on one stream, which as a rule are those of one communicator.
type channel struct {
	family
	rank  int
	kind  string
	calls calls
}

// channelsOf lists the calls whose peers the trace does not name. Markers and tables name those of the others.
func channelsOf(t *traces.Timeline) (all []*channel) {
	for rank, r := range t.Ranks {
		for lane, l := range r.Lanes {
			if l.Kind != traces.Transfer && l.Kind != traces.Receive {
				continue
			}
			type key struct {
				family
				kind string
			}
			byKey := map[key]*channel{}
			for i, s := range l.Spans {
				op := &t.Ops[s.Op]
				if op.Phase == traces.Update || op.Traffic == traces.PP && op.Stage >= 0 {
					continue
				}
				k := key{family{op.Name, op.Shape, op.Traffic == traces.PP}, op.Kind}
				if op.Kind == "send" || op.Kind == "receive" || op.Kind == "send_recv" {
					k.name = ""
				}
				c := byKey[k]
				if c == nil {
					c = &channel{family: k.family, rank: rank, kind: k.kind}
					byKey[k], all = c, append(all, c)
				}
				c.calls = append(c.calls, call{s.Start, s.End, traces.Ref{Rank: uint16(rank), Lane: uint16(lane), Index: int32(i)}})
			}
		}
	}
	return all
}

// Wait is the start of a call, in which its last peer had not yet come.
type Wait struct {
	From, Until time.Duration
	For         traces.Ref // that peer's call, or None if the timeline's own rules find the cause
}

// Waits holds an entry for each call of which a peer is known. One that came last waits until its own start.
type Waits map[traces.Ref]Wait

// note records that a call met another.
func (w Waits) note(c, peer call) {
	if known, ok := w[c.ref]; !ok || peer.start > known.Until {
		w[c.ref] = Wait{c.start, min(max(peer.start, c.start), c.end), peer.ref}
	}
}

// Trim starts each call when its last peer came, so that the time before is a bubble, and gives that its cause.
func (w Waits) Trim(t *traces.Timeline) {
	causes := make(map[traces.Ref]traces.Ref, len(w))
	for ref, wait := range w {
		if wait.For != traces.None && wait.Until > t.Span(ref).Start {
			causes[ref] = lastBefore(t, int(wait.For.Rank), min(t.Span(wait.For).Start, wait.Until))
		}
	}
	for ref, wait := range w {
		s := t.Span(ref)
		s.Start = min(max(s.Start, wait.Until), s.End)
	}
	for ref, cause := range causes {
		t.Span(ref).Cause = cause
	}
}

// lastBefore returns the span of a rank that was the last to end by a moment, or None.
func lastBefore(t *traces.Timeline, rank int, at time.Duration) traces.Ref {
	last, end := traces.None, time.Duration(-1)
	for lane := range t.Ranks[rank].Lanes {
		l := &t.Ranks[rank].Lanes[lane]
		if i := l.Search(at) - 1; i >= 0 && l.Spans[i].End > end && l.Spans[i].Start < at {
			last, end = traces.Ref{Rank: uint16(rank), Lane: uint16(lane), Index: int32(i)}, l.Spans[i].End
		}
	}
	return last
}

// Unmatched returns the share of the time of all calls that is in those with no known peer.
func (w Waits) Unmatched(t *traces.Timeline) float64 {
	var all, matched time.Duration
	for _, r := range t.Ranks {
		for _, l := range r.Lanes {
			for _, s := range l.Spans {
				if (l.Kind == traces.Transfer || l.Kind == traces.Receive) && t.Ops[s.Op].Kind != "post" {
					all += s.End - s.Start
				}
			}
		}
	}
	for ref := range w {
		matched += t.Span(ref).End - t.Span(ref).Start
	}
	return float64(all-matched) / float64(max(all, 1))
}
