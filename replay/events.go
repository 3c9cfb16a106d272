package replay

import (
	"math/bits"
	"time"
)

// set gives l an event, in place of any it has.
func (l *lane) set(state laneState, at time.Duration) {
	l.state, l.at = state, at
	l.device.timed |= 1 << l.kind
}

// next is the lane with d's earliest event. It must have one.
func (d *device) next() *lane {
	first := &d.lanes[bits.TrailingZeros(d.timed)]
	for m := d.timed & (d.timed - 1); m != 0; m &= m - 1 {
		if l := &d.lanes[bits.TrailingZeros(m)]; l.at < first.at {
			first = l
		}
	}
	return first
}

// events is a binary heap of the devices that have an event, by their earliest.
type events []event

type event struct {
	at     time.Duration
	device *device
}

func (a event) before(b event) bool { return a.at < b.at || a.at == b.at && a.device.id < b.device.id }

// update puts d in its place, after its lanes' events have changed.
func (q *events) update(d *device) {
	i, n := int(d.heap-1), len(*q)
	switch {
	case d.timed != 0 && i < 0:
		*q = append(*q, event{})
		q.settle(n, event{d.next().at, d})
	case d.timed != 0:
		q.settle(i, event{d.next().at, d})
	case i >= 0:
		last := (*q)[n-1]
		*q, d.heap = (*q)[:n-1], 0
		if i < n-1 {
			q.settle(i, last)
		}
	}
}

// settle moves ev up or down from the free place i.
func (q events) settle(i int, ev event) {
	for ; i > 0 && ev.before(q[(i-1)/2]); i = (i - 1) / 2 {
		q.put(i, q[(i-1)/2])
	}
	for c := 2*i + 1; c < len(q); c = 2*i + 1 {
		if c+1 < len(q) && q[c+1].before(q[c]) {
			c++
		}
		if !q[c].before(ev) {
			break
		}
		q.put(i, q[c])
		i = c
	}
	q.put(i, ev)
}

func (q events) put(i int, ev event) {
	q[i] = ev
	ev.device.heap = int32(i + 1)
}
