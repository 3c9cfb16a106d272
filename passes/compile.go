// Package passes compiles a job: it makes the choices left on auto, turns the job and
// those choices into a program, and replays that.
//
// Choosing is apart from doing. The planner searches, on tables that it has the
// passes and the replay measure one layer at a time. The passes only carry out a
// plan. The full replay then confirms the planner's best few, and has the last word.
package passes

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes/internal/estimate"
	"github.com/pipec-dev/pipec/passes/internal/lower"
	"github.com/pipec-dev/pipec/passes/internal/plan"
	"github.com/pipec-dev/pipec/passes/internal/weave"
	"github.com/pipec-dev/pipec/replay"
	"github.com/pipec-dev/pipec/replay/hardware"
	"github.com/pipec-dev/pipec/schedule"
	"github.com/pipec-dev/pipec/traces"
)

// Result is a compiled job and its replay.
type Result struct {
	Job      *spec.Job // with every auto resolved: compiling it gives the same result
	Schedule *schedule.Schedule
	Program  *ir.Program
	Timeline *traces.Timeline
	Summary  *traces.Summary

	// Fits says that every device holds its tensors and the margin beyond them, and that the host has room for what is swapped.
	Fits       bool
	HostMemory int64   // the most bytes that one device keeps on its host
	Params     []int64 // that a device of each rank works with, before ZeRO shards them
	ModelFLOPs float64 // of a step: three times the forward's matmuls and causal attention, MTP included
	MFU        float64 // ModelFLOPs over what the devices could do in the step

	// Runners are the best plans of the other schedules that auto weighed, best first, as the planner estimates them.
	Runners []Runner
	// Gap is how far an optimiser's order is above its lower bound, as a share of that.
	Gap float64
	// What recompute frees on the fullest rank, and what swap frees after that, as the planner estimates them.
	RecomputeFrees, SwapFrees int64
	Routing                   Routing
	// SkewExcess is the bytes by which a plan that fits would not, if its routing were more uneven by the job's margin.
	SkewExcess int64

	Packing Packing

	shapes *shapes // nil without documents
	plan   *plan.Plan
	hw     *hardware.Model
}

// Runner is a schedule that auto did not choose.
type Runner struct {
	Schedule string
	Estimate
}

// Routing is what uneven routing does to the busiest device. It is zero for a dense model.
type Routing struct {
	Skew    float64 // its tokens over the mean, with the experts dealt in order
	Placed  float64 // the same, under the job's placement
	Load    float64 // the rows that its experts work on, over the mean: Placed, or the capacity
	Dropped float64 // the share of routed tokens that find their expert full
	Assumed bool    // the tokens of each expert were needed, and were drawn to give the job's skew
}

// Compile plans job, builds its program and replays it. A job that does not fit is
// no error: the result says so, and has the plan that needs the least memory.
func Compile(job *spec.Job) (*Result, error) { return new(Planner).Compile(job) }

// CompileContext is Compile, but it gives up with the context's error once that is done.
func CompileContext(ctx context.Context, job *spec.Job) (*Result, error) {
	return new(Planner).CompileContext(ctx, job)
}

// Compile is the package's Compile, with the planner's tables.
func (p *Planner) Compile(job *spec.Job) (*Result, error) {
	return p.CompileContext(context.Background(), job)
}

// CompileContext is the package's CompileContext, with the planner's tables.
func (p *Planner) CompileContext(ctx context.Context, job *spec.Job) (*Result, error) {
	if job.Framework == "auto" {
		return atHomeOrAnywhere(ctx, job, p.CompileContext)
	}
	planner, hw, err := p.planner(job)
	if err != nil {
		return nil, err
	}
	if job.Cluster.Placement.Order == "auto" {
		return p.compilePlaced(ctx, job, hw)
	}
	j := judge{job: planner.Job(), hw: hw}
	best, runners, err := planner.Search(ctx, j.measure, j.record)
	if err != nil {
		return nil, err
	}
	j.last.describe(job, best, runners)
	if job.Training.Documents != nil {
		return newPacked(job, hw).finish(j.last, j.job)
	}
	return j.last, nil
}

// compilePlaced compiles job in the order on the hosts that sends the least across segments and pods.
// The traffic is that of its plan on an ideal fabric, which needs no routing.
func (p *Planner) compilePlaced(ctx context.Context, job *spec.Job, hw *hardware.Model) (*Result, error) {
	ideal, placed := *job, *job
	ideal.Cluster.Fabric, ideal.Cluster.Faults, ideal.Cluster.Placement.Order = spec.Fabric{}, nil, ""
	r, err := p.CompileContext(ctx, &ideal)
	if err != nil {
		return nil, err
	}
	placed.Cluster.Placement.Order = hw.BestOrder(r.Program)
	return p.CompileContext(ctx, &placed)
}

// result replays a finished compilation.
func (c *compilation) result() (*Result, error) {
	job, hw, p := c.job, c.hw, c.plan
	timeline, err := replay.Run(c.program)
	if err != nil {
		return nil, err
	}
	r := &Result{
		Schedule: p.Schedule, Program: c.program, Timeline: timeline, Summary: traces.Summarize(timeline),
		HostMemory: p.HostPeak, Params: c.params(), Gap: p.Gap, plan: p, hw: hw,
	}
	host := int64(job.Cluster.Device.HostMemory)
	r.Fits = r.Summary.PeakMemory <= estimate.Limit(job) && (host == 0 || r.HostMemory <= host)
	if job.Model.MoE != nil {
		r.Routing = Routing(lower.Route(job))
	}
	return r, nil
}

// describe adds to the winner what the report says of it.
func (r *Result) describe(job *spec.Job, p *plan.Plan, runners []*plan.Plan) {
	r.plan, r.SkewExcess = p, p.Cramped
	r.Job = p.Apply(job)
	r.ModelFLOPs, r.MFU = utilisation(job, r.hw, &p.Estimate, r.Timeline.Step)
	for _, other := range runners {
		r.Runners = append(r.Runners, Runner{other.Name(), newEstimate(job, r.hw, &other.Estimate)})
	}
	none := make(spec.Rules, len(p.Recompute))
	if rank := r.Summary.PeakRank; !slices.Equal(p.Recompute, none) || !slices.Equal(p.Swap, none) {
		recomputed := p.Under(p.Recompute, none).Peaks[rank]
		r.RecomputeFrees, r.SwapFrees = p.Under(none, none).Peaks[rank]-recomputed, recomputed-p.Under(p.Recompute, p.Swap).Peaks[rank]
	}
}

func utilisation(job *spec.Job, hw *hardware.Model, e *estimate.Estimate, step time.Duration) (flops, mfu float64) {
	devices := float64(job.Cluster.Devices)
	flops = e.ModelFLOPs * devices / float64(job.Parallel.PP)
	return flops, flops / (devices * hw.Peak(2) * step.Seconds())
}

// Ops is how many ops the replay ran.
func (r *Result) Ops() (n int) {
	for _, run := range r.Program.Runs {
		n += len(run.Graph.Ops)
	}
	return n
}

// Dump writes the IR as it stood after a pass, for people to read. The form may change.
func (r *Result) Dump(w io.Writer, pass string) error {
	if !slices.Contains(Names(), pass) {
		return fmt.Errorf("there is no pass %q; the passes are %s", pass, strings.Join(Names(), ", "))
	}
	if r.shapes == nil {
		return newCompilation(r.Job, r.hw, r.plan, weave.Effort).run(pass, w)
	}
	c, err := r.shapes.compilation(r.hw, r.plan)
	if err != nil {
		return err
	}
	return c.run(pass, w)
}
