package lift

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/schedule"
	"github.com/pipec-dev/pipec/traces"
)

// table is what one copy of the pipeline took in one step: by phase, micro-batch and stage.
type table [traces.Dw + 1][][]time.Duration

// time returns a work's time. Micro-batches beyond those recorded repeat them.
func (t *table) time(w traces.Work) time.Duration {
	rows := t[w.Phase]
	return rows[int(w.Microbatch)%len(rows)][w.Stage]
}

// tabulate gathers a pipeline's times. A whole backward of a split schedule is the sum of its parts.
func (p *Pipeline) tabulate(pipeline []worker) *table {
	sums, numbers := map[traces.Work]time.Duration{}, map[int32]int{}
	for i := range pipeline {
		maps.Copy(sums, pipeline[i].workTimes())
	}
	for work := range sums {
		numbers[work.Microbatch] = 0
	}
	t := &table{}
	for i, mb := range slices.Sorted(maps.Keys(numbers)) {
		numbers[mb] = i
		for phase := traces.Forward; phase <= traces.Dw; phase++ {
			t[phase] = append(t[phase], make([]time.Duration, p.stages))
		}
	}
	for work, d := range sums {
		row := numbers[work.Microbatch]
		t[work.Phase][row][work.Stage] += d
		if work.Phase == traces.Dx || work.Phase == traces.Dw {
			t[traces.Backward][row][work.Stage] += d
		}
	}
	return t
}

// stageMeans returns each stage's mean time for a micro-batch, by phase, over the steady steps.
func (p *Pipeline) stageMeans() (means [traces.Dw + 1][]time.Duration) {
	rows := 0
	for phase := range means {
		means[phase] = make([]time.Duration, p.stages)
	}
	for _, s := range p.steady() {
		for pipeline := range slices.Chunk(s.workers, p.ranks) {
			t := p.tabulate(pipeline)
			rows += len(t[traces.Forward])
			for phase := range t {
				for _, row := range t[phase] {
					for stage, d := range row {
						means[phase][stage] += d
					}
				}
			}
		}
	}
	for _, sums := range means {
		for stage := range sums {
			sums[stage] /= time.Duration(rows)
		}
	}
	return means
}

// recordedKind returns the kind of schedule that the trace ran, or "".
func (p *Pipeline) recordedKind() schedule.Kind {
	s := p.steady()[0]
	order := &schedule.Schedule{Stages: p.stages, Microbatches: s.microbatches}
	first := s.workers[0].pieces[0].Microbatch // timers may count from 1, or on from the step before
	for _, w := range s.workers[:p.ranks] {
		var actions []schedule.Action
		for _, a := range p.gather(w.rank, w.window).pieces {
			a.Microbatch -= first
			if a.With.Phase != traces.Other {
				a.With.Microbatch -= first
			}
			if a.Microbatch < 0 || a.With.Phase != traces.Other && a.With.Microbatch < 0 {
				return ""
			}
			actions = append(actions, scheduleAction(a.Action))
		}
		order.Ranks = append(order.Ranks, actions)
	}
	var kind schedule.Kind
	for _, order.Placement = range []schedule.Placement{schedule.Custom, schedule.Mirror} {
		if kind == "" && order.Check() == nil {
			kind, _ = order.Recognize()
		}
	}
	if kind == schedule.GPipe && s.microbatches == 1 {
		return schedule.OneFOneB // the same order, and the likelier
	}
	return kind
}

// target resolves the schedule that a what-if asks for.
func (p *Pipeline) target(w *WhatIf) (schedule.Kind, schedule.Shape) {
	chunks := max(p.stages/p.ranks, 1)
	kind, shape := w.Schedule, schedule.Shape{Ranks: p.ranks, Chunks: w.VPP, Microbatches: cmp.Or(w.Microbatches, p.steady()[0].microbatches)}
	if kind == "" {
		shape.Chunks = cmp.Or(w.VPP, chunks)
		kind = p.kind
		if kind == "" || kind.Chunks() > 0 && kind.Chunks() != shape.Chunks || shape.Chunks == 1 && kind == schedule.Interleaved {
			kind = p.standIn(shape.Chunks)
		}
	} else if w.VPP == 0 && kind.Chunks() == 0 && (chunks > 1 || !kind.Grouped()) {
		shape.Chunks = chunks
	} else if w.VPP == 0 && kind.Chunks() == 0 {
		shape.Chunks = 2 // interleaving one stage a rank would change nothing
	}
	return kind, shape
}

// standIn picks a kind for a size at which the recorded order cannot be written.
func (p *Pipeline) standIn(chunks int) schedule.Kind {
	kind := schedule.Interleaved
	if chunks == 1 {
		kind = schedule.OneFOneB
	} else if chunks == 2 && p.isV() {
		kind = schedule.ZBV
	}
	if p.kind == "" {
		p.warnings = append(slices.Clip(p.warnings), "the recorded order is of no known kind, so the what-if also changes it to "+string(kind)+"; --schedule picks another")
	} else {
		p.assume("the schedule is %s; --schedule picks another", kind)
	}
	return kind
}

