package passes

import (
	"slices"
	"time"

	"github.com/pipec-dev/pipec/internal/model/graph"
	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes/internal/plan"
	"github.com/pipec-dev/pipec/passes/internal/weave"
	"github.com/pipec-dev/pipec/replay"
	"github.com/pipec-dev/pipec/replay/hardware"
	"github.com/pipec-dev/pipec/schedule"
)

// buildCost is how many ops the replay runs in the time that building one takes.
const buildCost = 30

// judge runs the passes and the replay on the plans that the planner's search asks about.
type judge struct {
	job   *spec.Job
	hw    *hardware.Model
	woven []wovenBlock // most blocks of one plan come again in the next
	work  int
	last  *Result // of the latest call of record
}

// compile runs the passes on a plan, under an order that may have fewer micro-batches than the job.
func (j *judge) compile(p *plan.Plan, order *schedule.Schedule, checked bool) (*compilation, error) {
	job, under := *j.job, *p
	job.Training.GlobalBatch = job.Training.GlobalBatch / job.Microbatches() * order.Microbatches
	under.Schedule = order
	c := newCompilation(&job, j.hw, &under, weave.Effort)
	c.woven, c.unchecked = j.woven, !checked
	err := c.run("", nil)
	j.woven = c.woven
	return c, err
}

// verdict is the part of one that needs no replay.
func (c *compilation) verdict() (v plan.Verdict) {
	order := c.plan.Schedule
	recompute := make([]time.Duration, len(order.Ranks))
	for _, s := range c.stages {
		v.Work += len(s.graph.Ops) * (order.Microbatches + buildCost)
		for i := range s.graph.Ops {
			if op := &s.graph.Ops[i]; op.Phase == ir.Recompute && op.Kind.Computes() {
				recompute[s.rank] += op.Cost.Time
			}
		}
	}
	copies := len(c.stages) / order.Stages // which share the micro-batches
	v.Recomputing = slices.Max(recompute) * time.Duration(order.Microbatches/copies)
	return v
}

// measure finds a plan's step and peaks, and records no timeline.
func (j *judge) measure(p *plan.Plan, order *schedule.Schedule) (v plan.Verdict, err error) {
	c, err := j.compile(p, order, false)
	if err != nil {
		return v, err
	}
	v = c.verdict()
	j.work += v.Work
	v.Step, v.TruePeaks, err = replay.Measure(c.program, nil)
	for _, s := range c.stages {
		graph.Recycle(s.graph)
	}
	return v, err
}

// record is measure, but it checks the IR after each pass and keeps the result.
func (j *judge) record(p *plan.Plan, order *schedule.Schedule) (v plan.Verdict, err error) {
	j.last = nil // so that two timelines are never held at once
	c, err := j.compile(p, order, true)
	if err == nil {
		j.last, err = c.result()
	}
	if err != nil {
		return v, err
	}
	v = c.verdict()
	v.Step = j.last.Timeline.Step
	for _, rank := range j.last.Summary.Ranks {
		v.TruePeaks = append(v.TruePeaks, rank.PeakMemory)
	}
	return v, nil
}
