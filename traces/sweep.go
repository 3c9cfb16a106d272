package traces

import (
	"runtime"
	"sort"
	"sync"
	"sync/atomic"
	"time"
)

// state is what a rank does at a moment. Where several apply, the first counts.
type state uint8

const (
	computing state = iota
	recomputing
	exposed
	awaitingHost
	idle
)

// cursor is a place on a lane that only moves forward.
type cursor struct {
	spans []Span
	at    int
	lane  int
	host  bool
}

// reach moves to the first span that ends after now, and returns it or nil.
func (c *cursor) reach(now time.Duration) *Span {
	for ; c.at < len(c.spans); c.at++ {
		if s := &c.spans[c.at]; s.End > now && s.End > s.Start {
			return s
		}
	}
	return nil
}

func (c *cursor) ref(rank int) Ref { return Ref{uint16(rank), uint16(c.lane), int32(c.at)} }

// sweep cuts a stretch of one rank's time into pieces in which nothing changes.
// It is the one place that decides what a moment counts as.
type sweep struct {
	ops             []Op
	compute, others []cursor
	limit           time.Duration

	// The current piece.
	start, end time.Duration
	state      state
	running    *cursor   // the op that computes
	active     []*cursor // the transfers that are exposed, or else the host's span
}

func (t *Timeline) sweep(rank int, from, to time.Duration) *sweep {
	s := &sweep{ops: t.Ops, end: from, limit: to}
	for i := range t.Ranks[rank].Lanes {
		l := &t.Ranks[rank].Lanes[i]
		c := cursor{spans: l.Spans, at: l.Search(from), lane: i, host: l.Kind == Host}
		switch {
		case c.at == len(c.spans):
		case l.Kind == Compute:
			s.compute = append(s.compute, c)
		default:
			s.others = append(s.others, c)
		}
	}
	return s
}

// next moves to the next piece, and reports whether there is one.
func (s *sweep) next() bool {
	now := s.end
	if now >= s.limit {
		return false
	}
	s.start, s.end, s.state = now, s.limit, idle
	for i := range s.compute {
		switch span := s.compute[i].reach(now); {
		case span == nil:
		case span.Start > now:
			s.end = min(s.end, span.Start)
		case s.ops[span.Op].Phase == Recompute:
			s.end, s.state, s.running = min(s.end, span.End), recomputing, &s.compute[i]
		default:
			s.end, s.state, s.running = min(s.limit, span.End), computing, &s.compute[i]
			return true
		}
	}
	if s.state == idle {
		s.explainGap()
	}
	return true
}

// explainGap finds what goes on in a piece without compute.
func (s *sweep) explainGap() {
	s.active = s.active[:0]
	var host *cursor
	for i := range s.others {
		c := &s.others[i]
		switch span := c.reach(s.start); {
		case span == nil:
		case span.Start > s.start:
			s.end = min(s.end, span.Start)
		case c.host:
			s.end, host = min(s.end, span.End), c
		default:
			s.end, s.active = min(s.end, span.End), append(s.active, c)
		}
	}
	if len(s.active) > 0 {
		s.state = exposed
	} else if host != nil {
		s.state, s.active = awaitingHost, append(s.active, host)
	}
}

func (s *sweep) op(c *cursor) *Op { return &s.ops[c.spans[c.at].Op] }

// share returns the part of the piece that falls to active[i]. The shares add up exactly.
func (s *sweep) share(i int) time.Duration {
	d, n := s.end-s.start, time.Duration(len(s.active))
	if n == 1 {
		return d
	}
	return (d + time.Duration(i)) / n
}

// Search returns the index of the first span that ends after at, or len(l.Spans).
func (l *Lane) Search(at time.Duration) int {
	return sort.Search(len(l.Spans), func(i int) bool { return l.Spans[i].End > at })
}

// ActionAt returns the index of the action that is running at a moment, or -1.
func (r *Rank) ActionAt(at time.Duration) int {
	if i := r.actionAfter(at); i < len(r.Actions) && r.Actions[i].Start <= at {
		return i
	}
	return -1
}

// actionAfter returns the index of the first action that ends after at.
func (r *Rank) actionAfter(at time.Duration) int {
	return sort.Search(len(r.Actions), func(i int) bool { return r.Actions[i].End > at })
}

// eachRank calls do for every rank, on all cores.
func (t *Timeline) eachRank(do func(rank int)) {
	var next atomic.Int64
	var wg sync.WaitGroup
	for range min(runtime.GOMAXPROCS(0), len(t.Ranks)) {
		wg.Go(func() {
			for i := int(next.Add(1)) - 1; i < len(t.Ranks); i = int(next.Add(1)) - 1 {
				do(i)
			}
		})
	}
	wg.Wait()
}
