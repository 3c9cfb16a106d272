// Package replay runs an ir.Program on an event engine and returns its timeline.
//
// Each device issues its ops in program order. It waits for each to end, except
// for asynchronous transfers, which queue on their lanes. An op starts when it is
// first on its lane, its inputs are there, and the host has launched it. Transfers
// that meet on a link share it, and compute slows while transfers run beside it.
package replay

import (
	"fmt"
	"math/bits"
	"strings"
	"time"

	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/traces"
)

// Run replays p, which must pass its Check. It fails only if p deadlocks.
func Run(p *ir.Program) (*traces.Timeline, error) {
	e := newEngine(p)
	for d := range e.devices {
		e.advance(&e.devices[d], traces.None)
	}
	for {
		for i := 0; i < len(e.woken); i++ {
			e.advance(e.woken[i].device, e.woken[i].cause)
		}
		e.woken = e.woken[:0]
		l, at := e.events.pop()
		if l == nil {
			break
		}
		e.now = at
		if l.state == running {
			e.finish(l)
		}
		l.state = idle
		e.advance(l.device, l.cause)
	}
	if err := e.deadlock(); err != nil {
		return nil, err
	}
	return e.timeline(), nil
}

// launchQueue is how many ops the host can be ahead of its device. CUDA's launch queue holds 1024.
const launchQueue = 1024

const notEnded time.Duration = -1

type engine struct {
	program *ir.Program
	out     *traces.Timeline
	now     time.Duration
	events  events
	woken   []wake
	devices []device
	runs    []run
	fabric  fabric

	// Side tables, indexed by a run's base plus an op or a tensor of its graph.
	ended    []time.Duration
	junction []int32 // 1 + an index into junctions, or 0
	tensors  []tensor

	junctions      []junction
	launchOp, sync int32 // in out.Ops: the two reasons to wait for the host
}

// wake is a device that has something new to look at, and the span that brought it.
type wake struct {
	device *device
	cause  traces.Ref
}

type device struct {
	id       uint16
	rank     *traces.Rank
	slowdown float64
	lanes    [ir.Lanes]lane
	queued   uint // a bit for each lane that has ops waiting
	moving   uint // a bit for each lane on which a transfer runs

	instances []ir.Instance // not yet issued in full
	slot      int           // the next one of instances[0]
	blocked   bool          // on an op that is not asynchronous
	acting    bool          // instances[0] has begun to compute

	host     lane          // its one event is the launch that the device waits for
	hostTime time.Duration // when the host launched, or will launch, its latest op
	launched bool          // hostTime counts the next slot already
	synced   bool          // the host has waited for the device since the last launch
	issues   int
	issuedAt []time.Duration // a ring of the last launchQueue ops

	arrivals []traces.Span
}

type laneState uint8

const (
	idle    laneState = iota
	running           // its event is the end of current
	delayed           // its event is the end of a latency, or of a launch
	meeting           // current waits for the other members
)

type lane struct {
	device   *device
	kind     ir.Lane
	index    uint16 // in the rank's lanes
	state    laneState
	queue    []task
	head     int
	current  task
	draining int        // ops that drain, issued and not ended
	cause    traces.Ref // what its event gives as the cause of whatever it releases
	spans    []traces.Span

	// An op with work left at time since proceeds at speed.
	work, speed float64
	since       time.Duration

	order int32 // breaks ties between events, so that runs repeat
	heap  int32 // 1 + its place among the events, or 0
}

// task is an op of a run that has been issued.
type task struct {
	run   *run
	op    *op
	async bool
}

// advance starts all that can start on d now. cause is the span that has just ended.
func (e *engine) advance(d *device, cause traces.Ref) {
	for {
		for waiting := d.queued; waiting != 0; waiting &= waiting - 1 {
			if l := &d.lanes[bits.TrailingZeros(waiting)]; l.state == idle {
				e.try(l, cause)
			}
		}
		if d.blocked || d.host.state != idle || !e.issue(d, cause) {
			return
		}
	}
}

// issue puts d's next op on its lane, and reports whether it could.
func (e *engine) issue(d *device, cause traces.Ref) bool {
	for len(d.instances) > 0 && d.slot == len(d.instances[0].Block.Slots) {
		d.instances, d.slot, d.acting = d.instances[1:], 0, false
	}
	if len(d.instances) == 0 {
		return false
	}
	in := &d.instances[0]
	slot := in.Block.Slots[d.slot]
	r := &e.runs[in.Runs[slot.Part]]
	o := &r.ops[slot.Op]
	l := &d.lanes[o.lane]
	if o.drains && l.draining > 0 {
		return false
	}
	if !e.launch(d, r, o, cause) {
		return false
	}
	if o.drains {
		l.draining++
	}
	l.queue = append(l.queue, task{r, o, slot.Async})
	d.queued |= 1 << o.lane
	d.blocked = !slot.Async
	d.slot++
	return true
}

