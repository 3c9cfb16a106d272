package lift

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/traces"
)

// collect gathers the steps that every worker has recorded in full.
func (p *Pipeline) collect(ranks []int) error {
	p.namesCalls = slices.ContainsFunc(p.trace.Ops, func(op traces.Op) bool { return op.Traffic == traces.PP })
	var steps []*step
	byNumber := map[int]*step{}
	for w, rank := range ranks {
		windows := p.trace.Steps[rank]
		for k, window := range windows {
			s := byNumber[window.Number]
			if s == nil {
				s = &step{number: window.Number, workers: make([]worker, len(ranks))}
				byNumber[s.number], steps = s, append(steps, s)
			}
			until := window.End + 1
			if k+1 < len(windows) {
				until = windows[k+1].Start
			}
			s.workers[w] = p.gather(rank, interval{start: window.Start, end: until})
		}
	}
	slices.SortFunc(steps, func(a, b *step) int { return cmp.Compare(a.number, b.number) })
	first := errors.New("no action lies inside a step of the profiler")
	for i, s := range steps {
		if err := p.checkStep(s, ranks); err == nil {
			p.steps = append(p.steps, s)
		} else if p.warn("step %d is left out: %v", s.number, err); i == 0 {
			first = fmt.Errorf("in step %d, %w", s.number, err)
		}
	}
	if len(p.steps) == 0 {
		return &text.Diagnostic{
			File: p.trace.Name, Message: "no step is recorded in full: " + first.Error(),
			Hint: "Record at least one whole step, the same on every rank of a pipeline.",
		}
	}
	return nil
}

// gather returns what a rank began in a window of time.
func (p *Pipeline) gather(rank int, window interval) worker {
	r := &p.trace.Ranks[rank]
	w := worker{rank: rank, window: window, transfers: map[message]time.Duration{}, sends: map[message]interval{}, receives: map[message]interval{}}
	i, _ := slices.BinarySearchFunc(r.Actions, window.start, func(a traces.Action, t time.Duration) int { return cmp.Compare(a.Start, t) })
	for _, a := range r.Actions[i:] {
		if a.Start >= window.end {
			break
		}
		if a.With.Phase != traces.Other && p.empty[a.With.Stage] {
			a.With = traces.Work{}
		} else if a.With.Phase != traces.Other && p.empty[a.Stage] {
			a.Work, a.With = a.With, traces.Work{}
		}
		if a.Phase != traces.Update && !p.empty[a.Stage] {
			w.pieces = append(w.pieces, piece{Action: a, time: a.End - a.Start, recorded: a.End - a.Start})
		}
	}
	var chores []chore
	var unmarked time.Duration // the last end of a kernel that no marker holds
	for l, lane := range r.Lanes {
		i, _ := slices.BinarySearchFunc(lane.Spans, window.start, func(s traces.Span, t time.Duration) int { return cmp.Compare(s.Start, t) })
		for ; i < len(lane.Spans); i++ {
			s := &lane.Spans[i]
			if s.Start >= window.end {
				break
			}
			op, at := &p.trace.Ops[s.Op], interval{s.Start, s.End, traces.Ref{Rank: uint16(rank), Lane: uint16(l), Index: int32(i)}, true}
			m := messageOf(traces.Work{Phase: op.Phase, Stage: op.Stage, Microbatch: s.Microbatch})
			switch {
			case op.Phase == traces.Update:
				chores = append(chores, newChore(op, lane.Kind, at))
			case strings.HasPrefix(op.Name, "gloo:"): // its calls last until the host asks for them, so they time nothing
			case op.Stage < 0 && (op.Traffic == traces.PP || op.Kind == "send_recv" && !p.namesCalls):
				w.calls = append(w.calls, at)
			case op.Stage < 0 && (op.Phase == traces.Other || lane.Kind == traces.Compute) && lane.Kind != traces.Host:
				unmarked = max(unmarked, s.End)
			case op.Traffic != traces.PP || op.Stage < 0:
			case lane.Kind == traces.Receive:
				w.receives[m] = at
			case op.Kind == "send":
				w.sends[m] = at
			}
		}
	}
	slices.SortStableFunc(w.calls, func(a, b interval) int { return cmp.Compare(a.end, b.end) })
	if len(w.pieces) > 0 && (p.trace.Measured || p.ranks > 1 && len(w.sends) == 0) { // liftSimulated makes its own
		p.place(&w, chores)
		if last := w.pieces[len(w.pieces)-1].End; unmarked > last && len(w.after) == 0 {
			w.after = []chore{{interval: interval{start: last, end: unmarked}, name: "optimizer", computes: true, meets: samePipeline}}
			p.assume("the unmarked kernels that end a step, such as gradient sync and the optimizer, are one op, optimizer, which waits for the whole pipeline")
		}
	}
	return w
}

