package measured

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/pipec-dev/pipec/traces"
	"github.com/pipec-dev/pipec/traces/internal/record"
)

// numberStages turns chunks into stages, now that the number of ranks in the pipeline is known.
func (a *assembler) numberStages() {
	ranks := 0
	for _, p := range a.parts {
		ranks = max(ranks, p.Position+1)
	}
	for _, p := range a.parts {
		renumber := func(stage *int32) {
			if p.Position >= 0 && *stage >= 0 {
				*stage = int32(min(int(*stage)*min(ranks, record.MaxIndex)+min(p.Position, record.MaxIndex), record.MaxIndex))
			}
		}
		for i := range p.Actions {
			renumber(&p.Actions[i].Stage)
			a.Stages = max(a.Stages, int(p.Actions[i].Stage)+1, int(p.Actions[i].With.Stage)+1)
		}
		for e := range p.Events.All() {
			renumber(&e.Stage)
			if e.Phase == traces.Forward && p.file.Ops[e.Op].Kind == record.Send {
				a.Stages = max(a.Stages, int(e.Stage)+2)
			}
		}
	}
}

func byStart(p part) []*record.Event {
	return slices.SortedStableFunc(p.Events.All(), func(e, f *record.Event) int { return cmp.Compare(e.Start, f.Start) })
}

func marksSteps(p part) bool {
	return slices.ContainsFunc(p.Actions, func(a record.Action) bool { return a.Step >= 0 })
}

// wrapMicrobatches makes micro-batch numbers come round again at each step, where they run on through a trace that marks no steps.
func (a *assembler) wrapMicrobatches() {
	i := slices.IndexFunc(a.parts, func(p part) bool {
		return slices.ContainsFunc(p.Actions, func(a record.Action) bool { return a.Stage == 0 })
	})
	if i < 0 || a.Stages < 2 || slices.ContainsFunc(a.parts, marksSteps) {
		return
	}
	firsts := fills(a.parts[i].Actions)
	if len(firsts) < 2 {
		return
	}
	first, period := firsts[0], firsts[1]-firsts[0]
	for n, mb := range firsts {
		if period < 2 || mb != first+int32(n)*period {
			return
		}
	}
	wrap := func(w *traces.Work) {
		if w.Microbatch > first {
			w.Microbatch = first + (w.Microbatch-first)%period
		}
	}
	for _, p := range a.parts {
		for i := range p.Actions {
			wrap(&p.Actions[i].Work)
			wrap(&p.Actions[i].With)
		}
		for e := range p.Events.All() {
			wrap(&e.Work)
		}
	}
	a.note(fmt.Sprintf("the trace marks no steps, and its pipeline drains after every %d micro-batches, so those are taken as a step; "+
		"if that is wrong, record the step, in a CSV as the column step", period))
}

// fills returns the micro-batch of each forward that a rank starts with no other's backward to come.
func fills(actions []record.Action) (firsts []int32) {
	if !stepsShareTimes(actions) {
		actions = slices.SortedStableFunc(slices.Values(actions), func(x, y record.Action) int { return cmp.Compare(x.Start, y.Start) })
	}
	open := 0
	for _, a := range actions {
		for _, w := range [...]traces.Work{a.Work, a.With} {
			switch w.Phase {
			case traces.Backward, traces.Dw:
				open--
			case traces.Forward:
				open++
				if open == 1 {
					firsts = append(firsts, w.Microbatch)
				}
			}
		}
	}
	return firsts
}

// numberSteps gives steps to a table of actions that has none: one starts wherever a row comes round again.
func numberSteps(p part) {
	if len(p.Actions) == 0 || marksSteps(p) {
		return
	}
	type row struct {
		traces.Work
		op int32
	}
	seen, step, ordinal := map[row]bool{}, int32(0), map[traces.Work][]int32{}
	var events []*record.Event
	if stepsShareTimes(p.Actions) { // only the order of the rows tells the steps apart
		events = slices.Collect(p.Events.All())
	} else {
		events = byStart(p)
		slices.SortStableFunc(p.Actions, func(x, y record.Action) int { return cmp.Compare(x.Start, y.Start) })
	}
	for _, e := range events {
		kind := p.file.Ops[e.Op].Kind
		if key := (row{e.Work, e.Op}); e.Microbatch >= 0 || e.Phase == traces.Update {
			if seen[key] {
				step++
				clear(seen)
			}
			seen[key] = true
		}
		e.Step = step
		if kind == record.Whole {
			ordinal[e.Work] = append(ordinal[e.Work], step)
		}
	}
	for i := range p.Actions {
		if steps := ordinal[p.Actions[i].Work]; len(steps) > 0 {
			p.Actions[i].Step, ordinal[p.Actions[i].Work] = steps[0], steps[1:]
		}
	}
}

