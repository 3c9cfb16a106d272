package schedule

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/pipec-dev/pipec/schedule/internal/solve"
)

// Result is the best order that Optimize found.
type Result struct {
	Schedule   *Schedule
	Time       time.Duration // by the objective
	LowerBound time.Duration // no order with split backwards, in this placement and memory, is faster
}

// ErrMemory is wrapped by the error for a limit that leaves no room for even one micro-batch.
var ErrMemory = errors.New("no order fits in memory")

// Optimize searches for the order of forwards, dx and dw actions with the least time by
// costs.Objective, within costs.Limit on every rank. The placement is Loop or V.
func Optimize(placement Placement, shape Shape, costs *Costs) (*Result, error) {
	if placement != Loop && placement != V {
		return nil, fmt.Errorf("the optimiser places stages in a loop or a V, not as %v", placement)
	}
	if shape.Chunks == 0 && placement == V {
		shape.Chunks = 2
	}
	shape, err := Auto.family().resolve(Auto, shape)
	if err != nil {
		return nil, err
	}
	c, err := costs.complete(shape.Ranks*shape.Chunks, shape.Ranks)
	if err != nil {
		return nil, err
	}
	return optimize(placement, shape, c)
}

func optimize(placement Placement, sh Shape, c *Costs) (*Result, error) {
	p := &solve.Problem{Microbatches: sh.Microbatches, Latency: int64(c.Latency), Limit: c.Limit, Span: c.Objective == Span}
	least := make([]float64, sh.Ranks)
	for s := range sh.Ranks * sh.Chunks {
		r := placement.Rank(s, sh.Ranks)
		least[r] += c.Memory[s]
		p.Stages = append(p.Stages, solve.Stage{
			Rank: r, Time: [3]int64{int64(c.Forward[s]), int64(c.Dx[s]), int64(c.Dw[s])}, Memory: c.Memory[s], Kept: c.Kept[s],
		})
	}
	for r, need := range least {
		if need > c.Limit[r] {
			return nil, fmt.Errorf("%w: one micro-batch holds %g on rank %d, whose limit is %g", ErrMemory, need, r, c.Limit[r])
		}
	}
	s := &Schedule{Kind: Auto, Placement: placement, Stages: len(p.Stages), Microbatches: sh.Microbatches}
	next := make([]int32, 3*s.Stages)
	for _, tasks := range solve.Solve(p) {
		order := make([]Action, len(tasks))
		for i, t := range tasks {
			order[i].Work = Work{[...]Phase{Forward, Dx, Dw}[t%3], int32(t / 3), next[t]}
			next[t]++
		}
		s.Ranks = append(s.Ranks, order)
	}
	tm, err := s.Time(c)
	return &Result{Schedule: s, Time: tm.Of(c.Objective)}, err
}

func auto(sh Shape, c *Costs) (*Schedule, error) { return within(Loop, sh, c, 0) }

// within optimises with room for so many of the largest stage's activations, if above 0, and within c.Limit.
func within(placement Placement, sh Shape, c *Costs, activations int) (*Schedule, error) {
	for r := 0; activations > 0 && r < sh.Ranks; r++ {
		c.Limit[r] = min(c.Limit[r], float64(activations)*slices.Max(c.Memory))
	}
	res, err := optimize(placement, sh, c)
	if err != nil {
		return nil, err
	}
	return res.Schedule, nil
}

func zeroBubble(perRank int) func(Shape, *Costs) (*Schedule, error) {
	return func(sh Shape, c *Costs) (*Schedule, error) { return within(Loop, sh, c, perRank*sh.Ranks) }
}

func vHalf(sh Shape, c *Costs) (*Schedule, error) { return within(V, sh, c, 2*((sh.Ranks+2)/2)) }

func vMin(sh Shape, c *Costs) (*Schedule, error) { return within(V, sh, c, 2*((sh.Ranks+4)/3)) }
