// Package lift turns a measured pipeline into a program, replays it, and answers what-if questions.
//
// Each action keeps its measured time and its place in its rank's order. When it starts is never
// copied: that follows from its input and the action before it, as it does in a compiled program.
package lift

import (
	"fmt"
	"slices"
	"time"

	"github.com/pipec-dev/pipec/schedule"
	"github.com/pipec-dev/pipec/traces"
	"github.com/pipec-dev/pipec/traces/measured"
)

// Pipeline is a measured run as the work that it did.
type Pipeline struct {
	trace  *measured.Trace
	stages int
	empty  map[int32]bool // stages of a simulated run that compute nothing
	ranks  int            // in one copy of the pipeline
	copies int
	kind   schedule.Kind // of its schedule, if that is known
	steps  []*step

	namesCalls    bool // the trace tells the pipeline's sends and receives from others
	recorded      bool // the trace times its transfers
	blocking      bool // a rank asks for an input only when it has nothing else to do
	blockingSends bool // and waits for its sends
	simulated     bool // pipec wrote it, and its actions are cut into pieces
	strangers     bool // some neighbours cannot be so, and a warning says it
	overheads     overheads
	aligned       time.Duration // the most that a clock was moved

	assumptions, warnings []string
}

// step is one training step of every worker, copy by copy and within a copy in pipeline order.
type step struct {
	number       int
	microbatches int
	measured     time.Duration
	warmUp       bool
	overlapped   bool // see ir.Program
	workers      []worker
}

// worker is what one rank does in a step.
type worker struct {
	rank          int      // index into the trace's ranks
	window        interval // of the step in the trace
	pieces        []piece
	before, after []chore
	transfers     map[message]time.Duration // of the inputs that cross ranks, without the waiting

	sends, receives map[message]interval // as recorded
	calls           []interval           // sends and receives that name no work, in order of their end
	offset          time.Duration        // added to its recorded times, to align its clock
}

// piece is an action, or a stretch of one that has its input or its output in its middle.
type piece struct {
	traces.Action                // as recorded
	time, recorded time.Duration // recorded is time before any what-if
	sends          bool          // the output leaves at its end, though more of the action follows
	continues      bool          // the action of the piece before it
}

// works yields the one or two works of a piece.
func (p *piece) works(yield func(traces.Work) bool) {
	if yield(p.Work) && p.With.Phase != traces.Other {
		yield(p.With)
	}
}

// chore is work done once a step: gradient sync, the optimizer.
type chore struct {
	interval // as recorded
	name     string
	computes bool
	meets    scope
	time     time.Duration // without the wait for the other members
}

// scope says which workers meet in a chore.
type scope uint8

const (
	alone scope = iota
	sameStage
	samePipeline
	everyone
)

// interval is a stretch of time, and the span of the trace that it was, if any.
type interval struct {
	start, end time.Duration
	span       traces.Ref
	recorded   bool // span is set
}

func (i interval) shifted(by time.Duration) interval {
	i.start, i.end = i.start+by, i.end+by
	return i
}

// message names the work that sends or reads an activation or its gradient.
type message struct {
	backward          bool
	stage, microbatch int32
}

// direction is 0 for an activation and 1 for a gradient.
func direction(m message) int {
	if m.backward {
		return 1
	}
	return 0
}

func messageOf(w traces.Work) message {
	return message{w.Phase != traces.Forward, w.Stage, w.Microbatch}
}

// source returns the work whose output w reads, if it is of another stage.
func (p *Pipeline) source(w traces.Work) (message, bool) {
	m := messageOf(w)
	for {
		if m.backward {
			m.stage++
		} else {
			m.stage--
		}
		if !p.empty[m.stage] {
			return m, w.Phase != traces.Dw && m.stage >= 0 && int(m.stage) < p.stages
		}
	}
}

// New lifts a trace whose actions are marked. Recover takes any.
func New(tr *measured.Trace) (*Pipeline, error) {
	p, err := assemble(tr)
	if err == nil {
		p.time()
		p.fit()
	}
	return p, err
}

// assemble finds the pipelines and their steps, with the times as they were recorded.
func assemble(tr *measured.Trace) (*Pipeline, error) {
	p := &Pipeline{trace: tr, stages: tr.Stages}
	ranks, err := p.arrange()
	if err != nil {
		return nil, err
	}
	if err := p.collect(ranks); err != nil {
		return nil, err
	}
	return p, nil
}

// time works out how long each action, transfer and chore takes without its waiting.
func (p *Pipeline) time() {
	if !p.trace.Measured && (p.ranks == 1 || len(p.steps[0].workers[0].sends) > 0) {
		p.liftSimulated(p.steps[0])
		p.kind = p.recordedKind()
		return
	}
	for _, s := range p.steps {
		p.followCalls(s)
		p.align(s)
		s.measured = s.span()
		p.timeChores(s)
	}
	p.noteAlignment()
	p.markWarmUp()
	p.kind = p.recordedKind()
	p.timeTransfers()
}

func (p *Pipeline) assume(format string, args ...any) {
	if s := fmt.Sprintf(format, args...); !slices.Contains(p.assumptions, s) {
		p.assumptions = append(p.assumptions, s)
	}
}

func (p *Pipeline) warn(format string, args ...any) {
	if s := fmt.Sprintf(format, args...); !slices.Contains(p.warnings, s) {
		p.warnings = append(p.warnings, s)
	}
}

func median[T ~int64 | ~float64](values []T) T {
	if len(values) == 0 {
		return 0
	}
	sorted, n := slices.Sorted(slices.Values(values)), len(values)
	return (sorted[(n-1)/2] + sorted[n/2]) / 2
}

func mean(values []time.Duration) (sum time.Duration) {
	for _, v := range values {
		sum += v
	}
	return sum / time.Duration(max(len(values), 1))
}
