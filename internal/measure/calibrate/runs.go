package calibrate

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/internal/measure/fit"
	"github.com/pipec-dev/pipec/internal/measure/trust"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes"
	"github.com/pipec-dev/pipec/replay/hardware"
)

const (
	// reach is how many of its spreads a constant can move.
	reach = 3
	// guessed widens the spreads for a device that is no preset, whose own figures may be off.
	guessed = 3
	// missed is the error beyond which the fit does not explain a step.
	missed = 0.1
)

// run is a measured job with its choices made, so that the fit cannot change what ran.
type run struct {
	name     string
	given    *spec.Job
	before   *passes.Result // with no costs
	measured float64
	fitted   float64 // its step under the costs so far
}

// fitRuns moves the constants that whole steps can inform.
func (c *calibration) fitRuns(jobs []*spec.Job) error {
	runs, err := c.plans(jobs)
	if len(runs) == 0 || err != nil {
		return err
	}
	var held []string
	if slices.ContainsFunc(c.Costs.Rules, func(r spec.CostRule) bool { return r.Span != "" }) {
		held = []string{"scale_up_efficiency", "nic_efficiency"} // a log has measured them
	}
	c.Costs.Software = runs[0].given.Software.Name
	for round := 0; ; round++ {
		pinned, err := c.replay(runs)
		if err != nil {
			return err
		}
		if round == rounds {
			break
		}
		if c.Costs.Factors, err = Factors(c.ctx, pinned, held); err != nil {
			return err
		}
	}
	c.undetermined("which of the constants is off: a step time moves each by how much clusters differ in it and how much the step rests on it")
	return c.checkRuns(runs)
}

func (c *calibration) plans(jobs []*spec.Job) (runs []run, err error) {
	for i, job := range jobs {
		r := run{name: text.Printable(cmp.Or(job.Name, fmt.Sprint("run ", i+1))), given: job, measured: job.Measured.StepTime.Seconds()}
		switch device, software := job.Cluster.Device.Name, job.Software.Name; {
		case r.measured <= 0:
			return nil, job.Errorf("measured", "Add it, as in measured: {step_time: 17.2s}, or give a log that has some steps.", "a job to calibrate on needs a measured step time")
		case device != c.Costs.Device:
			return nil, job.Errorf("cluster.device", "Costs hold for one device.", "%s ran on %s, and the job's device is %s", r.name, device, c.Costs.Device)
		case software != jobs[0].Software.Name:
			return nil, job.Errorf("software", "Calibrate each software on its own.", "%s ran under %s, and %s under %s", r.name, software, runs[0].name, jobs[0].Software.Name)
		}
		if r.before, err = c.compile(job, nil); err != nil {
			return nil, err
		}
		runs = append(runs, r)
	}
	return runs, nil
}

// replay finds each run's step under the costs so far.
func (c *calibration) replay(runs []run) (pinned []*fit.Pinned, err error) {
	var planner passes.Planner
	for i := range runs {
		job := *runs[i].before.Job
		job.Costs, job.Measured = c.Costs, runs[i].given.Measured
		r, err := planner.Fresh().CompileContext(c.ctx, &job)
		if err != nil {
			return nil, err
		}
		p, err := fit.Pin(&planner, r)
		if err != nil {
			return nil, err
		}
		runs[i].fitted, pinned = r.Timeline.Step.Seconds(), append(pinned, p)
	}
	return pinned, nil
}

// WithFactors returns a copy of job whose costs have these factors.
func WithFactors(job *spec.Job, factors map[string]float64) *spec.Job {
	changed, costs := *job, spec.Costs{Format: 1}
	if job.Costs != nil {
		costs = *job.Costs
	}
	costs.Factors, changed.Costs = factors, &costs
	return &changed
}

