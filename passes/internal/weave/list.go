package weave

import (
	"slices"
	"time"
)

// rule is how the list scheduler chooses.
type rule struct {
	// leaning weighs the path from an op to the block's end against that to its next transfer.
	// At 0 the op nearest to a transfer goes first, as in Johnson's rule; at 100, the critical path.
	leaning float64
	patient bool // a spare transfer waits for a gap on its lane of half its length
}

var rules = [...]rule{{0.3, false}, {0, false}, {1, false}, {100, false}, {0.3, true}}

// lister is the list scheduler. It keeps its tables from one rule to the next.
type lister struct {
	*weaver
	tail        []time.Duration // each op's longest path to the end
	near        []time.Duration // the least compute from its start until a transfer can start
	keys        []float64       // of the ops that can start soonest, the highest goes first
	spare       []bool          // it is a transfer that only fillers wait for
	left        []int32         // each op's dependencies that have not been issued
	main, async []offer         // the ops that have none
	order       []int32
}

func newLister(w *weaver) *lister {
	n := len(w.nodes)
	l := &lister{weaver: w, tail: make([]time.Duration, n), near: make([]time.Duration, n), keys: make([]float64, n), spare: make([]bool, n), left: make([]int32, n), order: make([]int32, 0, n)}
	for i := n - 1; i >= 0; i-- {
		tail, near := time.Duration(0), w.total/4
		for _, x := range w.succ[i] {
			tail, near = max(tail, l.tail[x]), min(near, l.near[x])
		}
		l.tail[i] = tail + w.nodes[i].Time
		l.spare[i] = w.nodes[i].Async && len(w.succ[i]) > 0 && !slices.ContainsFunc(w.succ[i], func(x int32) bool { return !w.nodes[x].Filler })
		if !w.nodes[i].Async {
			l.near[i] = near + w.nodes[i].Time
		}
	}
	return l
}

// rank sets the ops' keys for one leaning.
func (l *lister) rank(leaning float64) {
	for i := range l.nodes {
		key := float64(l.tail[i])
		if !l.nodes[i].Async {
			key = (float64(leaning*key) - float64(l.near[i])) / (1 + leaning)
		}
		if l.nodes[i].Filler {
			key -= float64(l.total)
		}
		l.keys[i] = key
	}
}

type offer struct {
	node  int32
	ready time.Duration
}

// list issues, whenever the device is free, the op that can start soonest. The order holds until the next call.
func (l *lister) list(r rule) []int32 {
	w := l.weaver
	l.rank(r.leaning)
	l.order = l.order[:0]
	w.reset()
	for i := range w.nodes {
		l.left[i] = int32(len(w.nodes[i].Deps))
	}
	for i := range w.nodes {
		if len(w.nodes[i].Deps) == 0 {
			l.offer(int32(i))
		}
	}
	for len(l.main)+len(l.async) > 0 {
		m, mainStart := l.pick(l.main)
		a, asyncStart := l.pick(l.async)
		if r.patient && a >= 0 && l.spare[l.async[a].node] && l.transferDue(asyncStart+w.nodes[l.async[a].node].Time/2) {
			a = -1
		}
		// A transfer must be issued before the op during which it is to start.
		if m < 0 || a >= 0 && asyncStart < mainStart+max(w.nodes[l.main[m].node].Time, 1) {
			l.take(&l.async, a)
		} else {
			l.take(&l.main, m)
		}
	}
	return l.order
}

// transferDue reports whether an op on offer, other than a filler, leads to a transfer that could start before a time.
func (l *lister) transferDue(before time.Duration) bool {
	return slices.ContainsFunc(l.main, func(o offer) bool { return !l.nodes[o.node].Filler && max(l.now, o.ready)+l.near[o.node] < before })
}

// pick returns the place in offers of the op to issue next, or -1 if there is none, and its start.
func (l *lister) pick(offers []offer) (best int, start time.Duration) {
	best = -1
	for i, o := range offers {
		at := max(l.now, o.ready, l.laneFree[l.nodes[o.node].Lane])
		if best < 0 || at < start || at == start && l.keys[o.node] > l.keys[offers[best].node] {
			best, start = i, at
		}
	}
	return best, start
}

func (l *lister) take(offers *[]offer, i int) {
	n := (*offers)[i].node
	*offers = slices.Delete(*offers, i, i+1)
	l.add(n)
}

func (l *lister) offer(n int32) {
	switch node := &l.nodes[n]; {
	case node.Eager:
		l.add(n)
	case node.Async:
		l.async = append(l.async, offer{n, l.ready(node)})
	default:
		l.main = append(l.main, offer{n, l.ready(node)})
	}
}

func (l *lister) add(n int32) {
	l.issue(n)
	l.order = append(l.order, n)
	for _, x := range l.succ[n] {
		l.left[x]--
		if l.left[x] == 0 {
			l.offer(x)
		}
	}
}
