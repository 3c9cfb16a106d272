package schedule

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/pipec-dev/pipec/schedule/internal/solve"
)

// Result is the best order that Optimize found.
type Result struct {
	Schedule   *Schedule
	Time       time.Duration // by the objective
	LowerBound time.Duration // no order of forwards, dx and dw actions in this placement and memory is faster
}

// ErrMemory is wrapped by the error for a limit that leaves no room for even one micro-batch.
var ErrMemory = errors.New("no order fits in memory")

// maxChunks is the most stages a rank that the optimiser takes; its time grows with their square.
const maxChunks = 64

// Optimize searches for the order of forwards, dx and dw actions with the least time by
// costs.Objective, within costs.Limit on every rank. The placement is Loop or V.
// It stops when it meets its lower bound or has spent costs.Effort, and its result repeats.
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
	if sh.Chunks > maxChunks {
		return nil, fmt.Errorf("the optimiser takes at most %d stages a rank, not %d", maxChunks, sh.Chunks)
	}
	p, err := problem(sh.Microbatches, c, func(stage int) int { return placement.Rank(stage, sh.Ranks) })
	if err != nil {
		return nil, err
	}
	effort := c.Effort
	if effort == 0 {
		effort = DefaultEffort
	}
	best := solve.Solve(p, seeds(placement, sh, p), min(effort, math.MaxInt/1000)*1000)
	s := &Schedule{Kind: Auto, Placement: placement, Stages: len(p.Stages), Microbatches: sh.Microbatches}
	next := make([]int32, 3*s.Stages)
	for _, tasks := range best.Order {
		order := make([]Action, len(tasks))
		for i, t := range tasks {
			order[i].Work = Work{[...]Phase{solve.Forward: Forward, solve.Dx: Dx, solve.Dw: Dw}[t%3], t / 3, next[t]}
			next[t]++
		}
		s.Ranks = append(s.Ranks, order)
	}
	return &Result{s, time.Duration(best.Time), time.Duration(best.Bound)}, nil
}

// LowerBound returns a time, by costs.Objective, that no order with the placement of a sound schedule can
// beat within costs.Limit or, on a rank where s holds more than that, within what it holds. Where stages have
// two copies, or pairs or whole backwards save time, it is only the busiest rank's work.
func (s *Schedule) LowerBound(costs *Costs) (time.Duration, error) {
	c, err := costs.complete(s.Stages, len(s.Ranks))
	if err != nil {
		return 0, err
	}
	peaks, _ := s.Peaks(c)
	work, plain := make([]time.Duration, len(s.Ranks)), true
	for r, order := range s.Ranks {
		c.Limit[r] = max(c.Limit[r], peaks[r])
		for _, a := range order {
			length := c.length(a.block())
			work[r] += length
			apart := c.apart(a.Work)
			if a.Paired {
				apart += c.apart(a.With)
			}
			plain = plain && length >= apart && s.Rank(int(a.Stage), 0) == r
		}
		// The bound on a span holds for ranks that start as soon as the first micro-batch can reach them.
		prompt := s.Placement != Custom && order[0].Work == Work{Forward, int32(r), 0} && !order[0].Paired
		plain = plain && (prompt || c.Objective == Makespan) && len(order) <= 3*maxChunks*s.Microbatches
	}
	if !plain {
		return slices.Max(work), nil
	}
	p, err := problem(s.Microbatches, c, func(stage int) int { return s.Rank(stage, 0) })
	if err != nil {
		return 0, err
	}
	return time.Duration(solve.Bound(p)), nil
}

// apart is the time of w as the optimiser would run it, with a backward split in two.
func (c *Costs) apart(w Work) time.Duration {
	if w.Phase == Backward {
		return c.Dx[w.Stage] + c.Dw[w.Stage]
	}
	return c.of(w.Phase, int(w.Stage))
}

