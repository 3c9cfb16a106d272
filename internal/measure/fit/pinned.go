package fit

import (
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes"
)

// Pinned is a compiled job whose step can be found again quickly under other constants.
type Pinned struct {
	// Job has every choice fixed, and its order of actions too. A search for
	// those would be slow to repeat, and would make a fit's slopes jump.
	Job *spec.Job

	planner *passes.Planner
	offset  float64 // the replay's step over that of the planner's fast path
}

// Pin fixes the plan of a result.
func Pin(planner *passes.Planner, r *passes.Result) (*Pinned, error) {
	job := *r.Job
	if job.Passes.Schedule.Value.Kind.Searches() {
		job.Passes.Schedule = spec.Fixed(spec.Schedule{Order: r.Schedule})
	}
	e, err := planner.Fresh().Estimate(&job)
	return &Pinned{&job, planner, r.Timeline.Step.Seconds() / e.StepTime.Seconds()}, err
}

// Step returns the seconds in the step of p.Job with other constants or costs.
func (p *Pinned) Step(changed *spec.Job) (float64, error) {
	e, err := p.planner.Fresh().Estimate(changed)
	return e.StepTime.Seconds() * p.offset, err
}
