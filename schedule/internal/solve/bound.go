package solve

import (
	"math"
	"slices"
)

// Bound returns a time that no order can beat.
func Bound(p *Problem) int64 {
	md := newModel(p)
	return md.bound() - md.offset
}

// bound returns a time that no order can beat, in the terms of the views.
func (md *model) bound() int64 {
	heads, tails := md.earliest(0), md.earliest(1)
	var best int64
	for r := range md.onRank {
		best = max(best, md.oneMachine(r, heads, tails), md.rampBound(r), md.areaBound(r))
	}
	return best
}

// most returns how many things of a size fit in room, up to the number of micro-batches.
func (md *model) most(room, size float64) int {
	if size == 0 {
		return md.Microbatches
	}
	return int(max(min(room/size, float64(md.Microbatches)), 0))
}

// earliest returns a start that each turn cannot come before, in a view. Besides the chain, it follows the
// waits that memory forces: a stage with room for k micro-batches must be done with one before it takes the k-th after.
func (md *model) earliest(backwards int) []int64 {
	v, m := md.views[backwards], md.Microbatches
	type wait struct {
		on  Task
		ago int
	}
	waits := make([][]wait, len(v.tasks))
	for s, st := range md.Stages {
		f, room := Task(3*s), md.room[st.Rank]
		live := max(md.most(room, st.Memory), 1)
		open := 1 + md.most(room-max(st.Memory, st.Kept), min(st.Memory, st.Kept))
		if st.Kept > st.Memory {
			open = max(md.most(room, st.Memory), 1)
		}
		if backwards == 0 {
			waits[f] = []wait{{f + Dx, live}, {f + Dw, open}}
		} else {
			waits[f+Dx], waits[f+Dw] = []wait{{f, live}}, []wait{{f, open}}
		}
	}
	sequence := slices.Clone(md.chain)
	for s := range md.Stages {
		sequence = append(sequence, Task(3*s+Dw))
	}
	if backwards == 1 {
		slices.Reverse(sequence)
	}
	start := make([]int64, len(v.tasks)*m)
	end := func(t Task, nth int) int64 {
		if t == none || nth < 0 {
			return 0
		}
		return start[int(t)*m+nth] + v.tasks[t].time
	}
	for nth := range m {
		for _, t := range sequence {
			tk := &v.tasks[t]
			at := max(v.release[tk.rank], end(t, nth-1), end(tk.in, nth)+tk.lag, end(tk.local, nth))
			for _, w := range waits[t] {
				at = max(at, end(w.on, nth-w.ago))
			}
			start[int(t)*m+nth] = at
		}
	}
	return start
}

// oneMachine is Jackson's bound: the best that a rank could do if its turns had only to start after their
// heads and leave their tails after them, and could be interrupted. It always runs the longest tail.
func (md *model) oneMachine(r int, heads, tails []int64) int64 {
	m, own := md.Microbatches, md.onRank[r]
	type stream struct {
		head, tail, left int64
		nth              int
	}
	load := func(i, nth int) stream {
		if nth == m {
			return stream{head: never}
		}
		t := int(own[i])
		return stream{heads[t*m+nth], tails[t*m+m-1-nth], md.views[0].tasks[t].time, nth}
	}
	streams := make([]stream, len(own))
	for i := range streams {
		streams[i] = load(i, 0)
	}
	var now, best int64
	for {
		pick, arrival := -1, int64(never)
		for i := range streams {
			if st := &streams[i]; st.head > now {
				arrival = min(arrival, st.head)
			} else if pick < 0 || st.tail > streams[pick].tail {
				pick = i
			}
		}
		switch {
		case pick < 0 && arrival == never:
			return best
		case pick < 0:
			now = arrival
		case now+streams[pick].left > arrival:
			streams[pick].left -= arrival - now
			now = arrival
		default:
			now += streams[pick].left
			best = max(best, now+streams[pick].tail)
			streams[pick] = load(pick, streams[pick].nth+1)
		}
	}
}

// rampBound counts what a rank's stages lose by sharing its memory. Until the first gradient returns, the
// rank can run only the forwards that fit; after its last dx it can have left only the dw turns that fit.
func (md *model) rampBound(r int) int64 {
	own, m := md.onRank[r], int64(md.Microbatches)
	first, gradient := own[0], own[len(own)-3]+Dx
	begin := max(md.head[first], md.head[gradient]-md.fill(r, Forward))
	end := begin + m*md.work[r]
	best := end + md.views[0].finish[r]
	for s := range first / 3 { // the last gradient has still to reach each earlier stage
		st := md.Stages[s]
		trip := md.head[3*s+Dw] - md.head[first+Dw] + st.Time[Dw]
		best = max(best, end-md.fill(r, Dw)+trip+md.views[0].finish[st.Rank])
	}
	return best
}

// fill returns the most time that a rank can spend on turns of a phase whose memory it holds all at once.
func (md *model) fill(r, phase int) int64 {
	size := func(st Stage) float64 { return [...]float64{Forward: st.Memory, Dw: st.Kept}[phase] }
	var all, longest int64
	smallest, density := math.Inf(1), 0.0
	for i := 0; i < len(md.onRank[r]); i += 3 {
		st := md.Stages[md.onRank[r][i]/3]
		all, longest = all+st.Time[phase]*int64(md.Microbatches), max(longest, st.Time[phase])
		smallest, density = min(smallest, size(st)), max(density, float64(st.Time[phase])/size(st))
	}
	if smallest == 0 || math.IsInf(md.room[r], 1) {
		return all
	}
	return int64(math.Ceil(min(float64(all), math.Floor(md.room[r]/smallest)*float64(longest), md.room[r]*density)))
}

// areaBound spreads over a rank's memory the least memory × time that its micro-batches must hold.
func (md *model) areaBound(r int) int64 {
	own, area := md.onRank[r], 0.0
	for i := 0; i < len(own); i += 3 {
		st := md.Stages[own[i]/3]
		area += st.Memory*float64(md.head[own[i]+Dx]-md.head[own[i]]) +
			min(st.Memory, st.Kept)*float64(st.Time[Dx]) + st.Kept*float64(st.Time[Dw])
	}
	if area == 0 {
		return 0
	}
	return md.head[own[0]] + int64(area*float64(md.Microbatches)/md.room[r]) + md.views[0].finish[r]
}