func newChore(op *traces.Op, lane traces.LaneKind, at interval) chore {
	c := chore{interval: at, name: op.Name, computes: lane != traces.Transfer}
	if !c.computes {
		c.meets = map[traces.Traffic]scope{traces.DP: sameStage, traces.PP: samePipeline, traces.NoTraffic: everyone}[op.Traffic]
	}
	return c
}

// place puts each chore before or after a worker's actions.
func (p *Pipeline) place(w *worker, chores []chore) {
	slices.SortStableFunc(chores, func(a, b chore) int { return cmp.Or(cmp.Compare(a.start, b.start), cmp.Compare(a.end, b.end)) })
	first, last := w.pieces[0], w.pieces[len(w.pieces)-1]
	for _, c := range chores {
		switch {
		case c.end < first.End && c.start <= first.Start:
			w.before = append(w.before, c)
		case c.end > last.End || c.start > last.Start:
			c.start = max(c.start, last.End)
			w.after = append(w.after, c)
		default:
			p.assume("a %s that runs beside the actions stays hidden, and takes no time", text.Printable(c.name))
		}
	}
}

// checkStep reports a work that a step lacks, or has twice.
func (p *Pipeline) checkStep(s *step, ranks []int) error {
	for w := range s.workers {
		if len(s.workers[w].pieces) == 0 {
			return fmt.Errorf("rank %d has no action", p.trace.Ranks[ranks[w]].ID)
		}
	}
	for pipeline := range slices.Chunk(s.workers, p.ranks) {
		done, microbatches, backward := map[traces.Work]bool{}, map[int32]bool{}, false
		for _, w := range pipeline {
			for i := range w.pieces {
				for work := range w.pieces[i].works {
					if done[work] {
						return fmt.Errorf("rank %d runs %s a second time", p.trace.Ranks[w.rank].ID, work)
					}
					done[work], microbatches[work.Microbatch], backward = true, true, backward || work.Phase != traces.Forward
				}
			}
		}
		s.microbatches = len(microbatches)
		for _, mb := range slices.Sorted(maps.Keys(microbatches)) {
			for stage := range int32(p.stages) {
				has := func(phase traces.Phase) bool { return done[traces.Work{Phase: phase, Stage: stage, Microbatch: mb}] }
				switch {
				case p.empty[stage]:
				case !has(traces.Forward):
					return fmt.Errorf("stage %d has no forward of micro-batch %d", stage, mb)
				case backward && p.trace.Measured && !has(traces.Backward) && (!has(traces.Dw) || !has(traces.Dx) && stage > 0):
					return fmt.Errorf("stage %d has no whole backward of micro-batch %d", stage, mb)
				}
			}
		}
	}
	return nil
}

// span is the time from a step's first start to its last end.
func (s *step) span() time.Duration {
	start, end := s.workers[0].pieces[0].Start, s.workers[0].pieces[0].End
	for _, w := range s.workers {
		start, end = min(start, w.pieces[0].Start), max(end, w.pieces[len(w.pieces)-1].End)
		for c := range w.chores {
			start, end = min(start, c.start), max(end, c.end)
		}
	}
	return end - start
}

// markWarmUp marks the first steps that are far slower than the run's median.
func (p *Pipeline) markWarmUp() {
	var times []time.Duration
	for _, s := range p.steps {
		times = append(times, s.measured)
	}
	usual := median(times)
	for _, s := range p.steps {
		s.warmUp = s.measured > usual*3/2
		if !s.warmUp {
			return
		}
	}
}

// steady returns the steps after warm-up.
func (p *Pipeline) steady() []*step {
	return p.steps[slices.IndexFunc(p.steps, func(s *step) bool { return !s.warmUp }):]
}
