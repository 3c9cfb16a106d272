package passes

import (
	"context"
	"slices"

	"github.com/pipec-dev/pipec/internal/base/framework"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes/internal/plan"
	"github.com/pipec-dev/pipec/replay/hardware"
)

// How much the full replay confirms. They are counts, so that results repeat.
const (
	replayBudget = 1_500_000 // ops replayed, beyond which no further plan is
	buildCost    = 30        // building an op takes about as long as replaying this many
	mostReplays  = 12
	closeBehind  = 1.03 // how much slower than the best a plan may look, and still be replayed
	mostRefits   = 4
	smallJob     = 150_000 // ops, built and replayed, up to which a plan that fits is reconsidered
)

// judge replays plans and keeps the best.
type judge struct {
	ctx          context.Context
	job          *spec.Job
	hw           *hardware.Model
	best         *Result
	ops, replays int
}

// weigh replays the first of the schedules' best plans, and then those of the rest that may beat it.
func (j *judge) weigh(plans, others []*plan.Plan) error {
	if err := j.confirm(plans[0]); err != nil {
		return err
	}
	rest := slices.Concat(plans[1:], others)
	// If the first needed more memory than it seemed to, so will its other layouts: they stay behind the other schedules.
	if j.best.Fits && float64(j.best.plan.Time) <= closeBehind*float64(plans[0].Time) {
		slices.SortStableFunc(rest, func(a, b *plan.Plan) int { return int(a.Time - b.Time) })
	}
	for _, p := range rest {
		if !j.worthReplaying(p) {
			continue
		}
		if err := j.confirm(p); err != nil {
			return err
		}
	}
	return nil
}

func (j *judge) affords() bool {
	return j.replays < mostReplays && j.ops+j.ops/j.replays <= replayBudget
}

func (j *judge) worthReplaying(p *plan.Plan) bool {
	if !j.best.Fits {
		return p.Excess == 0 && j.replays < mostReplays
	}
	// The tables' error is much the same for plans of one job, so estimates are compared with each other.
	// Where the replay has shown the best's estimate to be far too low, that says little of the others'.
	within := max(closeBehind*float64(j.best.plan.Time), float64(j.best.Timeline.Step))
	return j.affords() && p.Excess == 0 && float64(p.Time) <= within
}

// confirm replays p. Where the true peaks differ from the planner's, it has recompute and swap chosen again.
func (j *judge) confirm(p *plan.Plan) error {
	for misses := range int64(mostRefits) {
		if err := j.ctx.Err(); err != nil {
			return err
		}
		if err := p.Complete(); err != nil {
			return err
		}
		r, err := build(j.job, j.hw, p)
		if err != nil {
			return err
		}
		j.ops, j.replays = j.ops+r.Ops()+r.Ops()/j.job.Microbatches()*buildCost, j.replays+1
		if j.best == nil || r.before(j.best) {
			j.best = r
		}
		if j.job.Passes.Recompute.Set && j.job.Passes.Swap.Set || r.Fits && !j.affords() {
			break
		}
		peaks := make([]int64, len(r.Summary.Ranks))
		for i, rank := range r.Summary.Ranks {
			peaks[i] = rank.PeakMemory
		}
		next := p.Refit(peaks, misses*plan.Limit(j.job)/100)
		if same := slices.Equal(next.Recompute, p.Recompute) && slices.Equal(next.Swap, p.Swap); same || r.Fits && next.Time >= p.Time {
			break
		}
		p = next
	}
	return nil
}

func (r *Result) before(other *Result) bool {
	switch {
	case r.Fits != other.Fits:
		return r.Fits
	case !r.Fits:
		return r.Summary.PeakMemory < other.Summary.PeakMemory
	}
	return r.Timeline.Step < other.Timeline.Step
}

// secondThoughts are choices that the planner makes by rule, or on one layer's time, and can
// get wrong. Each fixes one otherwise, unless the job has, and reports whether it did.
var secondThoughts = []func(job *spec.Job, best *Result) bool{
	// Gradient sums that run beside a layer's own transfers may delay those by more than they hide.
	func(job *spec.Job, best *Result) bool {
		o := best.plan.Overlap
		o.DP = false
		return best.plan.Overlap.DP && fix(&job.Passes.Overlap, o)
	},
	// Tiles cost the host more launches, which a job that waits for its host cannot spare.
	func(job *spec.Job, best *Result) bool {
		o := best.plan.Overlap
		o.TP = false
		return best.Fits && best.plan.Overlap.TP && fix(&job.Passes.Overlap, o)
	},
	// A kernel moved ahead of a sync is no longer there to hide a transfer.
	func(job *spec.Job, best *Result) bool {
		return best.Fits && best.plan.HostOrder && fix(&job.Passes.HostOrder, false)
	},
	// Late dw ops, a weave and prefetched weights all hold memory.
	func(job *spec.Job, best *Result) bool {
		return !best.plan.Splits && fix(&job.Passes.SplitBackward, !best.plan.Split)
	},
	func(job *spec.Job, best *Result) bool {
		return !best.Fits && fix(&job.Passes.Overlap, spec.Overlap{})
	},
	// The tables miss how a layout lets the gradient sums of one stage run under another's backward.
	func(job *spec.Job, best *Result) bool {
		even := spec.EvenLayout(&job.Model, len(best.plan.Layout))
		return best.Fits && !slices.Equal(best.plan.Layout, even) && fix(&job.Passes.Balance, spec.Balance{Layout: even})
	},
	// The tables rank options by what they keep, and miss some of what a block needs on top.
	func(job *spec.Job, best *Result) bool {
		n := len(best.plan.Recompute)
		return !best.Fits && !slices.ContainsFunc(job.Passes.Swap.Value, func(m spec.Modules) bool { return m != 0 }) &&
			fix(&job.Passes.Recompute, slices.Repeat(spec.Rules{spec.Full}, n))
	},
}

func fix[T any](c *spec.Choice[T], value T) bool {
	if c.Set {
		return false
	}
	*c = spec.Fixed(value)
	return true
}

func keep[T any](c *spec.Choice[T], from spec.Choice[T]) {
	if !c.Set {
		*c = from
	}
}

// reconsider plans again with each of the second thoughts, if nothing fits so far or the job is small.
// One that pays stays for those after it.
func (j *judge) reconsider(tables *plan.Tables) error {
	var paid spec.Passes
	for _, think := range secondThoughts {
		job := *j.job
		if j.best.Fits && j.ops/j.replays > smallJob {
			return nil
		} else if j.best.Fits { // the schedule stays
			resolved := j.best.plan.Apply(j.job)
			job.Parallel, job.Passes.Schedule, job.Passes.Group = resolved.Parallel, resolved.Passes.Schedule, resolved.Passes.Group
		}
		if !think(&job, j.best) {
			continue
		}
		to := &job.Passes
		keep(&to.Overlap, paid.Overlap)
		keep(&to.SplitBackward, paid.SplitBackward)
		keep(&to.HostOrder, paid.HostOrder)
		if len(framework.Objections(job.Framework, &job)) > len(framework.Objections(job.Framework, j.job)) {
			continue
		}
		plans, _, err := plan.New(&job, j.hw, tables).Plans(j.ctx)
		if err != nil || plans[0].Excess > max(0, j.best.Summary.PeakMemory-plan.Limit(j.job)) {
			continue // no schedule goes with that choice, or it is no nearer to fitting
		}
		before := j.best
		if err := j.confirm(plans[0]); err != nil {
			return err
		}
		if j.best != before {
			paid = job.Passes
		}
	}
	return j.ctx.Err()
}
