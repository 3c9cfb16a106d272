package schedule

import (
	"encoding/binary"
	"time"
)

// exhaust returns the least time of any order, if that is below a ceiling. It tries every sequence of
// actions by start time, and shares no code with the optimiser. Times must be above 0.
func exhaust(placement Placement, sh Shape, costs *Costs, ceiling time.Duration) time.Duration {
	n := sh.Ranks * sh.Chunks
	c, _ := costs.complete(n, sh.Ranks)
	x := &exhaustive{Costs: c, m: sh.Microbatches, best: ceiling, ends: make([][3][]time.Duration, n), seen: map[string]bool{}}
	x.ranks = make([]rankState, sh.Ranks)
	for s := range n {
		x.home = append(x.home, placement.Rank(s, sh.Ranks))
		x.ranks[x.home[s]].left += time.Duration(x.m) * (c.Forward[s] + c.Dx[s] + c.Dw[s])
	}
	x.try(0, 3*n*x.m)
	return x.best
}

type exhaustive struct {
	*Costs
	m     int
	home  []int
	ranks []rankState
	ends  [][3][]time.Duration // by stage, phase (forward, dx, dw) and micro-batch
	best  time.Duration
	seen  map[string]bool
}

type rankState struct {
	origin, clock, left time.Duration // origin is its first start, if the objective is the span
	held                float64
}

// arrival returns when the input of a stage's phase on a micro-batch is there, if it has been made.
func (x *exhaustive) arrival(s, phase, mb int) (time.Duration, bool) {
	from, fromPhase := s, phase-1
	switch {
	case phase == 0 && s == 0:
		return 0, true
	case phase == 0:
		from, fromPhase = s-1, 0
	case phase == 1 && s < len(x.home)-1:
		from, fromPhase = s+1, 1
	}
	if mb >= len(x.ends[from][fromPhase]) {
		return 0, false
	}
	if x.home[from] != x.home[s] {
		return x.ends[from][fromPhase][mb] + x.Latency, true
	}
	return x.ends[from][fromPhase][mb], true
}

// visited reports whether a state with the same future has been tried.
func (x *exhaustive) visited(now time.Duration) bool {
	key := binary.AppendVarint(nil, int64(now))
	for _, r := range x.ranks {
		key = binary.AppendVarint(key, int64(r.clock))
	}
	for s := range x.ends {
		for phase, ends := range x.ends[s] {
			key = append(key, byte(len(ends)))
			for mb := len(ends); mb < x.m; mb++ {
				at, _ := x.arrival(s, phase, mb)
				key = binary.AppendVarint(key, int64(max(at-x.ranks[x.home[s]].clock, 0)))
			}
		}
	}
	defer func() { x.seen[string(key)] = true }()
	return x.seen[string(key)]
}

// least returns a time that no completion beats: each rank has its work to do,
// and each stage's last gradient must still go back to stage 0.
func (x *exhaustive) least(now time.Duration) (least time.Duration) {
	for _, r := range x.ranks {
		switch {
		case r.left == 0:
			least = max(least, r.clock-r.origin)
		case r.clock > 0 || x.Objective == Makespan:
			least = max(least, max(r.clock, now)+r.left-r.origin)
		}
	}
	back := x.Dw[0]
	for s, ends := range x.ends {
		if forwards, dxs := x.m-len(ends[0]), x.m-len(ends[1]); dxs > 0 {
			least = max(least, max(x.ranks[x.home[s]].clock, now)+time.Duration(forwards)*x.Forward[s]+time.Duration(dxs)*x.Dx[s]+back)
		}
		if back += x.Dx[s]; s+1 < len(x.home) && x.home[s+1] != x.home[s] {
			back += x.Latency
		}
	}
	return least
}

// try places each possible next action that starts no sooner than now.
func (x *exhaustive) try(now time.Duration, actions int) {
	least := x.least(now)
	if actions == 0 {
		x.best = min(x.best, least)
	}
	if least >= x.best || x.visited(now) {
		return
	}
	for s := range x.ends {
		r := &x.ranks[x.home[s]]
		for phase, ends := range x.ends[s] {
			at, ok := x.arrival(s, phase, len(ends))
			start, length := max(at, r.clock), [...]time.Duration{x.Forward[s], x.Dx[s], x.Dw[s]}[phase]
			held := r.held + [...]float64{x.Memory[s], x.Kept[s] - x.Memory[s], -x.Kept[s]}[phase]
			if !ok || len(ends) == x.m || start < now || held > x.Limit[x.home[s]]+1e-9 {
				continue
			}
			before := *r
			if r.clock == 0 && x.Objective == Span {
				r.origin = start
			}
			r.clock, r.left, r.held, x.ends[s][phase] = start+length, r.left-length, held, append(ends, start+length)
			x.try(start, actions-1)
			*r, x.ends[s][phase] = before, ends
		}
	}
}
