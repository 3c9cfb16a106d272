package passes

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/internal/model/module"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes/internal/estimate"
	"github.com/pipec-dev/pipec/passes/internal/plan"
)

// maxLayerRuns bounds layers × micro-batches, and so the ops of a step: a layer is 30 to 200 of them.
// The largest published run has a sixth as many.
const maxLayerRuns = 1 << 19

// checkPasses refuses choices that cannot work together, or that have nothing to act on.
func checkPasses(job *spec.Job) error {
	return errors.Join(checkSize(job), checkSchedule(job), checkLayout(job), plan.Spoiled(job), checkModules(job))
}

func checkSize(job *spec.Job) error {
	layers, microbatches := max(job.Model.Layers+job.Model.MTPLayers, job.Stages()), job.Microbatches()
	if layers*microbatches <= maxLayerRuns {
		return nil
	}
	return job.Errorf("training.global_batch", "Raise dp or micro_batch, or lower global_batch.",
		"%s layers × %s micro-batches is more than the %s that a step may have", units.Int(layers), units.Int(microbatches), units.Int(maxLayerRuns))
}

func checkSchedule(job *spec.Job) error {
	passes := &job.Passes
	if !passes.Schedule.Set {
		return nil
	}
	s := passes.Schedule.Value
	name := cmp.Or(string(s.Kind), "the order")
	splits, pairs := estimate.Traits(s)
	switch {
	case splits && passes.SplitBackward.Set && !passes.SplitBackward.Value:
		return job.Errorf("passes.split_backward", "Set it to true, or use a schedule with whole backwards, such as 1f1b or interleaved.",
			"%s runs dw apart from dx, so it needs split_backward", name)
	case !pairs && passes.Overlap.Value.FB:
		return job.Errorf("passes.overlap", "Leave fb out, or use interleaved-fb, dualpipe or dualpipe-v.",
			"overlap fb weaves a forward with a backward, and %s pairs none", name)
	}
	return nil
}

func checkLayout(job *spec.Job) error {
	layout := job.Passes.Balance.Value.Layout
	if len(layout) > 0 && (!layout[0].Embedding || !layout[len(layout)-1].Head) {
		return job.Errorf("passes.balance", "Move the empty stages between them.",
			"the embedding must be in the first stage and the loss in the last: a stage outside them has nothing to pass on")
	}
	return nil
}

func checkModules(job *spec.Job) error {
	passes := &job.Passes
	all := func(rules spec.Rules) (union spec.Modules) {
		for _, m := range rules {
			union |= m
		}
		return union
	}
	recomputed, swapped := all(passes.Recompute.Value), all(passes.Swap.Value)
	if recomputed|swapped == 0 {
		return nil
	}
	has := job.Model.Modules()
	hint := func(allowed uint16) string {
		return fmt.Sprintf("Leave it out. This model has %v.", has&spec.Modules(allowed))
	}
	if missing := recomputed &^ has; missing != 0 {
		return job.Errorf("passes.recompute", hint(module.Recomputable), "no layer of the model has %v to recompute", missing)
	}
	if missing := swapped &^ has; missing != 0 {
		return job.Errorf("passes.swap", hint(module.Swappable), "no layer of the model has %v to swap", missing)
	}
	return nil
}
