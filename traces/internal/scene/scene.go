// Package scene lays a timeline out for a trace viewer: processes, threads, nested slices,
// arrows and counters. The JSON and protobuf writers encode the same scene.
package scene

import (
	"fmt"
	"slices"
	"time"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/show/cause"
	"github.com/pipec-dev/pipec/traces"
)

// Scene is what a viewer shows of one timeline.
type Scene struct {
	*traces.Timeline
	Processes []Process // one for each rank
	Labels    []string  // of each op
	Note      string    // what is left out, if anything
	Spare     int       // the bytes of the limit that the events leave for the packed timeline

	teller  *cause.Teller
	limit   int    // bytes of JSON
	details bool   // ops carry their shapes and sizes
	ops     window // in which every op is drawn
	outline window // in which actions, bubbles, arrows and transfers between actions are
}

// window is a stretch of time. What starts in it is drawn.
type window struct{ from, to time.Duration }

func (w window) has(at time.Duration) bool { return w.from <= at && at < w.to }

// Process is a rank, or the overview.
type Process struct {
	Name    string
	ID      int // unique among processes and threads, and above 0
	Threads []Thread

	scene    *Scene // nil for the overview
	rank     int
	overview Thread // the rank's row in the overview
}

// Thread is a row of slices that nest.
type Thread struct {
	Name  string
	ID    int
	Scene *Scene

	summary bool // it is a row of the overview
	exposed bool // its boxes are of transfers
	boxes   []box
	spans   []traces.Span
	actions []traces.Action
	bubbles []traces.Wait
	tips    []Tip
}

// Slice is a box on a thread.
type Slice struct {
	Start, End time.Duration
	Op         int32  // whose label names it, or -1
	Name       string // if it is not an op
	Category   string
	Args       []Arg
	Tips       []Tip // the arrows that start or end at it
	Parent     bool  // later slices may lie inside it
}

// Arg is a detail that the viewer shows for the selected slice: Text, or else Number.
type Arg struct {
	Key, Text string
	Number    int64
}

// layOut numbers its arrows from *arrows on, and advances that.
func layOut(t *traces.Timeline, prefix string, arrowCount *int) *Scene {
	s := &Scene{Timeline: t, Labels: make([]string, len(t.Ops)), Processes: make([]Process, len(t.Ranks))}
	for i := range t.Ops {
		s.Labels[i] = cause.OpName(&t.Ops[i])
	}
	bubbles, tips := traces.Explain(t).Bubbles, arrows(t, arrowCount)
	s.teller = cause.New(t, bubbles)
	for i := range t.Ranks {
		n := 0
		for n < len(bubbles) && bubbles[n].Rank == i {
			n++
		}
		r, p := &t.Ranks[i], &s.Processes[i]
		*p = Process{Name: prefix + cause.RankName(r), Threads: threads(r, tips[i], bubbles[:n]), scene: s, rank: i}
		p.summarize()
		for k := range p.Threads {
			p.Threads[k].Scene = s
		}
		bubbles = bubbles[n:]
	}
	return s
}

// summarize adds the rows that sum a rank up: its phases, its exposed communication, and its row of the overview.
func (p *Process) summarize() {
	t := p.scene.Timeline
	r := &t.Ranks[p.rank]
	p.overview = Thread{Name: p.Name, Scene: p.scene, summary: true, actions: r.Actions}
	if runs := exposure(t, p.rank); len(runs) > 0 {
		p.Threads = append(p.Threads, Thread{Name: "exposed communication", boxes: runs, exposed: true})
	}
	main := mainLane(r)
	if main < 0 {
		return
	}
	switch runs := phases(t, r.Lanes[main].Spans); {
	case len(r.Actions) == 0:
		p.overview.boxes = runs
	case len(r.Lanes[main].Spans) > len(r.Actions):
		p.Threads = slices.Insert(p.Threads, 0, Thread{Name: "phase", boxes: runs})
	}
}

func threads(r *traces.Rank, tips []Tip, bubbles []traces.Wait) []Thread {
	var list []Thread
	main, nested := mainLane(r), false
	for i, l := range r.Lanes {
		th := Thread{Name: text.Printable(l.Name), spans: l.Spans}
		if th.Name == "" {
			th.Name = fmt.Sprint("lane ", i)
		}
		if i == main && nests(l.Spans, r.Actions) {
			th.actions, th.tips, nested = r.Actions, tips, true
		}
		list = append(list, th)
	}
	if !nested && len(r.Actions) > 0 {
		list = slices.Insert(list, 0, Thread{Name: "actions", actions: r.Actions, tips: tips})
	}
	if len(bubbles) > 0 {
		list = append(list, Thread{Name: "bubbles", bubbles: bubbles})
	}
	return list
}

// mainLane returns the index of the rank's first compute lane, or -1.
func mainLane(r *traces.Rank) int {
	return slices.IndexFunc(r.Lanes, func(l traces.Lane) bool { return l.Kind == traces.Compute })
}

