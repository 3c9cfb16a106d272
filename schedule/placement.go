package schedule

// Placement says which rank holds which stage.
type Placement uint8

// The placements, for p ranks.
const (
	Custom Placement = iota // any other; only Schedule.Rank knows it
	Loop                    // stage s is on rank s mod p
	V                       // rank r holds stages r and 2p-1-r; further stages fold back in the same way
	// Mirror is DualPipe's: of p stages, rank r holds r for the first half of the
	// micro-batches, rounded up, and p-1-r for the rest.
	Mirror
)

func (p Placement) String() string { return [...]string{"custom", "loop", "v", "mirror"}[p] }

// Stages returns how many stages a pipeline has whose ranks hold chunks each.
func (p Placement) Stages(ranks, chunks int) int {
	if p == Mirror {
		return ranks
	}
	return ranks * chunks
}

// Rank returns the rank that holds a stage; in a Mirror, the copy that the first micro-batch uses.
func (p Placement) Rank(stage, ranks int) int {
	if p == V && stage/ranks%2 == 1 {
		return ranks - 1 - stage%ranks
	}
	return stage % ranks
}

// Ranks returns every rank that holds a stage: two in a Mirror, and otherwise one.
func (p Placement) Ranks(stage, ranks int) []int {
	if twin := ranks - 1 - stage; p == Mirror && twin != stage {
		return []int{stage, twin}
	}
	return []int{p.Rank(stage, ranks)}
}

// Held returns the stages that a rank holds, in ascending order.
func (p Placement) Held(rank, ranks, chunks int) []int {
	if p == Mirror {
		return p.Ranks(min(rank, ranks-1-rank), ranks)
	}
	held := make([]int, chunks)
	for c := range held {
		held[c] = c*ranks + p.Rank(c*ranks+rank, ranks)
	}
	return held
}
