package estimate

import (
	"math"
	"time"

	"github.com/pipec-dev/pipec/schedule"
)

// effort is the optimiser's, in a compile that calls it several times. A small order needs less.
func effort(shape schedule.Shape) int {
	return min(400, 30+shape.Ranks*shape.Chunks*shape.Microbatches)
}

// Costs is what an outcome's stages take, for the optimiser. Its limits are the bytes left for activations.
func (t *Trial) Costs(o *Outcome) *schedule.Costs {
	stages := t.stageTimes(o)
	n := len(stages)
	c := &schedule.Costs{
		Forward: make([]time.Duration, n), Dx: make([]time.Duration, n), Dw: make([]time.Duration, n),
		Memory: make([]float64, n), Kept: make([]float64, n), Limit: make([]float64, len(o.loads)), Effort: effort(t.Shape),
	}
	if Overlapped(t.Job) {
		c.Objective = schedule.Span
	}
	if t.Mode.Overlap.P2P {
		for _, s := range t.sends {
			c.Latency = max(c.Latency, s.time)
		}
	}
	length := func(rank int, phase schedule.Phase, s int) time.Duration {
		return max(1, t.half(rank, phase, s, stages).Length, stages[s].phases[phase].Host)
	}
	for rank, l := range o.loads {
		var rise int64
		for i, s := range l.order.stages {
			c.Forward[s] = length(rank, schedule.Forward, s)
			c.Dx[s] = length(rank, schedule.Dx, s)
			c.Dw[s] = length(rank, schedule.Dw, s)
			m := &l.memory[i]
			c.Memory[s] = float64(max(1, m.kept, m.keptForDw))
			c.Kept[s] = float64(m.keptForDw)
			rise = max(rise, m.rise[0]-m.kept, m.rise[1])
		}
		c.Limit[rank] = math.Max(1, float64(t.Limit-t.Margin(rank)-l.weights.Resident-rise))
	}
	return c
}

// Floor is a time that a layout does not beat under any options: the work of its busiest rank, were every forward woven.
func (t *Trial) Floor(c Cuts) (busiest time.Duration) {
	for _, r := range t.Order.ranks {
		var work time.Duration
		for _, stage := range r.stages {
			for _, class := range t.ClassOf[c[stage]:c[stage+1]] {
				work += t.Base[class].Unhindered()
			}
		}
		busiest = max(busiest, work)
	}
	if t.Order.Schedule.Placement == schedule.Mirror { // each copy of a stage has half the micro-batches
		busiest /= 2
	}
	return busiest * time.Duration(t.Shape.Microbatches)
}

// BusiestRank is a time that no order of an outcome's stages beats: the work of its busiest rank.
func (t *Trial) BusiestRank(o *Outcome) (busiest time.Duration) {
	for _, l := range o.loads {
		var work time.Duration
		for _, g := range l.groups {
			work += time.Duration(g.count) * g.price.Cost
		}
		busiest = max(busiest, work)
	}
	return busiest * time.Duration(t.Shape.Microbatches)
}
