// Package calibrate fits a job's costs to measurements: kernel traces, stage times,
// bandwidth logs and step times.
//
// Each figure is a correction to the cost model, never a time of the measured plan
// alone, so it carries to other plans. The model's side of every comparison comes
// from compiling the job: this package has no formula for what an op costs.
package calibrate

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes"
	"github.com/pipec-dev/pipec/replay/hardware"
	"github.com/pipec-dev/pipec/traces/measured"
)

// Inputs are the measurements. Any may be absent.
type Inputs struct {
	Sweeps []Sweep
	Trace  *measured.Trace // of the job
	Runs   []*spec.Job     // each with a measured step time
}

// Result is the fitted costs, and what they do to the job.
type Result struct {
	Costs         *spec.Costs
	Constants     []hardware.Constant // the job's, before Costs.Factors
	Before, After time.Duration       // the job's step
	Warnings      []string
}

// calibration is a fit in progress. Each source is fitted on top of those before it.
type calibration struct {
	Result
	ctx   context.Context
	job   *spec.Job       // without costs
	base  *passes.Result  // its compilation
	model *hardware.Model // of base

	fitsSteps bool // measured step times are among the inputs
}

// Fit fits the costs of job.
func Fit(ctx context.Context, job *spec.Job, in Inputs) (*Result, error) {
	c := &calibration{ctx: ctx, job: withCosts(job, nil), fitsSteps: len(in.Runs) > 0}
	c.Costs = &spec.Costs{Format: 1, Device: job.Cluster.Device.Name}
	if job.Costs != nil {
		c.warn("the job's own costs are set aside; the new ones rest on these inputs alone")
	}
	var err error
	if c.base, err = passes.Compile(c.job); err != nil {
		return nil, err
	}
	if c.model, err = hardware.New(c.base.Job); err != nil {
		return nil, err
	}
	if err := c.fitSweeps(in.Sweeps); err != nil {
		return nil, err
	}
	if err := c.fitTrace(in.Trace); err != nil {
		return nil, err
	}
	if err := c.fitRuns(in.Runs); err != nil {
		return nil, err
	}
	if len(c.Costs.Rules) == 0 && !c.fitsSteps {
		return nil, fmt.Errorf("the inputs determine no cost of this job: %s", strings.Join(slices.Concat(c.Warnings, c.Costs.Undetermined), "; "))
	}
	calibrated := *c.job
	calibrated.Costs = c.Costs
	after, err := passes.Compile(&calibrated)
	if err != nil {
		return nil, err
	}
	if err := c.checkPhysical(after.Program); err != nil {
		return nil, err
	}
	if c.Constants, err = hardware.ConstantsOf(c.job); err != nil {
		return nil, err
	}
	c.Before, c.After = c.base.Timeline.Step, after.Timeline.Step
	if !c.fitsSteps {
		c.noteUnmeasured(after.Program)
	}
	return &c.Result, nil
}

func (c *calibration) fitTrace(tr *measured.Trace) error {
	if tr == nil {
		return nil
	}
	kernels := false
	for _, op := range tr.Ops {
		kernels = kernels || strings.HasSuffix(op.Kind, "matmul")
	}
	switch {
	case !tr.Measured && kernels:
		return c.fitOwn(tr)
	case kernels:
		c.noteAuto()
		return c.fitKernels(tr)
	}
	c.noteAuto()
	return c.fitStages(tr)
}

func withCosts(job *spec.Job, rules []spec.CostRule) *spec.Job {
	j := *job
	j.Costs = nil
	if len(rules) > 0 {
		j.Costs = &spec.Costs{Format: 1, Rules: rules}
	}
	return &j
}

func (c *calibration) compile(job *spec.Job, rules []spec.CostRule) (*passes.Result, error) {
	if err := c.ctx.Err(); err != nil {
		return nil, err
	}
	return passes.Compile(withCosts(job, rules))
}

func (c *calibration) warn(format string, args ...any) {
	if s := fmt.Sprintf(format, args...); !slices.Contains(c.Warnings, s) {
		c.Warnings = append(c.Warnings, s)
	}
}

func (c *calibration) undetermined(format string, args ...any) {
	if s := fmt.Sprintf(format, args...); !slices.Contains(c.Costs.Undetermined, s) {
		c.Costs.Undetermined = append(c.Costs.Undetermined, s)
	}
}

// noteAuto warns of the choices that decide which work a rank does, where the planner had to guess them.
func (c *calibration) noteAuto() {
	p, resolved := &c.job.Passes, &c.base.Job.Passes
	if !p.Balance.Set && c.job.Parallel.PP > 1 {
		c.warn("passes.balance is auto, so the trace is taken to have run the layout %s; set it to what ran", resolved.Balance.Value.Layout)
	}
	if !p.Recompute.Set && slices.ContainsFunc(resolved.Recompute.Value, func(m spec.Modules) bool { return m != 0 }) {
		c.warn("passes.recompute is auto, so the trace is taken to have recomputed what the planner would; set it to what ran")
	}
}

// noteUnmeasured lists the kinds of op that still rest on the model alone.
func (c *calibration) noteUnmeasured(p *ir.Program) {
	times, all := map[string]time.Duration{}, time.Duration(0)
	for _, run := range p.Runs {
		for i := range run.Graph.Ops {
			op := &run.Graph.Ops[i]
			all += op.Cost.Time
			if !op.Cost.Measured && op.Cost.Time > 0 {
				times[strings.TrimSpace(op.Kind.String()+" "+spanWords[spanOf(op)])] += op.Cost.Time
			}
		}
	}
	if len(times) == 0 {
		return
	}
	var sum time.Duration
	for _, d := range times {
		sum += d
	}
	c.undetermined("nothing measures %s: %s of the time of this job's ops rests on the model alone",
		text.List(slices.Sorted(maps.Keys(times)), "or"), units.Percent(float64(sum)/float64(all)))
}

var spanWords = map[string]string{"intra": "inside a node", "inter": "between nodes"}

// spanOf says where a priced transfer runs, as a rule's selector does.
func spanOf(op *ir.Op) string {
	switch {
	case op.Cost.InterNodeBytes > 0:
		return "inter"
	case op.Cost.IntraNodeBytes > 0:
		return "intra"
	}
	return ""
}

// phaseOf and unitOf return the selectors that an op falls under.
func phaseOf(p ir.Phase) string {
	return [...]string{
		ir.Forward: "forward", ir.Recompute: "forward", ir.Backward: "backward", ir.Dx: "backward", ir.Dw: "backward", ir.Update: "update",
	}[p]
}

func (c *calibration) unitOf(op *ir.Op) string {
	if op.Owner.Kind != ir.LayerUnit {
		return op.Owner.Kind.String()
	}
	if c.job.Model.IsMoE(int(op.Owner.Number)) {
		return "moe"
	}
	return "dense"
}

// eachOp visits each op of the templates that the first device of a pipeline rank runs, with how often it does in a step.
func eachOp(p *ir.Program, rank int, visit func(op *ir.Op, stage, count int)) {
	device := slices.IndexFunc(p.Devices, func(d ir.Device) bool { return d.Rank == rank })
	var graphs []*ir.Graph
	counts := map[*ir.Graph]int{}
	for _, run := range p.Runs {
		if run.Device != device {
			continue
		}
		counts[run.Graph]++
		if counts[run.Graph] == 1 {
			graphs = append(graphs, run.Graph)
		}
	}
	for _, g := range graphs {
		for i := range g.Ops {
			visit(&g.Ops[i], g.Stage, counts[g])
		}
	}
}
