package passes

import (
	"context"

	"github.com/pipec-dev/pipec/internal/base/framework"
	"github.com/pipec-dev/pipec/ir/spec"
)

// compileAuto compiles a job for the framework of its software, or for any if that has no plan that fits.
func (p *Planner) compileAuto(ctx context.Context, job *spec.Job) (*Result, error) {
	name := framework.Resolve(job)
	r, err := p.CompileContext(ctx, under(name, job))
	if name == "any" || ctx.Err() != nil || err == nil && r.Fits && !framework.Blocked(name, r.Job) {
		return r, err
	}
	return p.CompileContext(ctx, under("any", job))
}

func under(name string, job *spec.Job) *spec.Job {
	if job.Framework == name {
		return job
	}
	named := *job
	named.Framework = name
	return &named
}
