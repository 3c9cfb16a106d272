package solve

import "math/bits"

// agenda is a tournament tree of when each rank is next looked at. A node is a time above a rank.
type agenda struct {
	nodes []int64
	shift int
}

func newAgenda(ranks int) agenda {
	a := agenda{shift: bits.Len(uint(ranks - 1))}
	a.nodes = make([]int64, 2<<a.shift)
	for i := range a.nodes {
		a.nodes[i] = never << a.shift
	}
	return a
}

func (a *agenda) first() (at int64, rank int32) {
	return a.nodes[1] >> a.shift, int32(a.nodes[1] & (1<<a.shift - 1))
}

func (a *agenda) set(rank int32, at int64) {
	key := at<<a.shift | int64(rank)
	for i := 1<<a.shift + int(rank); i > 0; i /= 2 {
		a.nodes[i] = key
		key = min(key, a.nodes[i^1])
	}
}

// hasten is set, if that makes the rank's time earlier.
func (a *agenda) hasten(rank int32, at int64) {
	key := at<<a.shift | int64(rank)
	for i := 1<<a.shift + int(rank); i > 0 && key < a.nodes[i]; i /= 2 {
		a.nodes[i] = key
	}
}
