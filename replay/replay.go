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
	"slices"
	"strings"
	"time"

	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/traces"
)

// Run replays p, which must pass its Check. It fails only if p deadlocks.
func Run(p *ir.Program) (*traces.Timeline, error) {
	e := newEngine(p, &traces.Timeline{Name: p.Name, Ranks: make([]traces.Rank, len(p.Devices))})
	if err := e.run(); err != nil {
		return nil, err
	}
	return e.timeline(), nil
}

// Kernel is an op of the compute lane that has just ended.
type Kernel struct {
	ir.Ref
	Start, End time.Duration
	Peak, Held int64 // bytes on its device: the most since the kernel before it ended, and those left now
}

// Measure returns the step and each device's peak memory, exactly as the timeline of Run would give them.
// It records no timeline, so it takes less time and little memory. It shows watch each kernel, unless that is nil.
func Measure(p *ir.Program, watch func(Kernel)) (step time.Duration, peaks []int64, err error) {
	e := newEngine(p, nil)
	e.watch = watch
	if err := e.run(); err != nil {
		return 0, nil, err
	}
	for i := range e.devices {
		d := &e.devices[i]
		peaks = append(peaks, max(d.peak, d.earlierPeak, d.held))
	}
	return e.length(), peaks, nil
}

func (e *engine) run() error {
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
	return e.deadlock()
}

// step takes d to its next event.
func (e *engine) step(d *device) {
	l := d.next()
	if l.at > d.now { // only now has all that dies at the last moment made room
		d.peak = max(d.peak, d.held)
	}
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
			waiting &= waiting - 1
			if l.state == idle && e.try(l, cause) {
				waiting = d.queued // an op that takes no time may have released others
			}
		}
		if d.blocked || d.lanes[hostLane].state != idle {
			return
		}
		if d.acting && d.stalled == 0 && !e.coupled {
			cause = e.sprint(d, cause)
		}
		if d.lanes[hostLane].state != idle || !e.issue(d, cause) {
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
	if o.launch != 0 && !e.launch(d, r, o, cause) {
		return false
	}
	if o.drains {
		l.draining++
	}
	d.blocked = !slot.Async
	d.slot++
	t := task{r, o, slot.Async}
	if o.simple && l.state == idle && len(l.queue) == 0 && t.ready() { // as most are: it need not queue
		l.current = t
		e.start(l, cause)
		return true
	}
	l.queue = append(l.queue, t)
	d.queued |= 1 << o.lane
	return true
}

// try starts the first op in l's queue, if all it needs is there, and reports whether that has ended already.
func (e *engine) try(l *lane, cause traces.Ref) bool {
	t := l.queue[l.head]
	if !t.ready() {
		return false
	}
	j := t.junction()
	if j != nil && !j.admits(l, cause) {
		return false
	}
	l.head++
	if l.head == len(l.queue) {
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
			d.hostTime = max(d.hostTime, t.run.ended[dep])
		}
		d.hostTime += t.op.launch
		d.synced = true
	} else if j != nil && j.send != nil {
		d.arrivals = append(d.arrivals, traces.Span{Start: j.send.Start, End: j.send.End, Op: t.op.info, Microbatch: t.run.microbatch, Cause: j.cause})
	}
	if t.op.kind == ir.Receive && t.op.launch > 0 { // a blocking one
		d.hostTime, d.synced = max(d.hostTime, d.now)+t.op.launch, true
	}
	d.allocate(t)
	e.release(d, t, cause)
}

func (e *engine) start(l *lane, cause traces.Ref) {
	d, t := l.device, l.current
	length := t.op.time
	if t.run.times != nil {
		length = t.run.times[t.op.index]
	}
	l.record(t.op.info, t.run.microbatch, 0, cause)
	d.allocate(t)
	l.since, l.work, l.speed = d.now, float64(length), 1
	if l.kind != ir.ComputeLane {
		l.set(running, d.now+length)
		e.share(l, +1)
		return
	}
	l.started = d.now
	if !d.acting {
		d.beginAction()
	}
	if d.speed == 1 && d.slowdown == 1 { // which saves a division
		l.set(running, d.now+length)
		return
	}
	l.work, l.speed = l.work*d.slowdown, d.speed
	l.set(running, l.end())
}

func (e *engine) finish(l *lane) {
	d := l.device
	d.last = max(d.last, d.now)
	if l.kind != ir.ComputeLane {
		e.share(l, -1)
	}
	if d.rank != nil {
		l.spans[len(l.spans)-1].End = d.now
		if l.kind == ir.ComputeLane && d.acting {
			d.rank.Actions[len(d.rank.Actions)-1].End = d.now
		}
	}
	e.release(d, l.current, l.cause)
	if e.watch != nil && l.kind == ir.ComputeLane {
		e.show(d, l.current, l.started)
	}
}

// show gives the watcher a kernel that has just ended.
func (e *engine) show(d *device, t task, started time.Duration) {
	e.watch(Kernel{ir.Ref{Run: t.run.id, Op: t.op.index}, started, d.now, d.peak, d.held})
	d.peak, d.earlierPeak = 0, max(d.earlierPeak, d.peak)
}

// release marks t as ended, for its readers, its edges and the device that waits on it.
func (e *engine) release(d *device, t task, span traces.Ref) {
	if t.op.watch != none {
		t.run.ended[t.op.watch] = d.now
	}
	d.free(t)
	if t.op.drains {
		d.lanes[t.op.lane].draining--
	}
	if !t.async {
		d.blocked = false
	}
	if j := t.junction(); j != nil {
		var send *traces.Span
		if t.op.kind == ir.Send && d.rank != nil {
			send = &d.lanes[t.op.lane].spans[span.Index]
		}
		e.signal(j, d.now, send, span)
	}
}

// record adds a span that starts now to l, and makes it the cause of what l's next event releases.
func (l *lane) record(op, microbatch int32, end time.Duration, cause traces.Ref) {
	d := l.device
	d.first = min(d.first, d.now)
	if d.rank != nil {
		l.cause = traces.Ref{Rank: d.id, Lane: l.index, Index: int32(len(l.spans))}
		s := next(&l.spans)
		s.Start, s.End, s.Op, s.Microbatch, s.Cause = d.now, end, op, microbatch, cause
	}
}

// next lengthens a list by one. Filling that in place is faster than copying a value into it.
func next[T any](list *[]T) *T {
	n := len(*list)
	if n == cap(*list) {
		*list = slices.Grow(*list, 1)
	}
	*list = (*list)[:n+1]
	return &(*list)[n]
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
