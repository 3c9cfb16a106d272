package events

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/pipec-dev/pipec/traces"
	"github.com/pipec-dev/pipec/traces/internal/host"
	"github.com/pipec-dev/pipec/traces/internal/record"
)

// addMarkedCPU makes a span of each marker of a pipeline that ran on CPUs.
// Its communication is the time to post sends and receives; a wait for input is idle time.
func (r *reader) addMarkedCPU(rank *record.Rank, marks *host.Marks) {
	// A gloo:recv lasts until the rank has waited for it, which it does first thing in the action that reads it.
	var arrivals []time.Duration
	for _, a := range marks.Regions {
		if a.Name == "gloo:recv" {
			arrivals = append(arrivals, a.End)
		}
	}
	slices.Sort(arrivals)
	for _, a := range marks.Actions {
		e := record.Event{Start: a.Start, End: a.End, Work: a.On(rank.ID), Step: marks.Step(a.Start)}
		if a.Kind != record.Whole {
			e.Op = r.file.Op(record.Op{Name: "post " + a.Kind, Kind: record.Post, Class: record.Comm, Traffic: traces.PP})
			e.Lane = rank.Lane("posts")
			if a.Kind == record.Send && e.Phase == traces.Forward {
				r.file.Stages = max(r.file.Stages, int(e.Stage)+2)
			}
			rank.Add(e)
			continue
		}
		if i, _ := slices.BinarySearch(arrivals, a.End); i > 0 {
			e.Start = max(e.Start, arrivals[i-1])
		}
		e.Op, e.Lane = r.file.Op(record.Op{Name: e.Phase.String(), Kind: record.Whole}), rank.Lane("compute")
		rank.Add(e)
		rank.Actions = append(rank.Actions, record.Action{
			Action: traces.Action{Start: e.Start, End: e.End, Work: e.Work, With: a.With}, Step: e.Step,
		})
	}
}

// addOperators makes a span of each outermost operator and each call of gloo, for a run on CPUs with no markers.
func (r *reader) addOperators(rank *record.Rank, marks *host.Marks) {
	var operators []operator
	for o := range r.kineto.operators.All() {
		operators = append(operators, *o)
	}
	slices.SortFunc(operators, func(a, b operator) int {
		return cmp.Or(cmp.Compare(a.tid, b.tid), cmp.Compare(a.start, b.start), cmp.Compare(b.end, a.end))
	})
	ops := map[string]int32{}
	add := func(name, lane string, start, end time.Duration, phase traces.Phase) {
		if _, ok := ops[name]; !ok {
			ops[name] = r.file.Op(r.file.Rules.Kernel(name))
		}
		e := record.Event{Start: start, End: end, Work: record.NoWork, Op: ops[name], Step: marks.Step(start), Lane: rank.Lane(lane)}
		e.Phase = phase
		rank.Add(e)
	}
	outer := operator{tid: -1}
	for _, o := range operators {
		if o.tid == outer.tid && o.end <= outer.end {
			continue
		}
		outer = o
		name, backward := strings.CutPrefix(r.strings[o.name], host.AutogradPrefix)
		phase := traces.Other
		if backward {
			phase = traces.Backward
		}
		if !strings.HasPrefix(name, "c10d::") { // these only hand work to gloo
			add(name, "thread "+r.strings[o.tid], o.start, o.end, phase)
		}
	}
	for _, a := range marks.Regions {
		if strings.HasPrefix(a.Name, "gloo:") {
			add(a.Name, "gloo", a.Start, a.End, traces.Other)
		}
	}
	r.file.Notef("the trace has no device kernels, so compute is the host's outermost operators, and communication is gloo's calls with their waiting")
}
