// Package infer finds the pipeline in a trace that has no markers, from its kernels alone.
//
// Attention is the anchor: each layer runs it once in a forward and once, under another name, in a
// backward. So a rank's step is a word such as "ffffbbffbb", and an order of actions explains the trace if it
// spells every rank's word (orders.go). The kernels between two anchors are then divided where the
// transfers say (cuts.go). Of the orders that spell the words, the simplest is taken in which no
// action starts before its input is made, and every forward of a stage has the same matmuls.
package infer

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/pipec-dev/pipec/traces"
	"github.com/pipec-dev/pipec/traces/measured"
)

// Pipeline gives a trace without markers its actions, stages and steps. The error says why it cannot, and
// the trace is then as it was. A trace that has actions is left alone. hint is a job's timeline, or nil.
func Pipeline(tr *measured.Trace, hint *traces.Timeline) error {
	if !tr.Measured || slices.ContainsFunc(tr.Ranks, func(r traces.Rank) bool { return len(r.Actions) > 0 }) {
		return nil
	}
	roles := rolesOf(tr.Ops)
	if !slices.ContainsFunc(roles, func(r role) bool { return r.transfer }) {
		return errors.New("it has no sends or receives")
	}
	if len(tr.Ranks) < 2 {
		return errors.New("it holds one rank, and every rank of one pipeline is needed")
	}
	var ranks []*rank
	for i := range tr.Ranks {
		r := newRank(tr, roles, i)
		if len(r.steps) == 0 {
			return fmt.Errorf("rank %d has no step with both forward and backward attention kernels, by which pipec tells its passes apart", r.id)
		}
		ranks = append(ranks, r)
	}
	agreeOnSteps(ranks, len(tr.Steps[0]) > 0)
	failure := errors.New("its ranks do not wait for each other as the stages of a pipeline do, in any order that pipec knows; " +
		"its sends and receives may be all-to-alls or ring attention")
	for pipelines := range layouts(ranks) {
		var found []*solution
		for _, pipeline := range pipelines {
			s := solve(pipeline, hint, found)
			if s == nil {
				break
			}
			found = append(found, s)
		}
		if len(found) < len(pipelines) {
			continue
		}
		if err := found[0].checkEnds(); err != nil {
			return err
		}
		apply(tr, found, hint)
		return nil
	}
	return failure
}

// layouts yields the ways in which ranks may form pipelines, the longest pipelines first. Ranks with
// different words hold different stages; those with the same word may too, as in GPipe.
func layouts(ranks []*rank) func(func([][]*rank) bool) {
	var groups [][]*rank
	index := map[string]int{}
	for _, r := range ranks {
		i, ok := index[r.word]
		if !ok {
			i, index[r.word], groups = len(groups), len(groups), append(groups, nil)
		}
		groups[i] = append(groups[i], r)
	}
	common, fewest := 0, len(ranks)
	for _, g := range groups {
		common, fewest = gcd(common, len(g)), min(fewest, len(g))
	}
	byID := func(a, b *rank) int { return cmp.Compare(a.id, b.id) }
	// An earlier stage starts its step sooner and ends it later, whatever its clock says.
	bySpan := func(a, b *rank) int { return cmp.Compare(b.span(), a.span()) }
	arrange := func(copies int, order func(a, b *rank) int, whole bool) [][]*rank {
		var places [][]*rank
		for _, g := range groups {
			g = slices.SortedStableFunc(slices.Values(g), order)
			if whole {
				g = g[:copies]
			}
			for place := range slices.Chunk(g, copies) {
				places = append(places, slices.SortedFunc(slices.Values(place), byID))
			}
		}
		slices.SortFunc(places, func(a, b []*rank) int { return order(a[0], b[0]) })
		pipelines := make([][]*rank, copies)
		for n := range pipelines {
			for _, place := range places {
				pipelines[n] = append(pipelines[n], place[n])
			}
		}
		return pipelines
	}
	return func(yield func([][]*rank) bool) {
		try := func(copies int, whole bool) bool {
			first, second := arrange(copies, byID, whole), arrange(copies, bySpan, whole)
			if n := len(first[0]); n < 2 || n > maxRanks {
				return true
			}
			return yield(first) && (slices.EqualFunc(first, second, slices.Equal) || yield(second))
		}
		for _, copies := range divisors(common) {
			if !try(copies, false) {
				return
			}
		}
		if fewest*len(groups) < len(ranks) { // some pipelines lack a rank
			try(fewest, true)
		}
	}
}