// Factors returns the likeliest factors on the constants, but for those held, given the runs' measured steps.
func Factors(ctx context.Context, runs []*fit.Pinned, held []string) (map[string]float64, error) {
	constants, err := hardware.ConstantsOf(WithFactors(runs[0].Job, nil))
	if err != nil {
		return nil, err
	}
	constants = slices.DeleteFunc(constants, func(c hardware.Constant) bool { return c.Spread == 0 || c.Value == 0 || slices.Contains(held, c.Name) })
	// One step can be met exactly. Several differ by what the model misses, which must not be chased.
	p := fit.Problem{Noise: 0.002, Steps: 8}
	if len(runs) > 1 {
		p.Noise = 0.02
	}
	for i := range constants {
		c := &constants[i]
		if !trust.HasPresetRates(runs[0].Job.Cluster.Device) {
			c.Spread *= guessed
		}
		p.Priors = append(p.Priors, fit.Prior{Name: c.Name, Value: 1, Spread: c.Spread, Max: math.Inf(1)})
	}
	factors := func(free map[string]float64) map[string]float64 {
		all := map[string]float64{}
		for _, c := range constants {
			all[c.Name] = bounded(c, free[c.Name])
		}
		return all
	}
	for _, r := range runs {
		p.Samples = append(p.Samples, fit.Sample{Weight: 1, Error: func(free map[string]float64) (float64, error) {
			step, err := r.Step(WithFactors(r.Job, factors(free)))
			return math.Log(step / r.Job.Measured.StepTime.Seconds()), err
		}})
	}
	solution, err := p.Solve(ctx, fit.Values(p.Priors))
	if err != nil {
		return nil, err
	}
	found := factors(fit.Constants(p.Priors, solution.Values, nil))
	for name, by := range found {
		found[name] = tidy(by)
		if found[name] == 1 {
			delete(found, name)
		}
	}
	return found, nil
}

// bounded bends a factor so that it nears, and never passes, the constant's reach or its physical bound.
func bounded(c hardware.Constant, factor float64) float64 {
	bound := c.Max
	if factor < 1 {
		bound = c.Min
	}
	limit := min(reach*c.Spread, math.Abs(math.Log(bound/c.Value)))
	if limit == 0 {
		return 1
	}
	return math.Exp(limit * math.Tanh(math.Log(factor)/limit))
}

// checkRuns names the steps that the fit misses, and refuses it if those are most of them.
func (c *calibration) checkRuns(runs []run) error {
	off := slices.DeleteFunc(slices.Clone(runs), func(r run) bool { return math.Abs(r.fitted/r.measured-1) <= missed })
	if 2*len(off) > len(runs) {
		r := off[0]
		return r.given.Errorf("measured.step_time", likelyCause(r), "no plausible constants give %s the measured step of %s: the model gives %s, and the nearest fit %s",
			r.name, units.Seconds(r.measured), units.Duration(r.before.Timeline.Step), units.Seconds(r.fitted))
	}
	for _, r := range off {
		c.warn("with the fitted costs the step of %s is %s, and it was measured at %s; check that each job and its measured.step_time are what ran",
			r.name, units.Seconds(r.fitted), units.Seconds(r.measured))
	}
	return nil
}

func likelyCause(r run) string {
	job, ratio := r.before.Job, r.measured/r.before.Timeline.Step.Seconds()
	near := func(x float64) bool { return math.Abs(math.Log(ratio/x)) < 0.35 }
	switch microbatches, dp := float64(job.Microbatches()), float64(job.Parallel.DP); {
	case near(1000) || near(0.001):
		return "They are about 1,000 times apart: check the unit, ms or s."
	case near(1/microbatches) && microbatches > 1:
		return fmt.Sprintf("That is about the time of one of the step's %d micro-batches. Give the time of a whole optimizer step.", job.Microbatches())
	case near(dp) && dp > 1:
		return fmt.Sprintf("That is about parallel.dp (%d) times as long. training.global_batch counts the sequences of all replicas.", job.Parallel.DP)
	case ratio < 1:
		return fmt.Sprintf("That would be an MFU of %s. The run did less work than the job, or had more devices: check model.layers, training.global_batch, "+
			"training.seq, training.dtype, passes.recompute and cluster.devices.", units.Percent(r.before.MFU/ratio))
	}
	return "Check that the job is what ran, and that the step is a steady one. If so, the run waits for its data, its host or a slow device or link: pipec analyze shows which, from a trace."
}
