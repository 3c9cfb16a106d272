package replay

import (
	"time"

	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/traces"
)

// junction is the state of an op that has edges to or from other runs, or is in a meeting.
type junction struct {
	device  *device
	waiting int           // edges in whose op has not ended
	readyAt time.Duration // when the last of the others lets it start
	cause   traces.Ref    // that edge's span
	sent    bool          // which is a Send
	out     []edge
	meeting *gathering
}

type edge struct {
	to    int32
	delay time.Duration
}

// gathering is a meeting and the lanes that have reached it.
type gathering struct {
	size    int
	arrived []*lane
}

func (e *engine) connect() {
	at := func(r ir.Ref) int32 {
		slot := &e.junction[e.runs[r.Run].opBase+r.Op]
		if *slot == 0 {
			e.junctions = append(e.junctions, junction{device: &e.devices[e.program.Runs[r.Run].Device]})
			*slot = int32(len(e.junctions))
		}
		return *slot - 1
	}
	e.junctions = make([]junction, 0, 2*len(e.program.Edges))
	for _, x := range e.program.Edges {
		from, to := at(x.From), at(x.To)
		e.junctions[from].out = append(e.junctions[from].out, edge{to, x.Delay})
		e.junctions[to].waiting++
	}
	for _, members := range e.program.Meetings {
		g := &gathering{size: len(members)}
		for _, r := range members {
			j := at(r)
			e.junctions[j].meeting = g
		}
	}
}

func (e *engine) junctionOf(t task) *junction {
	if j := e.junction[t.run.opBase+t.op.index]; j != 0 {
		return &e.junctions[j-1]
	}
	return nil
}

// signal tells the ops at the far ends of from's edges that its span has ended.
func (e *engine) signal(from *junction, sent bool, span traces.Ref) {
	for _, x := range from.out {
		to := &e.junctions[x.to]
		if at := e.now + x.delay; at >= to.readyAt {
			to.readyAt, to.cause, to.sent = at, span, sent
		}
		if to.waiting--; to.waiting == 0 {
			e.woken = append(e.woken, wake{to.device, span})
		}
	}
}

// meet holds l's op until the last member arrives, whose cause is then that of all.
func (e *engine) meet(l *lane, g *gathering, cause traces.Ref) {
	l.state = meeting
	if g.arrived = append(g.arrived, l); len(g.arrived) == g.size {
		for _, member := range g.arrived {
			e.start(member, cause)
		}
	}
}
