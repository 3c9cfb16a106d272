// Package solve searches for the fastest order of a pipeline's work under a memory limit.
package solve

import "math"

// Problem is a chain of stages on ranks.
type Problem struct {
	Stages       []Stage
	Microbatches int
	Latency      int64
	Limit        []float64
	Span         bool
}

// Stage is the rank and the costs of one stage.
type Stage struct {
	Rank         int
	Time         [3]int64
	Memory, Kept float64
}

// Solve returns each rank's tasks: 3×stage plus 0, 1 or 2 for a forward, a dx or a dw.
func Solve(p *Problem) [][]int32 {
	n, m := len(p.Stages), p.Microbatches
	orders, clock := make([][]int32, len(p.Limit)), make([]int64, len(p.Limit))
	ends := make([][]int64, 3*n)
	fits := func(s int) bool {
		held := 0.0
		for t, st := range p.Stages {
			if live := len(ends[3*t]) - len(ends[3*t+1]); st.Rank == p.Stages[s].Rank {
				if t == s || t > s && live == 0 {
					live++
				}
				held += float64(live)*st.Memory + float64(len(ends[3*t+1])-len(ends[3*t+2]))*st.Kept
			}
		}
		return held <= p.Limit[p.Stages[s].Rank]*(1+1e-9)
	}
	for range 3 * n * m {
		best, at := -1, int64(math.MaxInt64)
		for _, phase := range []int{1, 0, 2} {
			for s := n - 1; s >= 0; s-- {
				t, r := 3*s+phase, p.Stages[s].Rank
				in, j, start := [...]int{t - 3, t + 3, t - 1}[phase], len(ends[t]), clock[r]
				if in >= 3*n {
					in = t - 1
				}
				if j == m || in >= 0 && len(ends[in]) <= j {
					continue
				}
				if in >= 0 && p.Stages[in/3].Rank != r {
					start = max(start, ends[in][j]+p.Latency)
				}
				if start < at && (phase != 0 || fits(s)) {
					best, at = t, start
				}
			}
		}
		st := p.Stages[best/3]
		clock[st.Rank] = at + st.Time[best%3]
		ends[best], orders[st.Rank] = append(ends[best], clock[st.Rank]), append(orders[st.Rank], int32(best))
	}
	return orders
}
