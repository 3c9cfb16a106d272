package plan

import (
	"errors"
	"time"

	"github.com/pipec-dev/pipec/internal/base/framework"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes/internal/estimate"
	"github.com/pipec-dev/pipec/passes/internal/profile"
	"github.com/pipec-dev/pipec/schedule"
)

// Planner makes the choices of one job.
type Planner struct {
	// Skewed returns the planner of the job at its margin of skew, or nil. It is nil itself if routing cannot matter.
	Skewed func() *Planner

	job        *spec.Job
	profile    *profile.Profile
	known      *estimate.Orders
	constraint framework.Constraint
	cutoff     time.Duration // if not 0, a plan that takes longer is of no interest
	quick      bool          // it is to estimate, and not to search
	seeded     bool          // the search has weighed every schedule under the choices that job holds
}

// ErrTooSlow is returned for a plan that takes longer than its cutoff.
var ErrTooSlow = errors.New("the plan is slower than the cutoff")

// New returns the planner of a job. Any number of planners may share orders.
func New(p *profile.Profile, orders *estimate.Orders) *Planner {
	return &Planner{job: p.Job, profile: p, known: orders, constraint: framework.Constrain(p.Job)}
}

// Job is the job that p plans.
func (p *Planner) Job() *spec.Job { return p.job }

// Bound returns a step time and a peak below which the job cannot go, whatever auto chooses.
func (p *Planner) Bound() (step time.Duration, peak int64) { return estimate.Bound(p.profile) }

// holding returns the planner of p's job with more of its passes fixed.
func (p *Planner) holding(job *spec.Job) *Planner {
	held := *p
	held.job, held.profile, held.seeded = job, p.profile.Holding(job), false
	return &held
}

// permits reports whether the job's framework can run a schedule with the choices that set makes.
func (p *Planner) permits(s spec.Schedule, stages int, set func(*spec.Job)) bool {
	if p.constraint.Free() {
		return true
	}
	job := *p.job
	job.Passes.Schedule, job.Parallel.VPP = spec.Fixed(s), max(1, stages/job.Parallel.PP)
	set(&job)
	return p.constraint.Allows(&job)
}

func (p *Planner) permitsMode(s spec.Schedule, stages int, m profile.Mode) bool {
	return p.permits(s, stages, func(job *spec.Job) { m.Apply(&job.Passes) })
}

// trial is the fast path under one schedule and one mode, with what the search knows of it.
type trial struct {
	*estimate.Trial
	planner *Planner
	kind    schedule.Kind
	gap     float64 // see Plan.Gap

	polished            bool // its layouts have been searched
	relayouts, reorders int  // how often its forebears have had their layouts searched again, and their order
}

func (p *Planner) newTrial(kind schedule.Kind, long, short *estimate.Order, mode profile.Mode) *trial {
	t := &trial{Trial: estimate.NewTrial(p.profile, long, short, mode), planner: p, kind: kind}
	t.Sketched = p.quick
	if !p.constraint.Free() {
		t.PerStage = p.constraint.PerStage()
		t.Runs = func(c estimate.Cuts, recompute, swap spec.Rules) bool {
			return t.permits(func(job *spec.Job) {
				job.Passes.Recompute, job.Passes.Swap = spec.Fixed(recompute), spec.Fixed(swap)
				job.Passes.Balance = spec.Fixed(spec.Balance{Layout: t.layout(c)})
			})
		}
	}
	return t
}

// permits reports whether the job's framework can run t's schedule and mode with the choices that set makes.
func (t *trial) permits(set func(*spec.Job)) bool {
	return t.planner.permits(t.schedule(), t.Stages(), func(job *spec.Job) {
		t.Mode.Apply(&job.Passes)
		set(job)
	})
}

// under returns a trial of t's schedule in another mode, or for a job that fixes more.
func (t *trial) under(p *Planner, mode profile.Mode) *trial {
	u := p.newTrial(t.kind, t.Order, t.Shorter, mode)
	u.gap, u.Margins, u.reorders = t.gap, t.Margins, t.reorders
	return u
}

// with returns t with other margins, and with more or less care in choosing options.
func (t *trial) with(margins []int64, thorough bool) *trial {
	u := *t
	u.Trial = t.With(margins, thorough)
	return &u
}

func (t *trial) name() string {
	if t.kind == schedule.Auto {
		return "optimised " + t.Order.Schedule.Placement.String()
	}
	return string(t.kind)
}

// schedule is t's as a job names it.
func (t *trial) schedule() spec.Schedule {
	if t.kind == "" || t.kind == schedule.Auto {
		return spec.Schedule{Order: t.Order.Schedule}
	}
	return spec.Schedule{Kind: t.kind}
}

// plan writes out an outcome's choices.
func (t *trial) plan(o *estimate.Outcome) *Plan {
	p := &Plan{Mode: t.Mode, Layout: t.layout(o.Cuts), Schedule: t.Order.Schedule, Estimate: o.Estimate, Gap: t.gap, trial: t, cuts: o.Cuts}
	p.Recompute, p.Swap = t.Rules(o)
	if t.Order.Schedule.Placement == schedule.Mirror { // each rank has chosen for itself, and must do as its twin does
		p.Estimate = p.Under(p.Recompute, p.Swap)
	}
	return p
}