// isV reports whether the recorded stages go down the ranks and back up.
func (p *Pipeline) isV() bool {
	for rank, w := range p.steady()[0].workers[:p.ranks] {
		if slices.ContainsFunc(w.pieces, func(piece piece) bool { return schedule.V.Rank(int(piece.Stage), p.ranks) != rank }) {
			return false
		}
	}
	return p.ranks > 1 && p.stages == 2*p.ranks
}

// reorder gives every step the order of another schedule.
func (p *Pipeline) reorder(w *WhatIf) error {
	kind, shape := p.target(w)
	order, err := schedule.Build(kind, shape, &schedule.Costs{Effort: schedule.LowEffort})
	if err != nil {
		return err
	}
	if n := order.Stages * order.Microbatches * p.copies * len(p.steps); n > maxWorks {
		return tooLarge(n)
	}
	splits := kind.Searches() || slices.ContainsFunc(order.Ranks[0], func(a schedule.Action) bool { return a.Phase == schedule.Dw })
	if !splits && w.Dx+w.Dw > 0 {
		return fmt.Errorf("--split needs a --schedule that splits the backward, such as zb-h1 or zb-v, and %s keeps it whole", kind)
	}
	pair := p.unpair()
	c := p.newConverter(w, order.Stages, splits)
	if kind.Searches() {
		if order, err = schedule.Build(kind, shape, p.costs(c)); err != nil {
			return err
		}
	}
	p.noteReorder(order, pair)
	afterSend := p.sharesAfterSend()
	for _, s := range p.steps {
		for pipeline := range slices.Chunk(s.workers, p.ranks) {
			t := p.tabulate(pipeline)
			c.convert(t)
			transfers := typicalTransfers(pipeline)
			for rank := range pipeline {
				pipeline[rank].follow(order.Ranks[rank], t, transfers, cmp.Or(pair, 1))
				if p.simulated {
					pipeline[rank].cutAgain(t, afterSend, order.Stages)
				}
			}
		}
		s.microbatches = order.Microbatches
	}
	p.stages, p.empty, p.kind = order.Stages, nil, kind
	return nil
}

func (p *Pipeline) noteReorder(order *schedule.Schedule, pair float64) {
	if recorded := p.steady()[0].microbatches; order.Microbatches > recorded {
		p.assume("the %d micro-batches are as large as the %d recorded, and repeat their times", order.Microbatches, recorded)
	} else if order.Microbatches < recorded {
		p.assume("the %d micro-batches are the first of the %d recorded", order.Microbatches, recorded)
	}
	if pair > 0 {
		p.assume("a pair takes %s of the time of its forward and its backward alone, as in the trace", units.Percent(pair))
	} else if order.Kind.Pairs() && p.simulated {
		p.assume("a pair runs its forward and then its backward, each as long as in the trace: nothing is known of what else they would hide")
	} else if order.Kind.Pairs() {
		p.assume("a forward paired with a backward takes as long as both: nothing is known of what they would hide")
	}
	if p.recorded {
		p.assume("each transfer takes the median of its direction in its step")
	}
	p.assume("memory is not checked; pipec compile says whether a plan fits")
}

// costs returns the mean times of the new stages, for a schedule that searches.
func (p *Pipeline) costs(c *converter) *schedule.Costs {
	t := &table{}
	for phase, means := range p.stageMeans() {
		t[phase] = [][]time.Duration{means}
	}
	c.convert(t)
	return &schedule.Costs{
		Forward: t[traces.Forward][0], Backward: t[traces.Backward][0], Dx: t[traces.Dx][0], Dw: t[traces.Dw][0],
		Latency: mean(p.overheads.latency[:]) + typicalTransfers(p.steady()[0].workers)[0],
	}
}

func typicalTransfers(workers []worker) [2]time.Duration {
	var samples [2][]time.Duration
	for _, w := range workers {
		for m, d := range w.transfers {
			samples[direction(m)] = append(samples[direction(m)], d)
		}
	}
	return [2]time.Duration{median(samples[0]), median(samples[1])}
}

// follow replaces a worker's pieces with actions, timed from a table. pair is a pair's time over that of its halves.
func (w *worker) follow(actions []schedule.Action, t *table, transfers [2]time.Duration, pair float64) {
	work := func(w schedule.Work) traces.Work {
		return traces.Work{Phase: tracePhases[w.Phase], Stage: w.Stage, Microbatch: w.Microbatch}
	}
	w.pieces, w.transfers = make([]piece, len(actions)), make(map[message]time.Duration, len(actions))
	for i, a := range actions {
		piece := &w.pieces[i]
		piece.Work = work(a.Work)
		if a.Paired {
			piece.With = work(a.With)
		}
		for work := range piece.works {
			piece.time += t.time(work)
			w.transfers[messageOf(work)] = transfers[direction(messageOf(work))]
		}
		if piece.overlaps() {
			piece.time = times(piece.time, pair)
		}
	}
}
