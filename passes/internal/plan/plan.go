// Package plan fills in each choice that a job leaves on auto.
//
// It searches on the fast path of package estimate, and has the replay judge the plans among
// which that cannot decide. It asks what the job's framework can run before it chooses.
package plan

import (
	"slices"
	"time"

	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes/internal/estimate"
	"github.com/pipec-dev/pipec/passes/internal/profile"
	"github.com/pipec-dev/pipec/schedule"
)

// Plan is a job's choices, all made.
type Plan struct {
	profile.Mode
	Layout          spec.Layout
	Schedule        *schedule.Schedule
	Recompute, Swap spec.Rules
	Gap             float64 // of an optimiser's order: how far it is above its lower bound, as a share of that

	estimate.Estimate
	// Cramped is by how much the tightest rank would be over its limit at the job's margin of skew.
	Cramped int64
	// Recomputing is the time that it takes on the rank that does most. Only the winner has it.
	Recomputing time.Duration

	trial     *trial
	cuts      estimate.Cuts
	complete  bool              // Schedule is no stand-in
	completed estimate.Estimate // under an order that the optimiser has found for its kind
	rooms     int               // how often it and its forebears were chosen to leave room for uneven routing
}

// Apply returns job with the plan's choices in place of its own.
func (p *Plan) Apply(job *spec.Job) *spec.Job {
	resolved := *job
	to := &resolved.Passes
	p.Mode.Apply(to)
	to.Balance = spec.Fixed(spec.Balance{Layout: p.Layout})
	to.Recompute, to.Swap = spec.Fixed(p.Recompute), spec.Fixed(p.Swap)
	to.Schedule = spec.Fixed(spec.Schedule{Order: p.Schedule})
	if kind := p.Schedule.Kind; kind != "" && kind != schedule.Auto {
		to.Schedule = spec.Fixed(spec.Schedule{Kind: kind})
		if kind.Grouped() && p.Schedule.Group != job.Parallel.PP {
			to.Group = p.Schedule.Group
		}
	}
	resolved.Parallel.VPP = max(1, len(p.Layout)/job.Parallel.PP)
	return &resolved
}

// Complete gives p its schedule in full, where the planner has worked with a stand-in.
func (p *Plan) Complete() (err error) {
	switch t := p.trial; {
	case p.complete:
	case t.kind.Searches() && t.kind != schedule.Auto:
		err = t.search(p)
	case t.Shorter != nil:
		p.Schedule, err = schedule.Build(t.kind, t.Shape, nil)
	}
	p.complete = err == nil
	return err
}

// Name is that of p's schedule.
func (p *Plan) Name() string { return p.trial.name() }

// refit chooses p's recompute and swap again, with what each rank is known to need beyond its estimate.
func (p *Plan) refit(margins []int64) *Plan {
	t := p.trial.with(margins, true)
	return t.plan(t.Try(p.cuts))
}

// Under returns the estimate for a plan with other rules of recompute and swap.
func (p *Plan) Under(recompute, swap spec.Rules) estimate.Estimate {
	return p.trial.Fixed(p.cuts, recompute, swap).Estimate
}

// resolved is Apply for a plan whose order may yet be a shorter stand-in.
func (p *Plan) resolved() *spec.Job {
	job := p.Apply(p.trial.Job)
	job.Passes.Schedule = spec.Fixed(p.trial.schedule())
	return job
}

// DefaultSkewMargin is how many times its skew a job's routing may have, with the plan still fitting, where that costs little.
const DefaultSkewMargin = 1.1

// skewGrowth is what each rank's peak gains if routing is more uneven than the job says. It is nil where that surely fits.
func (p *Plan) skewGrowth(peaks []int64) []int64 {
	t := p.trial
	if t.planner.Skewed == nil || float64(slices.Max(peaks))*SkewMargin(t.Job) <= float64(t.Limit) {
		return nil
	}
	skewed := t.planner.Skewed()
	if skewed == nil {
		return nil
	}
	growth := t.under(skewed, p.Mode).Fixed(p.cuts, p.Recompute, p.Swap).Peaks
	for rank := range growth {
		growth[rank] = max(0, growth[rank]-p.Peaks[rank])
	}
	return growth
}

// SkewMargin is how many times its own skew a job's plan should have room for.
func SkewMargin(job *spec.Job) float64 {
	if job.Passes.SkewMargin > 0 {
		return job.Passes.SkewMargin
	}
	return DefaultSkewMargin
}
