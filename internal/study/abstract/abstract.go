// Package abstract studies a schedule from costs alone, with no model or cluster behind them.
package abstract

import (
	"cmp"
	"fmt"
	"math"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/replay"
	"github.com/pipec-dev/pipec/schedule"
	"github.com/pipec-dev/pipec/traces"
)

// Costs is what a stage takes, in a unit of the user's choosing. A list has one value, or one for each stage.
type Costs struct {
	Forward, Dx, Dw []float64
	Pair, Latency   float64 // a Pair of 0 is the sum of its halves
	Memory          float64 // a rank's limit in stage activations, or 0 for none
	Kept            float64 // the share of an activation held from dx until dw
	Objective       schedule.Objective
	Effort          int
}

// Study is a schedule with its costs and its timing.
type Study struct {
	Schedule *schedule.Schedule
	Report   *Report

	costs *schedule.Costs
	unit  time.Duration // what 1 in the user's unit is held as
	timer *schedule.Timer
	times []schedule.BlockTime
}

// Build studies the order of a kind. Auto uses the given placement or, if that is Custom, the faster of a loop and a V.
func Build(kind schedule.Kind, shape schedule.Shape, placement schedule.Placement, c Costs) (*Study, error) {
	shape, err := kind.Resolve(shape)
	if err != nil {
		return nil, err
	}
	st, err := newStudy(c, kind.Placement().Stages(shape.Ranks, shape.Chunks), shape.Microbatches)
	if err != nil {
		return nil, err
	}
	if kind == schedule.Auto {
		best, err := optimize(placement, shape, st.costs)
		if err != nil {
			return nil, err
		}
		return st, st.measure(best.Schedule, string(kind), best.LowerBound)
	}
	s, err := schedule.Build(kind, shape, st.costs)
	if err != nil {
		return nil, err
	}
	return st, st.measure(s, string(kind), 0)
}

// Read studies the order in a CSV file. It must be sound, and agree with each size in want that is not 0.
func Read(path string, want schedule.Shape, c Costs) (*Study, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	s, err := schedule.ReadCSV(path, file)
	if err != nil {
		return nil, err
	}
	if err := s.Check(); err != nil {
		return nil, fmt.Errorf("%s is unsound:\n%w", path, err)
	}
	if got := s.Shape(); got != (schedule.Shape{
		Ranks: cmp.Or(want.Ranks, got.Ranks), Chunks: cmp.Or(want.Chunks, got.Chunks), Microbatches: cmp.Or(want.Microbatches, got.Microbatches),
	}) {
		return nil, fmt.Errorf("%s has the size -p %d -v %d -m %d, and the flags give another; leave them out", path, got.Ranks, got.Chunks, got.Microbatches)
	}
	st, err := newStudy(c, s.Stages, s.Microbatches)
	if err != nil {
		return nil, err
	}
	return st, st.measure(s, path, 0)
}

func optimize(placement schedule.Placement, shape schedule.Shape, c *schedule.Costs) (*schedule.Result, error) {
	if placement != schedule.Custom || shape.Chunks == 1 {
		return schedule.Optimize(cmp.Or(placement, schedule.Loop), shape, c)
	}
	var results [2]*schedule.Result
	var errs [2]error
	var wg sync.WaitGroup
	for i, p := range []schedule.Placement{schedule.Loop, schedule.V} {
		wg.Go(func() { results[i], errs[i] = schedule.Optimize(p, shape, c) })
	}
	wg.Wait()
	if err := cmp.Or(errs[:]...); err != nil {
		return nil, err
	}
	best := slices.MinFunc(results[:], func(a, b *schedule.Result) int { return cmp.Compare(a.Time, b.Time) })
	best.LowerBound = min(results[0].LowerBound, results[1].LowerBound)
	return best, nil
}

// newStudy puts costs into whole nanoseconds, with an entry for each stage.
func newStudy(c Costs, stages, microbatches int) (*Study, error) {
	all := slices.Concat(c.Forward, c.Dx, c.Dw, []float64{c.Pair, c.Latency})
	unit, err := chooseUnit(all, 5*float64(stages)*float64(microbatches))
	if err != nil {
		return nil, err
	}
	scale := func(x float64) time.Duration { return time.Duration(math.Round(x * float64(unit))) }
	each := func(name string, values []float64) []time.Duration {
		if len(values) != 1 && len(values) != stages {
			err = fmt.Errorf("--%s has %d values, and the pipeline has %d stages; give one value, or one for each stage", name, len(values), stages)
			return nil
		}
		times := make([]time.Duration, stages)
		for s := range times {
			times[s] = scale(values[s%len(values)])
		}
		return times
	}
	st := &Study{unit: unit, costs: &schedule.Costs{
		Forward: each("forward", c.Forward), Dx: each("dx", c.Dx), Dw: each("dw", c.Dw), Pair: scale(c.Pair), Latency: scale(c.Latency),
		Kept: slices.Repeat([]float64{c.Kept}, stages), Objective: c.Objective, Effort: c.Effort,
	}}
	if c.Memory > 0 {
		st.costs.Limit = []float64{c.Memory}
	}
	return st, err
}

// chooseUnit returns a millisecond, unless the costs are so large that many of
// them would overflow, or so fine that rounding to nanoseconds would change them or leave too little to draw.
func chooseUnit(costs []float64, many float64) (time.Duration, error) {
	const room = 2e14 // nanoseconds for all the actions of a step, within the optimiser's limit
	largest, unit := slices.Max(costs), float64(time.Millisecond)
	if largest*many > room {
		return 0, fmt.Errorf("a cost of %g is too large to add up exactly at this size; give the costs in a larger unit", largest)
	}
	for largest*many*unit > room {
		unit /= 10
	}
	rounds := func(x float64) bool { return math.Abs(x*unit-math.Round(x*unit)) > 1e-9*x*unit }
	tiny := func() bool { return largest > 0 && largest*unit < float64(time.Microsecond) }
	for (tiny() || slices.ContainsFunc(costs, rounds)) && largest*many*unit*10 <= room && unit < 1e18 {
		unit *= 10
	}
	return time.Duration(unit), nil
}

// Timeline replays the schedule, for drawing and for traces.
func (st *Study) Timeline() (*traces.Timeline, error) {
	p := program(st.Schedule, st.costs, st.timer, st.times)
	p.Name = st.Report.Name
	t, err := replay.Run(p)
	if err != nil {
		return nil, err
	}
	t.Notes = append(t.Notes, fmt.Sprintf("The costs are abstract: a unit of time is shown as %s, and a stage activation as %s.",
		units.Duration(st.unit), units.Bytes(activationBytes)))
	return t, nil
}
