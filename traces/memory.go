package traces

import (
	"cmp"
	"slices"
	"strings"
	"time"
)

// Usage is bytes of memory, indexed by Class.
type Usage [Workspace + 1]int64

// Total adds up the classes.
func (u Usage) Total() (sum int64) {
	for _, n := range u {
		sum += n
	}
	return sum
}

// PeakMemory returns the most bytes that the rank holds, and the first moment at which it does.
// A tensor that dies at the moment when another is born makes room for it.
func (r *Rank) PeakMemory() (bytes int64, at time.Duration) {
	births := make([]time.Duration, len(r.Tensors))
	for i := range r.Tensors {
		births[i] = r.Tensors[i].Born
	}
	// Memory peaks at a birth, so it is enough to know before which one each tensor dies.
	freed := make([]int64, len(births)+1)
	var held int64
	for i := range r.Tensors {
		x := &r.Tensors[i]
		freed[gallop(births, i, x.Died)] += x.Bytes
		held += x.Bytes - freed[i]
		if held > bytes {
			bytes, at = held, x.Born
		}
	}
	return bytes, at
}

// MemoryAt returns what the rank holds at each of the moments, which must be in order.
func (r *Rank) MemoryAt(moments ...time.Duration) []Usage {
	usage := make([]Usage, len(moments)+1)
	first := 0
	for i := range r.Tensors {
		x := &r.Tensors[i]
		first = gallop(moments, first, x.Born)
		usage[first][x.Class] += x.Bytes
		usage[gallop(moments, first, x.Died)][x.Class] -= x.Bytes
	}
	for i := 1; i < len(moments); i++ {
		for c := range usage[i] {
			usage[i][c] += usage[i-1][c]
		}
	}
	return usage[:len(moments)]
}

// MemoryCurve returns every moment at which a tensor is born or dies, in
// order, and what the rank holds from each until the next.
func (r *Rank) MemoryCurve() ([]time.Duration, []Usage) {
	moments := make([]time.Duration, 0, 2*len(r.Tensors))
	for _, x := range r.Tensors {
		moments = append(moments, x.Born, x.Died)
	}
	slices.Sort(moments)
	moments = slices.Compact(moments)
	return moments, r.MemoryAt(moments...)
}

// gallop returns the first index from i on whose time is not before at. It is
// quick when that is near i, as it is for most tensors, which die young.
func gallop(times []time.Duration, i int, at time.Duration) int {
	step := 1
	for ; i+step <= len(times) && times[i+step-1] < at; step *= 2 {
		i += step
	}
	for step /= 2; step > 0; step /= 2 {
		if i+step <= len(times) && times[i+step-1] < at {
			i += step
		}
	}
	return i
}

// Holding is the memory that one module holds in one class at some moment.
type Holding struct {
	Class        Class
	Module       string // see Op.Module
	Bytes        int64
	Microbatches int // how many have a tensor in it
}

// Alive lists what a rank holds at a moment, largest first.
func (t *Timeline) Alive(rank int, at time.Duration) []Holding {
	var list []Holding
	index := map[Holding]int{}
	counted := map[[2]int]bool{}
	for _, x := range t.Ranks[rank].Tensors {
		if x.Born > at {
			break
		}
		if x.Died <= at || x.Bytes == 0 {
			continue
		}
		key := Holding{Class: x.Class}
		if x.Op >= 0 {
			key.Module = t.Ops[x.Op].Module()
		}
		i, ok := index[key]
		if !ok {
			i, index[key], list = len(list), len(list), append(list, key)
		}
		list[i].Bytes += x.Bytes
		if mb := [2]int{i, int(x.Microbatch)}; x.Microbatch >= 0 && !counted[mb] {
			counted[mb] = true
			list[i].Microbatches++
		}
	}
	slices.SortStableFunc(list, func(a, b Holding) int { return cmp.Compare(b.Bytes, a.Bytes) })
	return list
}

// Module returns the op's name without its numbered layer, so that it is the
// same in every layer: moe/experts/up for layer17/moe/experts/up.
func (o *Op) Module() string {
	unit, rest, nested := strings.Cut(o.Name, "/")
	if nested && unit != "layer" && strings.TrimRight(unit, "0123456789") == "layer" {
		return rest
	}
	return o.Name
}
