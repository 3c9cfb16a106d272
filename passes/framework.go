package passes

import (
	"context"

	"github.com/pipec-dev/pipec/internal/base/framework"
	"github.com/pipec-dev/pipec/ir/spec"
)

// atHomeOrAnywhere plans a job for the framework of its software, or for any if that has no plan that fits.
func atHomeOrAnywhere[T interface{ runsOn(string) bool }](ctx context.Context, job *spec.Job, plan func(context.Context, *spec.Job) (T, error)) (T, error) {
	name := framework.Resolve(job)
	r, err := plan(ctx, under(name, job))
	if name == "any" || ctx.Err() != nil || err == nil && r.runsOn(name) {
		return r, err
	}
	return plan(ctx, under("any", job))
}

func (r *Result) runsOn(name string) bool  { return r.Fits && !framework.Blocked(name, r.Job) }
func (o *Outcome) runsOn(name string) bool { return o.Fits && !framework.Blocked(name, o.Job) }

func under(name string, job *spec.Job) *spec.Job {
	if job.Framework == name {
		return job
	}
	named := *job
	named.Framework = name
	return &named
}