// problem puts complete costs in the solver's terms, and checks that it has a solution.
func problem(microbatches int, c *Costs, rankOf func(stage int) int) (*solve.Problem, error) {
	p := &solve.Problem{Microbatches: microbatches, Latency: int64(c.Latency), Limit: c.Limit, Span: c.Objective == Span}
	held, total := make([]float64, len(c.Limit)), 0.0
	for s := range c.Forward {
		r := rankOf(s)
		if need := held[r] + max(c.Memory[s], c.Kept[s]); need > c.Limit[r]*(1+1e-12) {
			return nil, fmt.Errorf("%w: one micro-batch alone holds %g on rank %d, whose limit is %g", ErrMemory, need, r, c.Limit[r])
		}
		held[r] += c.Memory[s]
		total += float64(c.Forward[s]) + float64(c.Dx[s]) + float64(c.Dw[s]) + 2*float64(c.Latency)
		p.Stages = append(p.Stages, solve.Stage{
			Rank: r, Time: [3]int64{int64(c.Forward[s]), int64(c.Dx[s]), int64(c.Dw[s])}, Memory: c.Memory[s], Kept: c.Kept[s],
		})
	}
	if total*float64(microbatches) > solve.MaxTime/2 {
		return nil, fmt.Errorf("the actions of a step take over %.0f hours together, which is past the optimiser's limit", time.Duration(solve.MaxTime/2).Hours())
	}
	return p, nil
}

// seeds returns the published orders that the search may start from, so that it is never slower than one that fits.
func seeds(placement Placement, sh Shape, p *solve.Problem) []func() solve.Order {
	fixed := func(order func(Shape, int) []Action) func() solve.Order {
		return func() solve.Order {
			o := make(solve.Order, sh.Ranks)
			for r := range o {
				o[r] = make([]solve.Task, 3*sh.Chunks*sh.Microbatches)
				for i, a := range order(sh, r) {
					o[r][i] = 3*a.Stage + int32(column[a.Phase])
				}
			}
			return o
		}
	}
	sh.Group = usualGroup(sh)
	switch {
	case sh.Chunks == 1:
		return []func() solve.Order{fixed(zbH2), fixed(interleavedZB)}
	case placement == Loop:
		return []func() solve.Order{fixed(interleavedZB)}
	case sh.Chunks == 2:
		return []func() solve.Order{fixed(zbV), vBlock(p, 2), vBlock(p, 1)}
	}
	return nil
}

// vBlock returns the order that repeats a block of arXiv 2405.15362 every six units. In V-Half's, work takes two
// units to move a rank towards the turn and one to move away; in V-Min's it takes one either way.
func vBlock(p *solve.Problem, inward int64) func() solve.Order {
	return func() solve.Order {
		ranks := len(p.Limit)
		pass := (inward+1)*int64(ranks-1) + 2 // from the first stage to the last
		// The first dx waits, where it must, so that no rank has two things to do in one unit.
		var pause int64
		if inward == 2 && ranks%2 == 0 || inward == 1 && ranks%3 == 0 {
			pause = inward + 1
		}
		at := make(solve.Offsets, 6*ranks)
		for r := range ranks {
			near, far := 3*r, 3*(2*ranks-1-r)
			in, out := inward*int64(r), pass-1-int64(r)
			at[near+solve.Forward], at[far+solve.Forward] = in, out
			at[far+solve.Dx], at[near+solve.Dx] = pass+pause+in, pass+pause+out+inward-1
			// Each dw takes the first unit after its dx that is still free.
			var taken [6]bool
			for _, t := range []int64{in, out, at[far+solve.Dx], at[near+solve.Dx]} {
				taken[t%6] = true
			}
			for _, stage := range []int{far, near} {
				t := at[stage+solve.Dx]
				for taken[t%6] {
					t++
				}
				taken[t%6], at[stage+solve.Dw] = true, t
			}
		}
		return solve.Periodic(p, at, 6)
	}
}

func auto(sh Shape, c *Costs) (*Schedule, error) { return within(Loop, sh, c, 0) }

func zeroBubble(perRank int) func(Shape, *Costs) (*Schedule, error) {
	return func(sh Shape, c *Costs) (*Schedule, error) { return within(Loop, sh, c, perRank*sh.Ranks) }
}

// The peaks of V-Half and V-Min are 2⌈(p+1)/2⌉ and 2⌈(p+2)/3⌉.
func vHalf(sh Shape, c *Costs) (*Schedule, error) { return within(V, sh, c, 2*((sh.Ranks+2)/2)) }
func vMin(sh Shape, c *Costs) (*Schedule, error)  { return within(V, sh, c, 2*((sh.Ranks+4)/3)) }

// within optimises inside c.Limit and, unless activations is 0, with room for that many of the largest stage's.
func within(placement Placement, sh Shape, c *Costs, activations int) (*Schedule, error) {
	largest := max(slices.Max(c.Memory), slices.Max(c.Kept))
	for r := 0; activations > 0 && r < sh.Ranks; r++ {
		c.Limit[r] = min(c.Limit[r], float64(activations)*largest)
	}
	res, err := optimize(placement, sh, c)
	if err != nil {
		return nil, err
	}
	return res.Schedule, nil
}
