package replay

import "time"

// events is a binary heap with at most one event for each lane. It is written
// out because container/heap's interface calls would be most of the replay's time.
type events []event

type event struct {
	at    time.Duration
	order int32
	lane  *lane
}

func (a event) before(b event) bool { return a.at < b.at || a.at == b.at && a.order < b.order }

// set gives l an event at the given time, in place of any it has.
func (q *events) set(l *lane, at time.Duration) {
	ev := event{at, l.order, l}
	if l.heap == 0 {
		*q = append(*q, ev)
		q.up(len(*q)-1, ev)
	} else if i := int(l.heap - 1); ev.before((*q)[i]) {
		q.up(i, ev)
	} else {
		q.down(i, ev)
	}
}

// pop removes the earliest event. The lane is nil if there is none.
func (q *events) pop() (*lane, time.Duration) {
	n := len(*q) - 1
	if n < 0 {
		return nil, 0
	}
	first, last := (*q)[0], (*q)[n]
	*q = (*q)[:n]
	if n > 0 {
		q.down(0, last)
	}
	first.lane.heap = 0
	return first.lane, first.at
}

func (q events) up(i int, ev event) {
	for i > 0 && ev.before(q[(i-1)/2]) {
		q.put(i, q[(i-1)/2])
		i = (i - 1) / 2
	}
	q.put(i, ev)
}

func (q events) down(i int, ev event) {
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
	ev.lane.heap = int32(i + 1)
}
