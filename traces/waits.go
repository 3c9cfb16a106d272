package traces

import (
	"slices"
	"sort"
	"time"
)

// Wait is a stretch in which a rank does not compute.
type Wait struct {
	Rank       int // index into Timeline.Ranks
	Start, End time.Duration
	Class      WaitClass
	// Critical says that the critical path runs through the wait: through
	// the op that a bubble holds up, or through the transfer or host wait itself.
	Critical bool
	// Heavy says that an Imbalance is between micro-batches, and not stages: Origin's has more work than others.
	Heavy bool
	// Next is the op that is held up, or None at the end of the step.
	Next Ref
	// For is what the rank waits for: another rank's op or send, its own transfer, or the host.
	For Ref
	// Origin is the span to blame, on the chain of causes that leads to For:
	// the end of the slow stage's action, or the late transfer. Both are None if unknown.
	Origin Ref
}

// WaitClass says why a rank does not compute.
type WaitClass uint8

// The classes of wait. All before ExposedComm are bubbles.
const (
	WarmUp       WaitClass = iota // the pipeline is filling
	CoolDown                      // the pipeline is draining
	Imbalance                     // another stage has more work
	LateTransfer                  // a transfer elsewhere holds up the work that is needed
	Straggler                     // another device is slower than its like
	Unexplained                   // a measured trace does not show the cause
	ExposedComm                   // a transfer or swap of the rank's own is moving data
	HostWait                      // the host has not launched the next op
	WaitClasses                   // how many there are
)

func (c WaitClass) String() string {
	return [...]string{
		"warm-up", "cool-down", "stage imbalance", "late transfer", "straggler", "unexplained",
		"exposed communication", "host wait",
	}[c]
}

// IsBubble reports whether the rank waits for another one.
func (c WaitClass) IsBubble() bool { return c < ExposedComm }

// Explanation says why each rank of a timeline waits. It is safe for concurrent use.
type Explanation struct {
	// Bubbles lists every bubble, by rank and then by time.
	Bubbles []Wait

	causes *causes
	onPath [][][]bool // by rank, lane and span
}

// Explain finds the cause of every bubble, and the critical path.
func Explain(t *Timeline) *Explanation {
	e := &Explanation{causes: newCauses(t), onPath: make([][][]bool, len(t.Ranks))}
	ledgers := make([]ledger, len(t.Ranks))
	t.eachRank(func(i int) {
		r := &t.Ranks[i]
		ledgers[i] = t.account(i, r.Begin, r.Begin+t.Step)
		for _, l := range r.Lanes {
			e.onPath[i] = append(e.onPath[i], make([]bool, len(l.Spans)))
		}
	})
	e.walkPath(func(l Link) {
		if l.Span != None {
			e.onPath[l.Span.Rank][l.Span.Lane][l.Span.Index] = true
		}
	})
	e.Bubbles = classify(e.causes, ledgers)
	for i := range e.Bubbles {
		e.Bubbles[i].Critical = e.OnPath(e.Bubbles[i].Next)
	}
	return e
}

// Waits lists a rank's waits of every class that touch a window of time, in order. A wait for
// transfers or the host is cut to the window, and ends where the span it waits for does.
func (e *Explanation) Waits(rank int, from, to time.Duration) []Wait {
	t := e.causes.t
	begin := t.Ranks[rank].Begin
	var waits []Wait
	for s := t.sweep(rank, max(from, begin), min(to, begin+t.Step)); s.next(); {
		switch s.state {
		case idle:
			for at := s.start; at < s.end; at = waits[len(waits)-1].End {
				waits = append(waits, e.bubbleAt(rank, at))
			}
		case exposed, awaitingHost:
			w := e.ownWait(rank, s)
			if n := len(waits) - 1; n >= 0 && waits[n].End == w.Start && waits[n].For == w.For && waits[n].Class == w.Class {
				waits[n].End = w.End
			} else {
				waits = append(waits, w)
			}
		}
	}
	for i := range waits {
		if w := &waits[i]; !w.Class.IsBubble() {
			w.Next = e.causes.nextIssued(rank, w.End)
		}
	}
	return waits
}

