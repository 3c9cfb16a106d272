package calibrate

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/internal/measure/fit"
	"github.com/pipec-dev/pipec/ir/spec"
)

// factors are what a fit to step times can move, as logarithms: all compute, and the size-dependent part of all transfers.
type factors [2]float64

// fitRuns fits one or two factors to whole steps, by Gauss-Newton on the logarithms of their times.
func (c *calibration) fitRuns(runs []*spec.Job) error {
	plans, names, err := c.plans(runs)
	if len(plans) == 0 || err != nil {
		return err
	}
	var x factors
	var errs []float64
	free := 1
	// Bandwidth is fitted only if no log gave it, and a run is left over to show the error.
	if len(plans) > 2 && !slices.ContainsFunc(c.Costs.Rules, func(r spec.CostRule) bool { return r.Span != "" }) {
		free = 2
	}
	// A step's time moves in small jumps as its ops change places, so a slope is taken over a wide nudge.
	const mostSteps, nudge, settled, longest = 8, 0.2, 0.001, 0.7
	for n := 0; ; n++ {
		if errs, err = c.logErrors(plans, x, free); err != nil {
			return err
		}
		if n == mostSteps {
			break
		}
		slopes := make([][]float64, free)
		for j := range slopes {
			nudged := x
			nudged[j] += nudge
			if slopes[j], err = c.logErrors(plans, nudged, free); err != nil {
				return err
			}
			for i := range errs {
				slopes[j][i] = (errs[i] - slopes[j][i]) / nudge
			}
		}
		step := fit.Columns(slopes, errs)
		if step != nil { // the slopes hold only nearby
			floats.Scale(min(1, longest/floats.Norm(step, math.Inf(1))), step)
		}
		// A factor that barely moves any step, or that would run away, is not shown by these runs.
		if free == 2 && (step == nil || slices.Max(slopes[1]) < 0.05 || math.Abs(x[1]+step[1]) > math.Log(4)) {
			free, x, n = 1, factors{}, -1
			continue
		}
		if step == nil || max(slices.Max(step), -slices.Min(step)) < settled {
			break
		}
		for j := range step {
			x[j] += step[j]
		}
	}
	off := 0.0
	for i, e := range errs {
		const near = 0.1
		if off += math.Abs(math.Expm1(-e)); math.Abs(math.Expm1(-e)) > near {
			measured := plans[i].Measured.StepTime.Seconds()
			c.warn("with the fitted costs the step of %s is %s, and it was measured at %s; check that each job and its measured.step_time are what ran",
				names[i], units.Seconds(measured*math.Exp(-e)), units.Seconds(measured))
		}
	}
	origin := spec.CostRule{Origin: "step times of " + text.List(names, "and"), Samples: len(plans), Residual: residual(off / float64(len(errs)))}
	c.Costs.Rules = withFactors(c.Costs.Rules, x, free, origin)
	if c.undetermined("where in a step its time goes: step times scale all compute alike"); free == 1 {
		c.undetermined("bandwidth from step times, which takes three or more runs whose exposed transfers differ")
	}
	return nil
}

// plans returns each run with its choices made, so that the fit cannot change what ran.
func (c *calibration) plans(runs []*spec.Job) (plans []*spec.Job, names []string, err error) {
	for i, run := range runs {
		name := text.Printable(cmp.Or(run.Name, fmt.Sprint("run ", i+1)))
		if run.Measured.StepTime <= 0 {
			return nil, nil, run.Errorf("measured", "Add it, as in measured: {step_time: 17.2s}.", "a job to calibrate on needs a measured step time")
		}
		if device := run.Cluster.Device.Name; device != c.Costs.Device {
			return nil, nil, run.Errorf("cluster.device", "Costs hold for one device.", "%s ran on %s, and the job's device is %s", name, device, c.Costs.Device)
		}
		r, err := c.compile(run, nil)
		if err != nil {
			return nil, nil, err
		}
		r.Job.Measured = run.Measured
		plans, names = append(plans, r.Job), append(names, name)
	}
	return plans, names, nil
}

// logErrors returns the logarithm of each run's measured step over its predicted one.
func (c *calibration) logErrors(plans []*spec.Job, x factors, free int) ([]float64, error) {
	rules := withFactors(c.Costs.Rules, x, free, spec.CostRule{})
	errs := make([]float64, len(plans))
	for i, plan := range plans {
		r, err := c.compile(plan, rules)
		if err != nil {
			return nil, err
		}
		errs[i] = math.Log(float64(plan.Measured.StepTime) / float64(r.Timeline.Step))
	}
	return errs, nil
}

// withFactors multiplies the rules for kernels by the first factor, and adds a rule for all other ops of each factor.
func withFactors(rules []spec.CostRule, x factors, free int, origin spec.CostRule) []spec.CostRule {
	rules = slices.Clone(rules)
	for i, r := range rules {
		if r.Span == "" && r.LatencyScale == 0 && r.Kind != "offload" && r.Kind != "prefetch" {
			rules[i].Scale, rules[i].Origin = tidy(r.Scale*math.Exp(x[0])), r.Origin+", then "+origin.Origin
		}
	}
	for j, kind := range []string{"compute", "transfer"}[:free] {
		origin.Kind, origin.Scale = kind, tidy(math.Exp(x[j]))
		rules = append(rules, origin)
	}
	return rules
}