// nests reports whether no span crosses the edge of an action. A viewer drops slices that overlap in part.
func nests(spans []traces.Span, actions []traces.Action) bool {
	lane := traces.Lane{Spans: spans}
	for _, a := range actions {
		for _, edge := range [...]time.Duration{a.Start, a.End} {
			if i := lane.Search(edge); i < len(spans) && spans[i].Start < edge {
				return false
			}
		}
	}
	return true
}

// Draw visits a thread's slices in order of their starts, a parent before what it holds.
// The slice is valid only during the call. Slices of no length are left out: a
// viewer would take one for the parent of the slice that starts with it.
func (th *Thread) Draw(visit func(*Slice)) {
	var sl Slice
	s := th.Scene
	actions, tips := th.actions, th.tips
	emit := func() {
		for len(tips) > 0 && tips[0].At < sl.Start {
			tips = tips[1:]
		}
		sl.Tips = sl.Tips[:0]
		for i := 0; i < len(tips) && tips[i].At < sl.End; i++ {
			if s.onAction(th, tips[i]) == sl.Parent {
				sl.Tips = append(sl.Tips, tips[i])
			}
		}
		visit(&sl)
	}
	drawActions := func(until time.Duration) {
		for ; len(actions) > 0 && actions[0].Start <= until; actions = actions[1:] {
			if a := &actions[0]; a.End > a.Start && s.outline.has(a.Start) {
				sl.action(a, th.summary)
				emit()
			}
		}
	}
	for i := range th.spans {
		span := &th.spans[i]
		drawActions(span.Start)
		if span.End > span.Start && (s.ops.has(span.Start) || s.inOutline(th, i) && s.outline.has(span.Start)) {
			s.op(&sl, span)
			emit()
		}
	}
	drawActions(forever)
	for i := range th.boxes {
		if b := &th.boxes[i]; b.end > b.start && s.ops.has(b.start) {
			sl.box(b, th)
			emit()
		}
	}
	for i := range th.bubbles {
		if w := &th.bubbles[i]; s.outline.has(w.Start) {
			s.bubble(&sl, w)
			emit()
		}
	}
}

// inOutline reports whether a span is drawn even where ops are not. Those at
// the two ends of a lane are, so that the trace is as long as the step.
func (s *Scene) inOutline(th *Thread, i int) bool {
	op := &s.Ops[th.spans[i].Op]
	return op.Traffic == traces.PP || op.Phase == traces.Update || len(th.actions) == 0 && (i == 0 || i == len(th.spans)-1)
}

func (sl *Slice) box(b *box, th *Thread) {
	*sl = Slice{Start: b.start, End: b.end, Op: -1, Args: sl.Args[:0]}
	switch {
	case th.exposed:
		sl.Name, sl.Category = "exposed "+b.traffic.String(), "exposed"
	case th.summary:
		sl.Name, sl.Category = workName(b.work, traces.Work{}), "overview"
	default:
		sl.Name, sl.Category = workName(b.work, traces.Work{}), "phase"
	}
}

func (sl *Slice) action(a *traces.Action, inOverview bool) {
	*sl = Slice{Start: a.Start, End: a.End, Op: -1, Name: workName(a.Work, a.With), Category: "action", Args: sl.Args[:0], Parent: true}
	if inOverview {
		sl.Category = "overview"
	}
	sl.text("action", a.String())
	sl.work(a.Work, "phase", "stage", "microbatch")
	if a.With.Phase != traces.Other {
		sl.work(a.With, "with_phase", "with_stage", "with_microbatch")
	}
}

func (sl *Slice) work(w traces.Work, phase, stage, microbatch string) {
	sl.text(phase, w.Phase.String())
	sl.number(stage, int64(w.Stage), 0)
	sl.number(microbatch, int64(w.Microbatch), 0)
}

func (s *Scene) op(sl *Slice, span *traces.Span) {
	sl.Start, sl.End, sl.Op, sl.Name, sl.Category, sl.Args, sl.Parent = span.Start, span.End, span.Op, "", "", sl.Args[:0], false
	if s.details {
		op := &s.Ops[span.Op]
		sl.Category = text.Printable(op.Kind)
		sl.number("stage", int64(op.Stage), 0)
		sl.number("microbatch", int64(span.Microbatch), 0)
		sl.text("shape", text.Printable(op.Shape))
		sl.number("flops", op.FLOPs, 1)
		sl.number("bytes", op.Bytes, 1)
		if op.Traffic != traces.NoTraffic {
			sl.text("traffic", op.Traffic.String())
		}
	}
}

func (s *Scene) bubble(sl *Slice, w *traces.Wait) {
	*sl = Slice{Start: w.Start, End: w.End, Op: -1, Name: "bubble: " + w.Class.String(), Category: "bubble", Args: sl.Args[:0]}
	sl.text("why", s.teller.Reason(*w))
	sl.text("waits_for", s.teller.Span(w.For))
	sl.text("origin", s.teller.Origin(*w))
	if w.Critical {
		sl.text("critical_path", "yes")
	}
}

func (sl *Slice) text(key, value string) {
	if value != "" {
		sl.Args = append(sl.Args, Arg{Key: key, Text: value})
	}
}

func (sl *Slice) number(key string, value, least int64) {
	if value >= least {
		sl.Args = append(sl.Args, Arg{Key: key, Number: value})
	}
}
