package passes

import (
	"context"
	"time"

	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes/internal/plan"
	"github.com/pipec-dev/pipec/replay/hardware"
	"github.com/pipec-dev/pipec/schedule"
)

// Outcome is what Compile would choose for a job, and its figures. It has no timeline.
type Outcome struct {
	Job      *spec.Job // with every auto resolved
	Schedule *schedule.Schedule
	Estimate // the replay's, and so exact

	ModelFLOPs             float64
	HostMemory, SkewExcess int64         // as in Result
	Recompute              time.Duration // that the rank which recomputes most spends on it
	Work                   int           // that deciding took, in ops replayed
}

// Decide makes the choices that Compile would, and replays the plan. It records no
// timeline, so it is the quicker way to compare jobs, and needs far less memory.
func (p *Planner) Decide(ctx context.Context, job *spec.Job) (*Outcome, error) {
	if job.Framework == "auto" {
		return atHomeOrAnywhere(ctx, job, p.Decide)
	}
	if job.Training.Documents != nil || job.Cluster.Placement.Order == "auto" {
		return p.compiled(ctx, job)
	}
	planner, hw, err := p.planner(job)
	if err != nil {
		return nil, err
	}
	j := judge{job: job, hw: hw}
	best, _, err := planner.Search(ctx, j.measure, nil)
	if err != nil {
		return nil, err
	}
	o := newOutcome(job, hw, best)
	o.Work = j.work
	return o, nil
}

// compiled is Decide for a job whose choices need a whole program.
func (p *Planner) compiled(ctx context.Context, job *spec.Job) (*Outcome, error) {
	r, err := p.CompileContext(ctx, job)
	if err != nil {
		return nil, err
	}
	o := newOutcome(job, r.hw, r.plan)
	o.Job, o.Work, o.ModelFLOPs = r.Job, r.Ops(), r.ModelFLOPs
	o.Estimate = Estimate{StepTime: r.Timeline.Step, PeakMemory: r.Summary.PeakMemory, Fits: r.Fits, MFU: r.MFU}
	return o, nil
}

func newOutcome(job *spec.Job, hw *hardware.Model, p *plan.Plan) *Outcome {
	flops, _ := utilisation(job, hw, &p.Estimate, p.Time)
	return &Outcome{
		Job: p.Apply(job), Schedule: p.Schedule, Estimate: newEstimate(job, hw, &p.Estimate),
		ModelFLOPs: flops, HostMemory: p.HostPeak, SkewExcess: p.Cramped, Recompute: p.Recomputing,
	}
}
