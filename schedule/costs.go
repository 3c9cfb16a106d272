package schedule

import (
	"fmt"
	"math"
	"slices"
	"time"
)

// Objective is the measure of a step's time that the optimiser minimises.
type Objective uint8

// The objectives.
const (
	Makespan Objective = iota // from the first action on any rank to the last
	Span                      // the longest single rank's first action to its last, as when steps overlap
)

func (o Objective) String() string { return [...]string{"makespan", "span"}[o] }

// Costs is what the actions of a pipeline take. A list has one entry for each stage (Limit, for
// each rank), or one entry that stands for all, or none for its default.
type Costs struct {
	Forward, Dx, Dw []time.Duration // 1 by default
	Backward        []time.Duration // Dx + Dw by default
	Pair            time.Duration   // an overlapped forward and backward; their sum if 0
	Latency         time.Duration   // added to each dependency that crosses ranks

	Memory []float64 // what a forward holds until its backward, in any unit; 1 by default
	Kept   []float64 // the part of Memory held from dx until dw, in the same unit; all by default
	Limit  []float64 // the most that a rank may hold, in the same unit; +Inf by default

	Objective Objective
	// Effort bounds the optimiser's search, as the thousands of actions that it may place;
	// a thousand take some 50 µs. It is a count so that results repeat. However low it is, the
	// search makes about five passes over the actions. 0 is DefaultEffort.
	Effort int
}

// Efforts for Costs.Effort.
const (
	LowEffort     = 50
	DefaultEffort = 1000
)

// complete checks c and returns a copy in which every list has its full length.
func (c *Costs) complete(stages, ranks int) (*Costs, error) {
	var full Costs
	if c != nil {
		full = *c
	}
	var err error
	unit := func(int) time.Duration { return 1 }
	full.Forward = spread(&err, "forward", full.Forward, stages, "stage", unit)
	full.Dx = spread(&err, "dx", full.Dx, stages, "stage", unit)
	full.Dw = spread(&err, "dw", full.Dw, stages, "stage", unit)
	full.Backward = spread(&err, "backward", full.Backward, stages, "stage", func(s int) time.Duration { return full.Dx[s] + full.Dw[s] })
	full.Memory = spread(&err, "memory", full.Memory, stages, "stage", func(int) float64 { return 1 })
	full.Kept = spread(&err, "kept", full.Kept, stages, "stage", func(s int) float64 { return full.Memory[s] })
	full.Limit = spread(&err, "limit", full.Limit, ranks, "rank", func(int) float64 { return math.Inf(1) })
	if err == nil && (full.Pair < 0 || full.Latency < 0 || full.Effort < 0) {
		err = fmt.Errorf("the pair time, the latency and the effort cannot be negative")
	}
	if err == nil && (slices.Contains(full.Memory, math.Inf(1)) || slices.Contains(full.Kept, math.Inf(1))) {
		err = fmt.Errorf("a stage's memory cannot be infinite")
	}
	return &full, err
}

// spread returns n values for a list of Costs, and keeps the first fault in err.
func spread[T time.Duration | float64](err *error, name string, given []T, n int, per string, byDefault func(int) T) []T {
	values := make([]T, n)
	if *err == nil && len(given) > 1 && len(given) != n {
		*err = fmt.Errorf("%s has %d values for %s; give one, or one for each", name, len(given), count(n, per))
	}
	for i := range values {
		if len(given) == 0 {
			values[i] = byDefault(i)
		} else {
			values[i] = given[i%len(given)]
		}
		if *err == nil && (values[i] < 0 || math.IsNaN(float64(values[i]))) {
			*err = fmt.Errorf("%s is %v on %s %d; it must be 0 or more", name, values[i], per, i)
		}
	}
	return values
}

func (c *Costs) of(phase Phase, stage int) time.Duration {
	return [...][]time.Duration{Forward: c.Forward, Backward: c.Backward, Dx: c.Dx, Dw: c.Dw}[phase][stage]
}

func (c *Costs) length(b Block) time.Duration {
	switch {
	case !b.Paired:
		return c.of(b.Phase, b.Stage)
	case b.Chained || c.Pair == 0:
		return c.of(b.Phase, b.Stage) + c.of(b.WithPhase, b.WithStage)
	case b.WithPhase == Dx: // its dw comes later, and is paid for then
		return max(c.Pair-c.Dw[b.WithStage], 0)
	}
	return c.Pair
}

// BlockTimes returns the time of each of the timer's blocks under abstract costs, for Run.
// A pair starts when both its inputs are there and releases both outputs at its end, unless it is Chained.
func (t *Timer) BlockTimes(costs *Costs) ([]BlockTime, error) {
	c, err := costs.complete(t.stages, t.ranks)
	if err != nil {
		return nil, err
	}
	times := make([]BlockTime, len(t.blocks))
	for i, b := range t.blocks {
		length := c.length(b)
		times[i] = BlockTime{Length: length, Ready: [2]time.Duration{length, length}}
		for half, sends := range b.Sends {
			if sends {
				times[i].Ready[half] += c.Latency
			}
		}
	}
	return times, nil
}

// Time returns the timing of s under abstract costs, with each action as early as its order allows.
func (s *Schedule) Time(costs *Costs) (Timing, error) {
	t, err := NewTimer(s)
	if err != nil {
		return Timing{}, err
	}
	times, err := t.BlockTimes(costs)
	if err != nil {
		return Timing{}, err
	}
	return t.Run(times), nil
}

// Peaks returns the most memory that each rank of a sound schedule holds, in the unit of
// Costs.Memory. A pair holds its forward's memory before its backward frees any.
func (s *Schedule) Peaks(costs *Costs) ([]float64, error) {
	c, err := costs.complete(s.Stages, len(s.Ranks))
	if err != nil {
		return nil, err
	}
	peaks := make([]float64, len(s.Ranks))
	for r, order := range s.Ranks {
		held := 0.0
		for i := range order {
			halves, n := order[i].halves()
			for _, w := range halves[:n] {
				all, kept := c.Memory[w.Stage], c.Kept[w.Stage]
				held += [...]float64{Forward: all, Backward: -all, Dx: kept - all, Dw: -kept}[w.Phase]
				peaks[r] = max(peaks[r], held)
			}
		}
	}
	return peaks, nil
}
