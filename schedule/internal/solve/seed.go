package solve

import (
	"cmp"
	"math"
	"slices"
)

// A periodic order starts a micro-batch every period, and gives every micro-batch the same
// offset for each task on its chain. Each rank runs its turns in the order of those times.
// One-forward-one-backward, ZB-H2, ZB-V and V-Half are all of this form.

// Offsets holds when each task of the first micro-batch comes, rising along the chain. A dw at 0 has no time of its own.
type Offsets []int64

// Periodic returns the periodic order with these offsets, which has a time for every dw.
func Periodic(p *Problem, at Offsets, period int64) Order { return newModel(p).periodic(at, period) }

// ownSeeds returns periodic orders that run as fast as memory allows. The first always fits.
func (md *model) ownSeeds() []func() Order {
	seed := func(offsets func() (Offsets, int64), haste int64) func() Order {
		return func() Order {
			at, full := offsets()
			return md.periodic(at, md.tightest(at, full/haste))
		}
	}
	return []func() Order{seed(md.paced, 2), seed(md.even, 3), seed(md.paced, 1)}
}

// paced returns offsets that follow the real times, and a period at which the busiest rank never rests.
func (md *model) paced() (Offsets, int64) {
	// Finer than the times, so that tasks that take none still come one after another.
	fine := min(int64(len(md.chain))*4, max(MaxTime/(md.head[Dw]+1), 1))
	at := make(Offsets, len(md.head))
	for i, t := range md.chain {
		at[t] = md.head[t]*fine + int64(i)
	}
	return at, max(slices.Max(md.work), 1) * fine
}

// even returns offsets that take every task to be as long as any other, and their full-speed period.
func (md *model) even() (Offsets, int64) {
	const fine = 1 << 10
	at := make(Offsets, len(md.head))
	for i, t := range md.chain {
		at[t] = int64(i) * fine
	}
	return at, int64(len(md.onRank[0])) * fine
}

// tightest returns a period, no less than least, at which the offsets fit in memory, and close to the shortest.
func (md *model) tightest(at Offsets, least int64) int64 {
	low, high := max(least, 1)-1, max(at[Dx]+1, least) // at high, one micro-batch runs at a time
	for high-low > 1 {
		if mid := low + (high-low)/2; md.periodFits(at, mid) {
			high = mid
		} else {
			low = mid
		}
	}
	return high
}

// periodFits reports whether, as each forward starts, its rank has room for the micro-batches then in flight.
func (md *model) periodFits(at Offsets, period int64) bool {
	since := func(now, t int64) float64 { return math.Floor(float64(now-t) / float64(period)) }
	for r, tasks := range md.onRank {
		for i := 0; i < len(tasks); i += 3 {
			held, now := 0.0, at[tasks[i]]
			for k := 0; k < len(tasks); k += 3 {
				st := &md.Stages[tasks[k]/3]
				live := since(now, at[tasks[k]+Forward]) - since(now, at[tasks[k]+Dx])
				held += min(live, float64(md.Microbatches)) * max(st.Memory, st.Kept)
			}
			if held > md.room[r] {
				return false
			}
		}
	}
	return true
}

// periodic returns the periodic order. A dw with no time of its own follows its dx at once.
func (md *model) periodic(at Offsets, period int64) Order {
	o := make(Order, len(md.onRank))
	for r, own := range md.onRank {
		// In a tie, work further along the chain goes first: it is nearer to freeing memory.
		streams := slices.DeleteFunc(slices.Clone(own), func(t Task) bool { return t%3 == Dw && at[t] == 0 })
		slices.SortFunc(streams, func(a, b Task) int { return cmp.Compare(at[b], at[a]) })
		next, left := make([]int64, len(streams)), slices.Repeat([]int{md.Microbatches}, len(streams))
		for i, t := range streams {
			next[i] = at[t]
		}
		o[r] = make([]Task, 0, len(own)*md.Microbatches)
		for range len(streams) * md.Microbatches {
			i := slices.Index(next, slices.Min(next))
			next[i], left[i] = next[i]+period, left[i]-1
			if left[i] == 0 {
				next[i] = math.MaxInt64
			}
			t := streams[i]
			o[r] = append(o[r], t)
			if t%3 == Dx && at[t+1] == 0 {
				o[r] = append(o[r], t+1)
			}
		}
	}
	return o
}

// postpone returns an order that fits in memory with every dw put off until memory runs out.
func (md *model) postpone(o Order) Order {
	lazy, tasks := make(Order, len(o)), md.views[0].tasks
	var late []Task
	for r := range o {
		order, held, first := make([]Task, 0, len(o[r])), 0.0, 0
		late = late[:0]
		for _, t := range o[r] {
			if t%3 == Dw {
				continue
			}
			for held += tasks[t].memory; held > md.room[r] && first < len(late); first++ {
				order, held = append(order, late[first]), held+tasks[late[first]].memory
			}
			order = append(order, t)
			if t%3 == Dx {
				late = append(late, t+1)
			}
		}
		lazy[r] = append(order, late[first:]...)
	}
	return lazy
}