// maxRanks is the longest pipeline that is looked for.
const maxRanks = 128

// checkEnds refuses a pipeline whose first stage waits for an input, or whose last waits for a gradient.
func (s *solution) checkEnds() error {
	for _, d := range s.ranks {
		var forward time.Duration
		for i, a := range d.actions[0] {
			if a.Phase == traces.Forward {
				forward = d.length(a)
			}
			from := a.from
			switch {
			case a.Microbatch != 0:
				continue
			case a.Stage == 0 && a.Phase == traces.Forward:
			case int(a.Stage) == s.stages-1 && a.Phase != traces.Forward && a.Phase != traces.Dw && i > 0:
				from = d.actions[0][i-1].from + 1 // where the loss would be, the cut is a guess
			default:
				continue
			}
			if d.awaited(from, max(a.from, a.to-1)) < forward/2 {
				continue
			}
			return fmt.Errorf("rank %d waits for a stage that none of the files holds, and every rank of one pipeline is needed", d.id)
		}
	}
	return nil
}

// apply writes the solutions into the trace.
func apply(tr *measured.Trace, found []*solution, hint *traces.Timeline) {
	type use struct {
		op, stage int32
		phase     traces.Phase
		traffic   traces.Traffic
	}
	ops := map[use]int32{}
	label := func(s *traces.Span, w traces.Work, traffic traces.Traffic) {
		key := use{s.Op, w.Stage, w.Phase, traffic}
		id, ok := ops[key]
		if !ok {
			op := tr.Ops[s.Op]
			op.Stage, op.Phase, op.Traffic = w.Stage, w.Phase, traffic
			id, ops[key], tr.Ops = int32(len(tr.Ops)), int32(len(tr.Ops)), append(tr.Ops, op)
		}
		s.Op, s.Microbatch = id, w.Microbatch
	}
	for _, s := range found {
		for _, d := range s.ranks {
			marked := len(tr.Steps[d.index]) > 0
			for k, actions := range d.actions {
				for _, a := range actions {
					tr.Ranks[d.index].Actions = append(tr.Ranks[d.index].Actions, d.timed(a))
					for _, kernel := range d.kernels[a.from:a.to] {
						label(kernel, a.Work, traces.NoTraffic)
					}
				}
				if !marked {
					tr.Steps[d.index] = append(tr.Steps[d.index], d.window(k, actions[0].from))
				}
			}
			for _, lane := range tr.Ranks[d.index].Lanes {
				for i, call := range lane.Spans {
					if none := (traces.Work{Stage: -1, Microbatch: -1}); d.calls[call] {
						label(&lane.Spans[i], none, traces.PP)
					} else if lane.Kind != traces.Compute && d.roles[call.Op].transfer {
						label(&lane.Spans[i], none, traces.NoTraffic)
					}
				}
			}
		}
	}
	first := found[0]
	tr.Stages = first.stages
	tr.Notes = append(tr.Notes, fmt.Sprintf("the trace has no markers, so its %d stages and %d micro-batches were told from its attention kernels and its transfers",
		first.stages, first.microbatches))
	if hint != nil && !first.hinted {
		tr.Notes = append(tr.Notes, "the job's order of actions does not fit the trace's kernels, so it was not used; set its pp, vpp, batch and schedule as they were in the run")
	}
	if first.irregular > 0.25 {
		tr.Notes = append(tr.Notes, "the passes of one stage differ in their matmuls, so check the stages and micro-batches that were found, or give the job")
	}
	if a, b, ok := first.strangers(); ok {
		tr.Notes = append(tr.Notes, fmt.Sprintf("ranks %d and %d answer each other so late that a stage may lie between them; if so, record every rank of one pipeline", a, b))
	}
}

func gcd(a, b int) int {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}

func divisors(n int) (list []int) {
	for d := 1; d <= n; d++ {
		if n%d == 0 {
			list = append(list, d)
		}
	}
	return list
}
