package schedule

// The fixed orders of the loop placement. All but looped BFS are one pattern: some forwards,
// then a forward and a backward in turn, then the backwards that are left.

// rhythm is what tells those orders apart on one rank.
type rhythm struct {
	warmup int  // forwards before the first that is followed by a backward
	paired bool // each of the later forwards overlaps its backward
	split  bool // backwards are a dx and a dw
	lag    int  // the dx actions that a dw waits for after its own
}

func (y rhythm) order(sh Shape, rank int) []Action {
	n := sh.Chunks * sh.Microbatches
	warmup, backward := min(y.warmup, n), Backward
	size := 2 * n
	if y.split {
		backward, size = Dx, 3*n
	}
	order := make([]Action, 0, size)
	for i := range warmup {
		order = append(order, Action{Work: sh.nth(Forward, i, rank)})
	}
	for i := range n {
		b := sh.nth(backward, i, rank)
		switch {
		case warmup+i >= n:
			order = append(order, Action{Work: b})
		case y.paired:
			order = append(order, Action{Work: sh.nth(Forward, warmup+i, rank), With: b, Paired: true})
		default:
			order = append(order, Action{Work: sh.nth(Forward, warmup+i, rank)}, Action{Work: b})
		}
		if y.split && i >= y.lag {
			order = append(order, Action{Work: sh.nth(Dw, i-y.lag, rank)})
		}
	}
	for i := max(n-y.lag, 0); y.split && i < n; i++ {
		order = append(order, Action{Work: sh.nth(Dw, i, rank)})
	}
	return order
}

// nth returns a rank's i-th piece of work in a phase. The rank takes one group of micro-batches
// through each of its stages before the next group, and backwards go through them in reverse.
func (sh Shape) nth(phase Phase, i, rank int) Work {
	g := sh.Group
	if g == 0 {
		g = sh.Microbatches
	}
	first := i / (g * sh.Chunks) * g
	i -= first * sh.Chunks
	g = min(g, sh.Microbatches-first)
	chunk := i / g
	if phase != Forward {
		chunk = sh.Chunks - 1 - chunk
	}
	return Work{phase, int32(chunk*sh.Ranks + rank), int32(first + i%g)}
}

// lead is the forwards that a rank runs before the first one on its last stage.
func (sh Shape) lead() int { return (sh.Chunks - 1) * sh.Group }

func gpipe(sh Shape, rank int) []Action {
	return rhythm{warmup: sh.Microbatches}.order(sh, rank)
}

func oneFOneB(sh Shape, rank int) []Action {
	return rhythm{warmup: sh.Ranks - 1 - rank}.order(sh, rank)
}

// interleaved is the order of Megatron-LM (arXiv 2104.04473), and of PyTorch.
func interleaved(sh Shape, rank int) []Action {
	return rhythm{warmup: sh.lead() + 2*(sh.Ranks-1-rank)}.order(sh, rank)
}

// interleavedFB is Megatron's combined 1F1B. One more warm-up forward keeps the halves of a pair independent.
func interleavedFB(sh Shape, rank int) []Action {
	return rhythm{warmup: sh.lead() + 2*(sh.Ranks-1-rank) + 1, paired: true}.order(sh, rank)
}

// interleavedZB is PyTorch's order. With one stage a rank it is ZB-H1 of arXiv 2401.10241.
func interleavedZB(sh Shape, rank int) []Action {
	return rhythm{warmup: sh.lead() + sh.Ranks - 1 - rank, split: true, lag: rank}.order(sh, rank)
}

func zbH2(sh Shape, rank int) []Action {
	return rhythm{warmup: 2 * (sh.Ranks - 1 - rank), split: true, lag: 2 * rank}.order(sh, rank)
}

// loopedBFS is breadth-first (arXiv 2211.05953) as PyTorch runs it: the backwards mirror the forwards.
func loopedBFS(sh Shape, rank int) []Action {
	n := sh.Chunks * sh.Microbatches
	order := make([]Action, 2*n)
	for i := range n {
		w := sh.nth(Forward, i, rank)
		order[i].Work = w
		w.Phase = Backward
		order[2*n-1-i].Work = w
	}
	return order
}
