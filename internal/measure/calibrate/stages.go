package calibrate

import (
	"fmt"
	"math"
	"slices"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/internal/measure/fit"
	"github.com/pipec-dev/pipec/internal/measure/lift"
	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes"
	"github.com/pipec-dev/pipec/traces"
	"github.com/pipec-dev/pipec/traces/measured"
)

// fitStages fits the forward and the backward of each kind of unit to the times of whole stages.
func (c *calibration) fitStages(tr *measured.Trace) error {
	pipeline, err := lift.New(tr)
	if err != nil {
		return err
	}
	stages := pipeline.Stages()
	if len(stages) != c.base.Schedule.Stages {
		return c.job.Errorf("parallel.pp", "Calibrate the job that was traced: set parallel.pp, parallel.vpp and passes.schedule to what ran.",
			"the trace has %d stages, and the job %d", len(stages), c.base.Schedule.Stages)
	}
	origin := "stage times of " + text.Printable(tr.Name)
	modelled := c.unitTimes()
	var rules []spec.CostRule
	undetermined := slices.Clip(c.Costs.Undetermined)
	for range rounds {
		now, err := c.compile(c.base.Job, slices.Concat(c.Costs.Rules, rules))
		if err != nil {
			return err
		}
		rules, c.Costs.Undetermined = nil, undetermined
		for d, besides := range besidesCompute(now) {
			targets := make([]float64, len(stages))
			for s, stage := range stages {
				targets[s] = [2]float64{stage.Forward, stage.Backward}[d] - besides[s]
			}
			rule := spec.CostRule{Kind: "compute", Phase: [2]string{"forward", "backward"}[d], Origin: origin, Samples: len(stages)}
			fitted, err := c.unitRules(rule, modelled[d], targets)
			if err != nil {
				return err
			}
			rules = append(rules, fitted...)
		}
	}
	c.Costs.Rules = append(c.Costs.Rules, rules...)
	c.undetermined("one kind of kernel against another, or against the collectives inside an action: stage times scale all of a unit's kernels alike")
	return c.checkStep(pipeline)
}

// checkStep warns if the fitted job does not come to the step that was traced.
func (c *calibration) checkStep(pipeline *lift.Pipeline) error {
	traced, err := pipeline.Replay(c.ctx, lift.WhatIf{})
	if err != nil {
		return err
	}
	if got, want := traced.Recorded.Microbatches, c.job.Microbatches(); got != want {
		c.warn("the micro-batches of a step are %d in the job and %d in the trace; the costs hold only if training.micro_batch, now %d, is what ran",
			want, got, c.job.Training.MicroBatch)
		return nil
	}
	if c.fitsSteps {
		return nil
	}
	fitted, err := c.compile(c.base.Job, c.Costs.Rules)
	if err != nil {
		return err
	}
	const near = 0.05
	if step := fitted.Timeline.Step.Seconds(); math.Abs(step/traced.Measured-1) > near {
		c.warn("with the fitted stage times the job's step is %s, and the trace's is %s: only forwards and backwards are fitted, and not transfers, "+
			"pauses, the optimizer or a slow rank. To fit the whole step, also give a job with measured.step_time", units.Seconds(step), units.Seconds(traced.Measured))
	}
	return nil
}

// unitTimes returns the modelled seconds of a micro-batch, forward and backward, by unit and stage. Recompute is in neither.
func (c *calibration) unitTimes() [2]map[string][]float64 {
	times := [2]map[string][]float64{{}, {}}
	for rank := range c.job.Parallel.PP {
		eachOp(c.base.Program, rank, func(op *ir.Op, stage, count int) {
			if stage < 0 || !op.Kind.Computes() || op.Phase == ir.Recompute || op.Phase == ir.Update {
				return
			}
			byUnit, unit := times[min(op.Phase, 1)], c.unitOf(op)
			if byUnit[unit] == nil {
				byUnit[unit] = make([]float64, c.base.Schedule.Stages)
			}
			byUnit[unit][stage] += op.Cost.Time.Seconds() * float64(count) / float64(c.job.Microbatches())
		})
	}
	return times
}

// besidesCompute returns the seconds of a micro-batch, forward and backward, that each stage's actions
// take beyond their own kernels: recompute, exposed collectives and waits for the host.
func besidesCompute(r *passes.Result) (besides [2][]float64) {
	stages, share := r.Schedule.Stages, 1/float64(r.Schedule.Microbatches)
	besides = [2][]float64{make([]float64, stages), make([]float64, stages)}
	for position := range r.Job.Parallel.PP {
		device := slices.IndexFunc(r.Program.Devices, func(d ir.Device) bool { return d.Rank == position })
		for _, a := range r.Timeline.Ranks[device].Actions {
			length := (a.End - a.Start).Seconds() * share
			switch {
			case a.Phase == traces.Update:
			case a.With.Phase != traces.Other: // as a measured pair is divided
				besides[0][a.Stage] += length / 3
				besides[1][a.With.Stage] += length * 2 / 3
			default:
				besides[min(a.Phase-traces.Forward, 1)][a.Stage] += length
			}
		}
		eachOp(r.Program, position, func(op *ir.Op, stage, count int) {
			if stage >= 0 && op.Kind.Computes() && op.Phase != ir.Recompute && op.Phase != ir.Update {
				besides[min(op.Phase, 1)][stage] -= op.Cost.Time.Seconds() * float64(count) * share
			}
		})
	}
	return besides
}

// unitRules fits one scale to all units, then gives a scale of its own to each unit that the stages can tell apart.
func (c *calibration) unitRules(rule spec.CostRule, modelled map[string][]float64, targets []float64) ([]spec.CostRule, error) {
	var apart []string
	columns := func(apart []string) [][]float64 {
		list := [][]float64{make([]float64, len(targets))}
		for _, unit := range []string{"", "dense", "moe", "embedding", "head", "mtp"} {
			for s, seconds := range modelled[unit] {
				if !slices.Contains(apart, unit) {
					list[0][s] += seconds
				}
			}
		}
		for _, unit := range apart {
			list = append(list, modelled[unit])
		}
		return list
	}
	scales := fit.Columns(columns(nil), targets)
	if scales == nil || scales[0] <= 0 {
		return nil, fmt.Errorf("the trace's stages have no %s, or it is shorter than the job's collectives alone; check that the job is the one traced", rule.Phase)
	}
	for _, unit := range []string{"head", "moe", "mtp", "embedding"} {
		if modelled[unit] == nil || unit == "moe" && modelled["dense"] == nil {
			continue
		}
		// A scale far from the common one is a slow rank or noise, and not the unit.
		const furthest = 10
		with := append(slices.Clip(apart), unit)
		if x := fit.Columns(columns(with), targets); x != nil && slices.Min(x) > x[0]/furthest && slices.Max(x) < x[0]*furthest {
			apart, scales = with, x
		} else {
			c.undetermined("the %s apart from the layers, whose scale it takes", unit)
		}
	}
	var off, total float64
	fitted := columns(apart)
	for s, target := range targets {
		total += target
		for j, column := range fitted {
			target -= scales[j] * column[s]
		}
		off += math.Abs(target)
	}
	var rules []spec.CostRule
	rule.Residual = residual(off / total)
	for j, unit := range append([]string{""}, apart...) {
		rule.Unit, rule.Scale = unit, tidy(scales[j])
		rules = append(rules, rule)
	}
	slices.Reverse(rules)
	return rules, nil
}
