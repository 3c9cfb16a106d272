package lift

import (
	"slices"
	"time"

	"github.com/pipec-dev/pipec/traces"
)

// liftSimulated lifts a trace that pipec wrote. There a rank that has its input and does not
// compute is waiting for a collective or for its host, and that is part of the action's work.
func (p *Pipeline) liftSimulated(s *step) {
	t := p.trace.Timeline
	p.recorded, p.simulated, s.measured = true, true, t.Step
	arrivals := map[message]time.Duration{}
	for w := range s.workers {
		s.workers[w].pieces = p.cut(&s.workers[w])
		for m, send := range s.workers[w].sends {
			if m.backward {
				m.stage--
			} else {
				m.stage++
			}
			arrivals[m] = send.end
		}
	}
	ready := map[place]time.Duration{}
	for _, l := range p.links(s) {
		made := s.at(l.from).End
		ready[l.to] = min(max(arrivals[l.input], made), s.at(l.to).Start)
		s.workers[l.to.worker].transfers[l.input] = max(ready[l.to]-made, 0)
	}
	var last time.Duration
	for w := range s.workers {
		worker := &s.workers[w]
		free, waits := ready[place{w, 0}]
		head := chore{name: "start of step"}
		if !waits {
			free, head.time = worker.pieces[0].Start, worker.pieces[0].Start-t.Ranks[worker.rank].Begin
		}
		if t.Ranks[worker.rank].Begin == 0 {
			worker.before = []chore{head}
		} else {
			s.overlapped = true
		}
		for i := range worker.pieces {
			piece := &worker.pieces[i]
			piece.time, free = piece.End-max(free, ready[place{w, i}]), piece.End
			piece.recorded = piece.time
		}
		last = max(last, free)
	}
	for w := range s.workers {
		worker := &s.workers[w]
		tail := chore{name: "optimizer", computes: true, meets: everyone, time: t.Step - last}
		if s.overlapped {
			tail.meets, tail.time = alone, lastEnd(&t.Ranks[worker.rank])-worker.pieces[len(worker.pieces)-1].End
		}
		worker.after = []chore{tail}
	}
	p.assume("pipec wrote this trace: an action includes its exposed collectives and its waits for the host, " +
		"and all that follows the last backward is one op. Compiling the changed job is more exact than a what-if")
}

// cut divides a worker's actions wherever a woven pair changes sides or an output leaves.
func (p *Pipeline) cut(w *worker) []piece {
	rank := &p.trace.Ranks[w.rank]
	i := slices.IndexFunc(rank.Lanes, func(l traces.Lane) bool { return l.Kind == traces.Compute })
	if i < 0 {
		return w.pieces
	}
	spans := rank.Lanes[i].Spans
	var pieces []piece
	latest := map[message]int{} // the last piece of each work to end before its send starts
	for _, action := range w.pieces {
		first := len(pieces)
		for ; len(spans) > 0 && spans[0].End <= action.End; spans = spans[1:] {
			span, work := spans[0], action.Work
			if span.Start < action.Start {
				continue
			}
			if action.With.Phase != traces.Other && p.trace.Ops[span.Op].Phase != traces.Forward {
				work = action.With
			}
			send, sends := w.sends[messageOf(work)]
			sends = sends && work.Phase != traces.Dw && span.End <= send.start
			if n := len(pieces) - 1; n >= first && pieces[n].Work == work && sends == (latest[messageOf(work)] == n+1) {
				pieces[n].End = span.End
				continue
			}
			pieces = append(pieces, piece{Action: traces.Action{Start: span.Start, End: span.End, Work: work}, continues: len(pieces) > first})
			if sends {
				latest[messageOf(work)] = len(pieces)
			}
		}
		if len(pieces) == first {
			pieces = append(pieces, action)
		}
	}
	for _, n := range latest {
		pieces[n-1].sends = true
	}
	return pieces
}

// sharesAfterSend returns the share of each stage's whole backward that runs after its gradient has left.
func (p *Pipeline) sharesAfterSend() []float64 {
	shares, whole := make([]float64, p.stages), make([]time.Duration, p.stages)
	for _, w := range p.steps[0].workers {
		sent := map[traces.Work]bool{}
		for _, piece := range w.pieces {
			if piece.Phase != traces.Backward {
				continue
			}
			whole[piece.Stage] += piece.time
			if sent[piece.Work] {
				shares[piece.Stage] += float64(piece.time)
			}
			sent[piece.Work] = sent[piece.Work] || piece.sends
		}
	}
	for stage := range shares {
		shares[stage] /= float64(max(whole[stage], 1))
	}
	return shares
}

// cutAgain divides the actions of a new order as cut did the recorded ones: a pair into its
// halves, and a whole backward where its gradient leaves. afterSend is by recorded stage.
func (w *worker) cutAgain(t *table, afterSend []float64, stages int) {
	var pieces []piece
	for _, action := range w.pieces {
		for work := range action.works {
			first := piece{Action: traces.Action{Work: work}, time: t.time(work), continues: work != action.Work}
			recorded := max(int(work.Stage)*len(afterSend)/stages, min(1, len(afterSend)-1)) // the first sends nothing
			rest := piece{Action: first.Action, time: times(first.time, afterSend[recorded]), continues: true}
			if work.Phase == traces.Backward && rest.time > 0 {
				first.time, first.sends = first.time-rest.time, true
				pieces = append(pieces, first, rest)
			} else {
				pieces = append(pieces, first)
			}
		}
	}
	w.pieces = pieces
}

func lastEnd(rank *traces.Rank) (end time.Duration) {
	for _, l := range rank.Lanes {
		if l.Kind != traces.Receive && len(l.Spans) > 0 {
			end = max(end, l.Spans[len(l.Spans)-1].End)
		}
	}
	return end
}
