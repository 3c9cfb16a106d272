package replay

import (
	"math"
	"time"

	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/traces"
)

// sprint runs the next kernels of d's action back to back, for as long as each ends before anything else
// happens on d. That is most kernels, and it is what issue, start and finish would do, without their events.
// No other device may be able to affect d. It returns the span that ended last.
func (e *engine) sprint(d *device, cause traces.Ref) traces.Ref {
	l, in := &d.lanes[ir.ComputeLane], &d.instances[0]
	if l.state != idle || len(l.queue) > 0 {
		return cause
	}
	horizon := time.Duration(math.MaxInt64)
	if d.timed != 0 {
		horizon = d.next().at
	}
	plain, began := d.speed == 1 && d.slowdown == 1, d.slot
	for _, slot := range in.Block.Slots[d.slot:] {
		r := &e.runs[in.Runs[slot.Part]]
		t := task{r, &r.ops[slot.Op], false}
		o := t.op
		if o.lane != ir.ComputeLane || !o.simple || slot.Async || r.times != nil || !t.ready() {
			break
		}
		start, length := d.now, o.time
		if !plain {
			length = time.Duration(float64(length)*d.slowdown/d.speed + 0.5)
		}
		if length == 0 || start+length >= horizon || o.launch != 0 && !e.launch(d, r, o, cause) {
			break
		}
		d.slot++
		l.record(o.info, r.microbatch, start+length, cause)
		d.allocate(t)
		d.now, d.peak, cause = start+length, max(d.peak, d.held), l.cause
		if o.watch != none {
			r.ended[o.watch] = d.now
		}
		d.free(t)
		if e.watch != nil {
			e.show(d, t, start)
		}
	}
	if d.slot > began {
		d.last = max(d.last, d.now)
		if d.rank != nil {
			d.rank.Actions[len(d.rank.Actions)-1].End = d.now
		}
	}
	return cause
}