// stepsShareTimes reports whether a rank seems to do the same work twice at once, as it does if the clock starts again at each step.
func stepsShareTimes(actions []record.Action) bool {
	sorted := slices.SortedFunc(slices.Values(actions), func(x, y record.Action) int {
		return cmp.Or(cmp.Compare(x.Stage, y.Stage), cmp.Compare(x.Phase, y.Phase), cmp.Compare(x.Start, y.Start))
	})
	for i := 1; i < len(sorted); i++ {
		if a, b := sorted[i-1], sorted[i]; a.Stage == b.Stage && a.Phase == b.Phase && b.Start < a.Start+(a.End-a.Start)/2 {
			return true
		}
	}
	return false
}

// labelTransfers gives a stage and a micro-batch to sends and receives that have
// none. In each direction they come in the order of the actions that they serve.
func (a *assembler) labelTransfers(p part) {
	type queue struct {
		step    int32
		forward bool
		kind    string
	}
	if len(p.Actions) == 0 {
		return
	}
	slices.SortStableFunc(p.Actions, func(x, y record.Action) int { return cmp.Compare(x.Start, y.Start) })
	served := map[queue][]traces.Work{}
	for _, action := range p.Actions {
		forward := action.Phase == traces.Forward
		receives, sends := action.Stage > 0, int(action.Stage) < a.Stages-1
		if !forward {
			receives, sends = sends, receives
		}
		for kind, has := range map[string]bool{record.Receive: receives, record.Send: sends} {
			if q := (queue{action.Step, forward, kind}); has && action.Phase != traces.Dw {
				served[q] = append(served[q], action.Work)
			}
		}
	}
	for _, e := range byStart(p) {
		kind := p.file.Ops[e.Op].Kind
		if e.Stage >= 0 || e.Phase == traces.Other || kind != record.Send && kind != record.Receive {
			continue
		}
		if q := (queue{e.Step, e.Phase == traces.Forward, kind}); len(served[q]) > 0 {
			e.Stage, e.Microbatch, served[q] = served[q][0].Stage, served[q][0].Microbatch, served[q][1:]
		} else {
			a.note("some sends or receives serve no recorded action; a rank of the pipeline may be missing")
			if kind == record.Send && q.forward {
				defer func(n int) { a.Stages = max(a.Stages, n) }(a.Stages + 1)
			}
		}
	}
}

// window is the extent of some events.
type window struct{ start, end time.Duration }

func widen(windows map[int32]window, step int32, start, end time.Duration) {
	if w, ok := windows[step]; ok {
		start, end = min(w.start, start), max(w.end, end)
	}
	windows[step] = window{start, end}
}

// separateSteps lays the steps end to end if the clock starts again at each.
// The time between them is not recorded, so it is in no figure.
func (a *assembler) separateSteps() {
	if !slices.ContainsFunc(a.parts, restarts) {
		return
	}
	windows := map[int32]window{}
	for _, p := range a.parts {
		for e := range p.Events.All() {
			widen(windows, e.Step, e.Start, e.End)
		}
	}
	shifts, now := map[int32]time.Duration{}, time.Duration(0)
	for _, step := range slices.Sorted(maps.Keys(windows)) {
		w := windows[step]
		shifts[step], now = now-w.start, now+w.end-w.start
	}
	for _, p := range a.parts {
		for e := range p.Events.All() {
			e.Start, e.End = e.Start+shifts[e.Step], e.End+shifts[e.Step]
		}
		for i := range p.Actions {
			action := &p.Actions[i]
			action.Start, action.End = action.Start+shifts[action.Step], action.End+shifts[action.Step]
		}
	}
}

// restarts reports whether a rank's step begins before the middle of the one before it.
func restarts(p part) bool {
	windows := map[int32]window{}
	for _, a := range p.Actions {
		if a.Step >= 0 {
			widen(windows, a.Step, a.Start, a.End)
		}
	}
	steps := slices.Sorted(maps.Keys(windows))
	for i := 1; i < len(steps); i++ {
		if w := windows[steps[i-1]]; windows[steps[i]].start < w.start+(w.end-w.start)/2 {
			return true
		}
	}
	return false
}

// steps returns the steps of a rank, in order of time.
func (a *assembler) steps(parts []part) []Step {
	var steps []Step
	for _, p := range parts {
		windows, shift := map[int32]window{}, p.Origin-a.origin
		for e := range p.Events.All() {
			if e.Step >= 0 {
				widen(windows, e.Step, e.Start+shift, e.End+shift)
			}
		}
		for _, action := range p.Actions {
			if action.Step >= 0 {
				widen(windows, action.Step, action.Start+shift, action.End+shift)
			}
		}
		for number, w := range windows {
			steps = append(steps, Step{int(number), w.start, w.end})
		}
	}
	slices.SortFunc(steps, func(s, t Step) int { return cmp.Or(cmp.Compare(s.Start, t.Start), cmp.Compare(s.Number, t.Number)) })
	return steps
}
