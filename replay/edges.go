package replay

import (
	"cmp"
	"slices"
	"time"

	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/traces"
)

// junction is the state of an op that has edges to or from other runs, or is in a meeting.
type junction struct {
	stalled *lane         // on which its op waits
	waiting int           // edges in whose op has not ended
	readyAt time.Duration // when the last of the others lets it start
	cause   traces.Ref    // that edge's span
	send    *traces.Span  // that span, if it is a Send
	out     []edge
	meeting *gathering
}

type edge struct {
	to    *junction
	delay time.Duration
}

// gathering is a meeting and the lanes that have reached it.
type gathering struct {
	size    int
	arrived []*lane
}

// connect gives each op that has an edge or a meeting, in any run of its graph, a junction in all of them.
func (e *engine) connect() {
	open := func(r ir.Ref) {
		t := e.runs[r.Run].template
		if o := &t.ops[r.Op]; o.port == none {
			o.port, o.simple = t.ports, false
			t.ports++
		}
	}
	for _, x := range e.program.Edges {
		open(x.From)
		open(x.To)
	}
	for _, members := range e.program.Meetings {
		for _, r := range members {
			open(r)
		}
	}
	deal(e.runs, func(r *run) (*[]junction, int32) { return &r.junctions, r.template.ports })
	at := func(r ir.Ref) *junction {
		run := &e.runs[r.Run]
		return &run.junctions[run.ops[r.Op].port]
	}
	for _, x := range e.program.Edges {
		from, to := at(x.From), at(x.To)
		from.out = append(from.out, edge{to, x.Delay})
		to.waiting++
	}
	for _, members := range e.program.Meetings {
		g := &gathering{size: len(members)}
		for _, r := range members {
			at(r).meeting = g
		}
	}
}

func (t task) junction() *junction {
	if t.op.port == none {
		return nil
	}
	return &t.run.junctions[t.op.port]
}

// ready reports whether the transfers that t reads from have ended. Its other inputs ended before it was issued.
func (t task) ready() bool {
	for _, dep := range t.op.deps {
		if t.run.ended[dep] == notEnded {
			return false
		}
	}
	return true
}

// admits reports whether the op of j, which is first on l, may start now. If not, l waits.
func (j *junction) admits(l *lane, cause traces.Ref) bool {
	switch d := l.device; {
	case j.waiting > 0:
		j.stalled, l.state, l.at, l.cause = l, stalled, d.now, cause
		d.stalled++
	case j.readyAt > d.now:
		l.cause = j.cause
		l.set(delayed, j.readyAt)
	default:
		return true
	}
	return false
}

// signal tells the ops at the far ends of from's edges that its span has ended.
func (e *engine) signal(from *junction, now time.Duration, send *traces.Span, span traces.Ref) {
	for _, x := range from.out {
		to := x.to
		if at := now + x.delay; at >= to.readyAt {
			to.readyAt, to.cause, to.send = at, span, send
		}
		to.waiting--
		if to.waiting == 0 && to.stalled != nil {
			e.resume(to.stalled, delayed, to.readyAt, to.cause)
		}
	}
}

// resume ends l's wait for another run. Devices do not keep in step, so
// what it waited for may turn out to have come before it began to wait.
func (e *engine) resume(l *lane, state laneState, at time.Duration, cause traces.Ref) {
	if at > l.at {
		l.at, l.cause = at, cause
	}
	l.set(state, l.at)
	l.device.stalled--
	e.events.update(l.device)
}

// meet holds l's op until the last member arrives, whose cause is then that of all.
func (e *engine) meet(l *lane, g *gathering, cause traces.Ref) {
	l.state, l.at, l.cause = meeting, l.device.now, cause
	l.device.stalled++
	g.arrived = append(g.arrived, l)
	if len(g.arrived) < g.size {
		return
	}
	last := slices.MaxFunc(g.arrived, func(a, b *lane) int { return cmp.Compare(a.at, b.at) })
	for _, member := range g.arrived {
		e.resume(member, gathered, last.at, last.cause)
	}
}
