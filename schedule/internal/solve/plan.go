package solve

import (
	"cmp"
	"slices"
)

// turn is one task on one micro-batch, which count in the direction of the sweep.
type turn struct {
	task Task
	nth  int32
}

// plan is an order, timed in one direction with everything as early as it can be.
type plan struct {
	backwards int // the view that it was timed in
	ranks     [][]turn
	end       []int64 // at task × stride + turn
	time      int64
}

func (md *model) newPlan() *plan {
	pl := &plan{ranks: make([][]turn, len(md.onRank)), end: make([]int64, len(md.head)*int(md.stride))}
	all := make([]turn, len(pl.end))
	for r, tasks := range md.onRank {
		n := len(tasks) * int(md.stride)
		pl.ranks[r], all = all[:0:n], all[n:]
	}
	return pl
}

func (pl *plan) set(from *plan) {
	pl.backwards, pl.time = from.backwards, from.time
	copy(pl.end, from.end)
	for r := range pl.ranks {
		pl.ranks[r] = append(pl.ranks[r][:0], from.ranks[r]...)
	}
}

// order returns the plan's order, forwards in time.
func (pl *plan) order() Order {
	o := make(Order, len(pl.ranks))
	for r, turns := range pl.ranks {
		o[r] = make([]Task, len(turns))
		for i, x := range turns {
			if pl.backwards == 1 {
				i = len(turns) - 1 - i
			}
			o[r][i] = x.task
		}
	}
	return o
}

// stagger puts off every micro-batch from one on by a delay, on all ranks at once. Micro-batches do not
// depend on each other, so the order stays free of deadlock; its times are then out of date.
func (pl *plan) stagger(stride, from int32, delay int64) {
	for _, turns := range pl.ranks {
		key := func(x turn) int64 {
			if x.nth < from {
				return 2 * pl.end[x.task*stride+x.nth]
			}
			return 2*(pl.end[x.task*stride+x.nth]+delay) + 1
		}
		slices.SortStableFunc(turns, func(a, b turn) int { return cmp.Compare(key(a), key(b)) })
	}
}
