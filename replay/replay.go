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

	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/traces"
)

// Run replays p, which must pass its Check. It fails only if p deadlocks.
func Run(p *ir.Program) (*traces.Timeline, error) {
	e := newEngine(p)
	for i := range e.devices {
		d := &e.devices[i]
		e.advance(d, traces.None)
		e.events.update(d)
	}
	for len(e.events) > 0 {
		d := e.events[0].device
		e.step(d)
		// A device that waits for no other, and shares no link, cannot be affected by
		// what they do next. Letting it run on keeps its ops in the processor's cache.
		for d.stalled == 0 && !e.coupled && d.timed != 0 {
			e.step(d)
		}
		e.events.update(d)
	}
	if err := e.deadlock(); err != nil {
		return nil, err
	}
	return e.timeline(), nil
}

// step takes d to its next event.
func (e *engine) step(d *device) {
	l := d.next()
	d.now = l.at
	d.timed &^= 1 << l.kind
	switch l.state {
	case gathered:
		e.start(l, l.cause)
		return
	case running:
		e.finish(l)
	}
	l.state = idle
	e.advance(d, l.cause)
}

// advance starts all that can start on d now. cause is the span that has just ended.
func (e *engine) advance(d *device, cause traces.Ref) {
	for {
		for waiting := d.queued; waiting != 0; {
			l := &d.lanes[bits.TrailingZeros(waiting)]
			if waiting &= waiting - 1; l.state == idle && e.try(l, cause) {
				waiting = d.queued // an op that takes no time may have released others
			}
		}
		if d.blocked || d.lanes[hostLane].state != idle || !e.issue(d, cause) {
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

// try starts the first op in l's queue, if all it needs is there, and reports whether that has ended already.
func (e *engine) try(l *lane, cause traces.Ref) bool {
	t := l.queue[l.head]
	for _, dep := range t.op.deps {
		if e.ended[t.run.opBase+dep] == notEnded {
			return false
		}
	}
	j := e.junctionOf(t)
	if j != nil && !j.admits(l, cause) {
		return false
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
	return t.op.instant()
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
	} else if j != nil && j.send != nil {
		d.arrivals = append(d.arrivals, traces.Span{Start: j.send.Start, End: j.send.End, Op: t.op.info, Microbatch: t.run.microbatch, Cause: j.cause})
	}
	e.allocate(d, t)
	e.release(d, t, cause)
}

func (e *engine) start(l *lane, cause traces.Ref) {
	d, t := l.device, l.current
	length := t.op.time
	if t.run.times != nil {
		length = t.run.times[t.op.index]
	}
	l.record(traces.Span{Start: d.now, Op: t.op.info, Microbatch: t.run.microbatch, Cause: cause})
	e.allocate(d, t)
	l.since, l.work, l.speed = d.now, float64(length), 1
	if l.kind == ir.ComputeLane {
		l.work *= d.slowdown
		l.speed = d.computeSpeed()
		d.beginAction(d.now)
	}
	l.set(running, l.end())
	if l.kind != ir.ComputeLane {
		e.share(l, +1)
	}
}

func (e *engine) finish(l *lane) {
	d := l.device
	l.spans[len(l.spans)-1].End = d.now
	if l.kind != ir.ComputeLane {
		e.share(l, -1)
	} else if d.acting {
		d.rank.Actions[len(d.rank.Actions)-1].End = d.now
	}
	e.release(d, l.current, l.cause)
}

// release marks t as ended, for its readers, its edges and the device that waits on it.
func (e *engine) release(d *device, t task, span traces.Ref) {
	e.ended[t.run.opBase+t.op.index] = d.now
	e.free(d, t)
	if t.op.drains {
		d.lanes[t.op.lane].draining--
	}
	if !t.async {
		d.blocked = false
	}
	if j := e.junctionOf(t); j != nil {
		var send *traces.Span
		if t.op.kind == ir.Send {
			send = &d.lanes[t.op.lane].spans[span.Index]
		}
		e.signal(j, d.now, send, span)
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
	return fmt.Errorf("the program deadlocks; among the ops that wait are\n  %s", strings.Join(stuck, "\n  "))
}