// WaitAt returns the wait that a rank is in at a moment, if it is in one.
func (e *Explanation) WaitAt(rank int, at time.Duration) (Wait, bool) {
	t := e.causes.t
	if len(e.Waits(rank, at, at+1)) == 0 {
		return Wait{}, false
	}
	from, to := time.Duration(0), t.Ranks[rank].Begin+t.Step
	for _, l := range t.Ranks[rank].Lanes {
		if l.Kind != Compute {
			continue
		}
		c := cursor{spans: l.Spans, at: l.Search(at)}
		for _, s := range slices.Backward(l.Spans[:c.at]) {
			if s.End > s.Start {
				from = max(from, s.End)
				break
			}
		}
		if next := c.reach(at); next != nil {
			to = min(to, next.Start)
		}
	}
	waits := e.Waits(rank, from, to)
	return waits[slices.IndexFunc(waits, func(w Wait) bool { return w.End > at })], true
}

func (e *Explanation) bubbleAt(rank int, at time.Duration) Wait {
	return e.Bubbles[sort.Search(len(e.Bubbles), func(i int) bool {
		w := &e.Bubbles[i]
		return w.Rank > rank || w.Rank == rank && w.End > at
	})]
}

// ownWait describes a piece spent on transfers or the host. Of several transfers it names the last to end.
func (e *Explanation) ownWait(rank int, s *sweep) Wait {
	last := s.active[0]
	for _, c := range s.active[1:] {
		if c.spans[c.at].End > last.spans[last.at].End {
			last = c
		}
	}
	w := Wait{Rank: rank, Start: s.start, End: s.end, Class: ExposedComm, For: last.ref(rank), Origin: last.ref(rank)}
	if s.state == awaitingHost {
		w.Class = HostWait
	}
	if cause := last.spans[last.at].Cause; cause != None && e.causes.t.Ranks[rank].Lanes[last.lane].Kind == Receive {
		w.Origin = cause
	}
	w.Critical = e.OnPath(w.For) || e.OnPath(w.Origin)
	return w
}

// Cause returns the span that released ref, or None. Where the timeline records no cause, it is
// the action that feeds this one if that came late, or else the span that ended last on the rank.
func (e *Explanation) Cause(ref Ref) Ref { return e.causes.of(ref) }

// Link is a stretch of the critical path: a span, or None for the latency between two.
type Link struct {
	Span       Ref
	Start, End time.Duration
}

// CriticalPath returns the chain of causes that ends the step, in order of time. Its links
// touch, and together are as long as the step. Where steps overlap it is the chain behind
// the longest rank's last op, back to the moment at which that rank began.
func (e *Explanation) CriticalPath() []Link {
	var path []Link
	e.walkPath(func(l Link) { path = append(path, l) })
	slices.Reverse(path)
	return path
}

// OnPath reports whether a span is on the critical path.
func (e *Explanation) OnPath(ref Ref) bool {
	return ref != None && e.onPath[ref.Rank][ref.Lane][ref.Index]
}

// walkPath visits the critical path from its end.
func (e *Explanation) walkPath(visit func(Link)) {
	t := e.causes.t
	ref := e.causes.last()
	var begin time.Duration
	if ref != None {
		begin = t.Ranks[ref.Rank].Begin
	}
	now := begin + t.Step
	for n := 0; ref != None && now > begin && n < e.causes.spans; ref, n = e.Cause(ref), n+1 {
		span := t.Span(ref)
		if span.End < begin {
			break
		}
		if span.End < now {
			visit(Link{None, span.End, now})
			now = span.End
		}
		start := min(max(span.Start, begin), now)
		visit(Link{ref, start, now})
		now = start
	}
	if now > begin {
		visit(Link{None, begin, now})
	}
}
