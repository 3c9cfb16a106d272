package weave

import (
	"slices"
	"time"
)

// leanings weigh the path from an op to the block's end against that to its next transfer.
// At 0 the op nearest to a transfer goes first, as in Johnson's rule; at 100, the critical path.
var leanings = [...]float64{0.3, 0, 1, 100}

// priorities ranks the ops for one leaning: of those that can start soonest, the highest goes first.
func (w *weaver) priorities(leaning float64) []float64 {
	n := len(w.nodes)
	keys := make([]float64, n)
	tail := make([]time.Duration, n) // the longest path to the end
	near := make([]time.Duration, n) // the least compute before a transfer can start
	for i := n - 1; i >= 0; i-- {
		node := &w.nodes[i]
		near[i] = w.total / 4
		for _, x := range w.succ[i] {
			tail[i], near[i] = max(tail[i], tail[x]), min(near[i], near[x])
		}
		tail[i], near[i] = tail[i]+node.Time, near[i]+node.Time
		if keys[i] = (float64(leaning*float64(tail[i])) - float64(near[i])) / (1 + leaning); node.Async {
			near[i], keys[i] = 0, float64(tail[i])
		}
		if node.Filler {
			keys[i] -= float64(w.total)
		}
	}
	return keys
}

// lister is one run of the list scheduler.
type lister struct {
	*weaver
	keys        []float64
	left        []int32 // each op's dependencies that have not been issued
	main, async []offer // the ops that have none
	order       []int32
}

type offer struct {
	node  int32
	ready time.Duration
}

// list issues, whenever the device is free, the op that can start soonest.
func (w *weaver) list(leaning float64) []int32 {
	l := lister{weaver: w, keys: w.priorities(leaning), left: make([]int32, len(w.nodes)), order: make([]int32, 0, len(w.nodes))}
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
		// A transfer must be issued before the op during which it is to start.
		if m < 0 || a >= 0 && asyncStart < mainStart+max(w.nodes[l.main[m].node].Time, 1) {
			l.take(&l.async, a)
		} else {
			l.take(&l.main, m)
		}
	}
	return l.order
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
		if l.left[x]--; l.left[x] == 0 {
			l.offer(x)
		}
	}
}
