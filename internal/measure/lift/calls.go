package lift

import (
	"slices"
	"time"

	"github.com/pipec-dev/pipec/traces"
)

// slack is how far apart two kernels may lie that one event parts or joins.
const slack = 2 * clockNoise

// endingFrom returns the calls that end from a moment on.
func endingFrom(calls []interval, at time.Duration) []interval {
	i, _ := slices.BinarySearchFunc(calls, at, func(c interval, at time.Duration) int { return int(c.end - at) })
	return calls[i:]
}

// findCalls returns the two calls that carried an input, in a trace that does not say what its calls carry.
// The receive ends between the making of the input and its use, and is the first that ends with a call of the sender's.
func (s *step) findCalls(l link) (send, receive interval, ok bool) {
	from, to := s.at(l.from), s.at(l.to)
	for _, c := range endingFrom(s.workers[l.to.worker].calls, from.Start) {
		if c.end > to.Start+slack {
			break
		}
		if c.end >= from.End {
			receive, ok = c, true
		}
		for _, sent := range endingFrom(s.workers[l.from.worker].calls, c.end-slack) {
			if sent.end > c.end+slack {
				break
			} else if sent.start > from.Start+(from.End-from.Start)/2 {
				return sent, c, true
			}
		}
	}
	return interval{}, receive, ok
}

// followCalls gives each input the calls that carried it, and each action all the time from its receive to its send:
// the collectives at its ends and its host's first launch lie outside its kernels, and it takes them under any order.
func (p *Pipeline) followCalls(s *step) {
	if !slices.ContainsFunc(s.workers, func(w worker) bool { return len(w.calls) > 0 }) {
		return
	}
	unseen := map[place]bool{} // what these wait for is not recorded
	for _, l := range p.links(s) {
		send, receive, ok := s.findCalls(l)
		if !ok {
			unseen[l.to] = true
			continue
		}
		s.workers[l.to.worker].receives[l.input] = interval{start: receive.start, end: receive.end}
		if send.recorded {
			s.workers[l.from.worker].sends[l.sent] = interval{start: send.start, end: send.end}
		}
	}
	for i := range s.workers {
		w := &s.workers[i]
		var pieces []piece
		for k, piece := range w.pieces {
			if !unseen[place{i, k}] {
				piece.Start = w.freeFrom(piece, pieces)
			}
			send, sends := w.sends[messageOf(piece.Work)]
			switch {
			case !sends || piece.Phase == traces.Dw || piece.With.Phase != traces.Other:
			case send.start < piece.End-slack && send.start > piece.Start: // a gradient may leave before the weights' are made
				first := piece
				first.End, first.sends = send.start, true
				pieces, piece.Start, piece.continues = append(pieces, first), send.start, true
			case k+1 == len(w.pieces) || send.start <= w.pieces[k+1].Start:
				if next := endingFrom(w.calls, piece.End); len(next) > 0 && next[0].end > send.start { // or it was queued behind another
					piece.End = max(piece.End, send.start)
				}
			}
			pieces = append(pieces, piece)
		}
		for k := range pieces {
			pieces[k].time, pieces[k].recorded = pieces[k].End-pieces[k].Start, pieces[k].End-pieces[k].Start
		}
		w.pieces = pieces
	}
}

// freeFrom returns when a worker had ended all that it did or awaited before a piece.
func (w *worker) freeFrom(next piece, before []piece) time.Duration {
	free, known := time.Duration(0), false
	if n := len(before); n > 0 {
		free, known = before[n-1].End, true
	}
	if n := len(w.calls) - len(endingFrom(w.calls, next.Start+1)); n > 0 {
		free, known = max(free, w.calls[n-1].end), true
	}
	if !known {
		return next.Start
	}
	return min(free, next.Start)
}

// sendsBlock reports whether a rank more often goes on as its send ends than while it runs.
func (p *Pipeline) sendsBlock() bool {
	blocked, free := 0, 0
	for _, s := range p.steps {
		for _, l := range p.links(s) {
			from := &s.workers[l.from.worker]
			send, ok := from.sends[l.sent]
			if !ok || len(from.calls) == 0 || l.from.piece+1 == len(from.pieces) {
				continue
			}
			if next := from.pieces[l.from.piece+1].Start; next < send.end-slack {
				free++
			} else if next <= send.end+slack {
				blocked++
			}
		}
	}
	return blocked > free
}
