// Package weave orders ops so that compute hides transfers. It knows nothing of
// models: only times, lanes and dependencies. A list scheduler gives a few orders
// by rules of thumb, and a local search improves the best.
package weave

import (
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/pipec-dev/pipec/ir"
)

// Node is an op to be ordered. Nodes are listed after those they depend on.
type Node struct {
	Time    time.Duration
	Latency time.Duration // from the end of its last dependency until it can start
	Lane    ir.Lane
	Async   bool // the device goes on while it runs
	Eager   bool // it is issued as soon as its dependencies are, even if the device must then wait
	Filler  bool // little waits on it, so it is kept for a moment when nothing else can run
	Output  bool // another rank waits for it, so of two equal orders the one that ends it first is better
	Deps    []int32
}

// Equal reports whether two nodes are the same to the scheduler.
func (n Node) Equal(o Node) bool {
	return n.Time == o.Time && n.Latency == o.Latency && n.Lane == o.Lane && n.Async == o.Async &&
		n.Eager == o.Eager && n.Filler == o.Filler && n.Output == o.Output && slices.Equal(n.Deps, o.Deps)
}

// Effort is what a compile spends on a block: about half a millisecond.
const Effort = 100_000

// Order returns the order of issue that ends soonest of those tried, and its length.
// The effort is how many ops the local search may time, so a small block gets more moves.
func Order(nodes []Node, effort int) ([]int32, time.Duration) {
	w := newWeaver(nodes)
	var best []int32
	bestScore, l := math.Inf(1), newLister(w)
	for _, r := range rules {
		if r.patient && !slices.Contains(l.spare, true) {
			continue
		}
		order := l.list(r)
		if _, score := w.time(order); score < bestScore {
			best, bestScore = append(best[:0], order...), score
		}
	}
	best = w.anneal(best, effort/len(nodes))
	length, _ := w.time(best)
	return best, length
}

type weaver struct {
	nodes []Node
	succ  [][]int32
	total time.Duration // of all ops

	// The state of the device, as ops are issued.
	now      time.Duration
	laneFree [ir.Lanes]time.Duration
	ends     []time.Duration
}

func newWeaver(nodes []Node) *weaver {
	w := &weaver{nodes: nodes, succ: make([][]int32, len(nodes)), ends: make([]time.Duration, len(nodes))}
	counts, edges := make([]int32, len(nodes)), 0
	for i := range nodes {
		w.total += nodes[i].Time
		edges += len(nodes[i].Deps)
		for _, d := range nodes[i].Deps {
			counts[d]++
		}
	}
	all := make([]int32, edges)
	for i := range nodes {
		w.succ[i], all = all[:0:counts[i]], all[counts[i]:]
		for _, d := range nodes[i].Deps {
			w.succ[d] = append(w.succ[d], int32(i))
		}
	}
	return w
}

func (w *weaver) reset() { w.now, w.laneFree = 0, [ir.Lanes]time.Duration{} }

// ready is when a node's inputs are there, once its dependencies have been issued.
func (w *weaver) ready(node *Node) (at time.Duration) {
	for _, d := range node.Deps {
		at = max(at, w.ends[d])
	}
	return at + node.Latency
}

func (w *weaver) issue(n int32) {
	node := &w.nodes[n]
	end := max(w.now, w.laneFree[node.Lane], w.ready(node)) + node.Time
	w.ends[n], w.laneFree[node.Lane] = end, end
	if !node.Async {
		w.now = end
	}
}

// time returns an order's length, and its score, in which early outputs count a little too.
func (w *weaver) time(order []int32) (time.Duration, float64) {
	const outputWeight = 0.01
	var outputs time.Duration
	w.reset()
	for i, n := range order {
		w.issue(n)
		if w.nodes[n].Output {
			outputs += w.ends[n]
		} else if w.nodes[n].Eager && i > 0 && !slices.Contains(w.nodes[n].Deps, order[i-1]) {
			return 0, math.Inf(1)
		}
	}
	length := slices.Max(w.laneFree[:])
	return length, float64(length) + float64(outputWeight*float64(outputs))
}

// anneal moves one op at a time to another place between what it needs and what needs it.
// It goes on from orders that are a little worse, and less so as the moves run out.
func (w *weaver) anneal(start []int32, moves int) []int32 {
	if moves == 0 {
		return start
	}
	random := rand.New(rand.NewPCG(uint64(len(start)), 0))
	order, best := slices.Clone(start), start
	_, score := w.time(order)
	bestScore, heat := score, 3*float64(w.total)/float64(len(order)*len(order))
	for left := moves; left > 0; left-- {
		from := random.IntN(len(order))
		n, first, last := order[from], from, from
		for first > 0 && !slices.Contains(w.nodes[n].Deps, order[first-1]) {
			first--
		}
		for last+1 < len(order) && !slices.Contains(w.succ[n], order[last+1]) {
			last++
		}
		to := first + random.IntN(last-first+1)
		if to == from {
			continue
		}
		move(order, from, to)
		if _, s := w.time(order); s > score+float64(heat*random.ExpFloat64()*float64(left))/float64(moves) {
			move(order, to, from)
		} else if score = s; s < bestScore {
			best, bestScore = append(best[:0], order...), s
		}
	}
	return best
}

func move(order []int32, from, to int) {
	n := order[from]
	if from < to {
		copy(order[from:to], order[from+1:to+1])
	} else {
		copy(order[to+1:from+1], order[to:from])
	}
	order[to] = n
}
