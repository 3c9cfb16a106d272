// Package plan fills in each choice that a job leaves on auto.
//
// It works from tables of what each type of unit costs under each option, which it
// has the passes and the replay measure, and times whole schedules on sums of those.
// It has no cost formula of its own: only ways of adding up what was measured.
package plan

import (
	"time"

	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/schedule"
)

// Mode is the choices that hold for every stage alike.
type Mode struct {
	Dispatch  string
	Overlap   spec.Overlap
	Split     bool // dw ops may run late
	Splits    bool // the schedule has them as actions of their own
	HostOrder bool
}

// Option is what one layer recomputes and swaps.
type Option struct{ Recompute, Swap spec.Modules }

// Plan is a job's choices, all made.
type Plan struct {
	Mode
	Layout          spec.Layout
	Schedule        *schedule.Schedule
	Recompute, Swap spec.Rules
	Gap             float64 // of an optimiser's order: how far it is above its lower bound, as a share of that

	Estimate
	trial *trial
	cuts  cuts
}

// Estimate is what the tables say of a plan.
type Estimate struct {
	Time       time.Duration
	Peaks      []int64 // for each rank
	HostPeak   int64   // the most host memory that a device needs
	Excess     int64   // by how much the tightest rank is over its limit; 0 if the plan fits
	ModelFLOPs float64 // of one pipeline's devices, one from each rank, in a step
}

// Before reports whether e is the better of two: it fits, or is nearer to fitting, or is faster.
func (e *Estimate) Before(other *Estimate) bool {
	if e.Excess != other.Excess {
		return e.Excess < other.Excess
	}
	return e.Time < other.Time
}

// Apply returns job with the plan's choices in place of its own.
func (p *Plan) Apply(job *spec.Job) *spec.Job {
	resolved := *job
	to := &resolved.Passes
	p.apply(to)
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

func (m Mode) apply(to *spec.Passes) {
	to.Overlap, to.SplitBackward, to.HostOrder = spec.Fixed(m.Overlap), spec.Fixed(m.Split), spec.Fixed(m.HostOrder)
	to.Dispatch = spec.Fixed(m.Dispatch)
}

// Overlapped reports whether a rank starts its next step without waiting for the others.
func Overlapped(job *spec.Job) bool { return job.Training.OptimizerSync == "post-validate" }

// PrefetchesWeights reports whether the gather of the new weights runs beside the next
// step's first forwards. Where steps overlap there is no common start for it to follow.
func PrefetchesWeights(job *spec.Job, overlap spec.Overlap) bool {
	return overlap.DP && !Overlapped(job)
}