// launch charges the host for o, and reports whether o has been launched by now.
func (e *engine) launch(d *device, r *run, o *op, cause traces.Ref) bool {
	if o.launch == 0 || o.kind == ir.Sync {
		return true
	}
	ring := d.issues % launchQueue
	if !d.launched {
		if ring == len(d.issuedAt) {
			d.issuedAt = append(d.issuedAt, 0)
		}
		d.hostTime = max(d.hostTime, d.issuedAt[ring]) + o.launch
		d.launched = true
	}
	if d.hostTime > e.now {
		why := e.launchOp
		if d.synced {
			why = e.sync
		}
		d.host.record(traces.Span{Start: e.now, End: d.hostTime, Op: why, Microbatch: r.microbatch, Cause: cause})
		d.host.state = delayed
		e.events.set(&d.host, d.hostTime)
		return false
	}
	d.issuedAt[ring] = e.now
	d.issues++
	d.launched, d.synced = false, false
	return true
}

// try starts the first op in l's queue, if all it needs is there.
func (e *engine) try(l *lane, cause traces.Ref) {
	t := l.queue[l.head]
	for _, dep := range t.op.deps {
		if e.ended[t.run.opBase+dep] == notEnded {
			return
		}
	}
	j := e.junctionOf(t)
	if j != nil && j.waiting > 0 {
		return
	}
	if j != nil && j.readyAt > e.now {
		l.state, l.cause = delayed, j.cause
		e.events.set(l, j.readyAt)
		return
	}
	if l.head++; l.head == len(l.queue) {
		l.queue, l.head = l.queue[:0], 0
		l.device.queued &^= 1 << l.kind
	}
	l.current = t
	switch {
	case t.op.instant():
		e.pass(l, j, cause)
	case j != nil && j.meeting != nil:
		e.meet(l, j.meeting, cause)
	default:
		e.start(l, cause)
	}
}

// pass carries out an op that takes no device time, and so is the cause of nothing.
func (e *engine) pass(l *lane, j *junction, cause traces.Ref) {
	d, t := l.device, l.current
	if t.op.kind == ir.Sync {
		for _, dep := range t.op.deps {
			d.hostTime = max(d.hostTime, e.ended[t.run.opBase+dep])
		}
		d.hostTime += t.op.launch
		d.synced = true
	} else if j != nil && j.sent {
		send := e.devices[j.cause.Rank].span(j.cause)
		d.arrivals = append(d.arrivals, traces.Span{Start: send.Start, End: send.End, Op: t.op.info, Microbatch: t.run.microbatch, Cause: j.cause})
	}
	e.allocate(d, t)
	e.release(d, t, cause)
	if d.queued != 0 {
		e.woken = append(e.woken, wake{d, cause})
	}
}

func (e *engine) start(l *lane, cause traces.Ref) {
	d, t := l.device, l.current
	length := t.op.time
	if t.run.times != nil {
		length = t.run.times[t.op.index]
	}
	l.record(traces.Span{Start: e.now, Op: t.op.info, Microbatch: t.run.microbatch, Cause: cause})
	e.allocate(d, t)
	l.state, l.since, l.work, l.speed = running, e.now, float64(length), 1
	if l.kind == ir.ComputeLane {
		l.work *= d.slowdown
		l.speed = d.computeSpeed()
		d.beginAction(e.now)
	}
	e.events.set(l, l.end())
	if l.kind != ir.ComputeLane {
		e.share(l, +1)
	}
}

func (e *engine) finish(l *lane) {
	d := l.device
	l.spans[len(l.spans)-1].End = e.now
	if l.kind != ir.ComputeLane {
		e.share(l, -1)
	} else if d.acting {
		d.rank.Actions[len(d.rank.Actions)-1].End = e.now
	}
	e.release(d, l.current, l.cause)
}

// release marks t as ended, for its readers, its edges and the device that waits on it.
func (e *engine) release(d *device, t task, span traces.Ref) {
	e.ended[t.run.opBase+t.op.index] = e.now
	e.free(d, t)
	if t.op.drains {
		d.lanes[t.op.lane].draining--
	}
	if !t.async {
		d.blocked = false
	}
	if j := e.junctionOf(t); j != nil {
		e.signal(j, t.op.kind == ir.Send, span)
	}
}

// record adds a span to l, and makes it the cause of what l's next event releases.
func (l *lane) record(s traces.Span) {
	l.cause = traces.Ref{Rank: l.device.id, Lane: l.index, Index: int32(len(l.spans))}
	l.spans = append(l.spans, s)
}

// deadlock names what each stuck device waits on.
func (e *engine) deadlock() error {
	const shown = 8
	var stuck []string
	for i := range e.devices {
		for k := range e.devices[i].lanes {
			l := &e.devices[i].lanes[k]
			t := l.current
			if l.state != meeting {
				if l.head == len(l.queue) {
					continue
				}
				t = l.queue[l.head]
			}
			if len(stuck) < shown {
				stuck = append(stuck, e.program.Describe(ir.Ref{Run: t.run.id, Op: t.op.index}))
			}
		}
	}
	if stuck == nil {
		return nil
	}
	return fmt.Errorf("the program deadlocks at %v; among the ops that wait are\n  %s", e.now, strings.Join(stuck, "\n  "))
}
