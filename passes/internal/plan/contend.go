package plan

import (
	"slices"
	"time"

	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes/internal/estimate"
	"github.com/pipec-dev/pipec/passes/internal/lower"
	"github.com/pipec-dev/pipec/schedule"
)

// How hard the planner looks at layouts. All are counts, so that results repeat.
const (
	alternates  = 4       // layouts kept for each contender, for the replay to choose among
	layoutWork  = 200_000 // actions timed in improving one contender's layout
	fewLayouts  = 3000    // up to this many, every layout is tried if the work allows
	longBatches = 3       // with more micro-batches than this for each rank, the time of the rest is extrapolated
)

// contender is one schedule and one mode, with their best layouts so far.
type contender struct {
	*trial
	ranking
}

// Quick returns the estimate for the job's best schedule on its first layout, with no search
// beyond that. If cutoff is not 0, it gives up with ErrTooSlow once the plan is sure to take longer.
func (p *Planner) Quick(cutoff time.Duration) (estimate.Estimate, error) {
	p.cutoff, p.quick = cutoff, true
	contenders, err := p.contenders(func(schedule.Kind) bool { return true })
	if err != nil {
		return estimate.Estimate{}, err
	}
	c := contenders[0]
	if !c.kind.Searches() {
		return c.best[0].Estimate, nil
	}
	plan := c.plan(c.best[0])
	err = plan.Complete()
	return plan.completed, err
}

// compare orders estimates best first, and those that are as fast by their memory.
func compare(a, b *estimate.Estimate) int {
	switch {
	case a.Before(b):
		return -1
	case b.Before(a):
		return 1
	}
	return int(slices.Max(a.Peaks)>>20 - slices.Max(b.Peaks)>>20)
}

// contenders weighs each wanted schedule that the job allows on one layout, and returns them best first.
func (p *Planner) contenders(wanted func(schedule.Kind) bool) ([]*contender, error) {
	var all []*contender
	var refused error
	for _, s := range p.schedules() {
		if !wanted(s.Kind) {
			continue
		}
		c, err := p.contend(s)
		if err == nil {
			all = append(all, c)
		} else if refused == nil || s.Kind == schedule.OneFOneB || s.Kind == schedule.Interleaved {
			refused = err
		}
	}
	if len(all) == 0 {
		if refused == nil {
			refused = p.job.Errorf("passes.schedule", "Put the other passes or vpp on auto, or name a schedule to see what it objects to.",
				"no schedule goes with the job's other choices")
		}
		return nil, refused
	}
	slices.SortStableFunc(all, func(a, b *contender) int { return compare(&a.best[0].Estimate, &b.best[0].Estimate) })
	return all, nil
}

func (p *Planner) contend(s spec.Schedule) (*contender, error) {
	mode := p.mode(s)
	if p.cutoff > 0 && estimate.Unhindered(p.profile, mode) > p.cutoff {
		return nil, ErrTooSlow
	}
	long, short, err := p.orders(s)
	if err != nil {
		return nil, err
	}
	t := p.newTrial(s.Kind, long, short, mode)
	c, err := t.firstLayout()
	if err != nil {
		return nil, err
	}
	lean := mode
	lean.Split = false // late dw ops hold memory, and delay the gradient sums that wait for them
	if (c.short() || !p.quick && p.job.Parallel.ZeRO >= 2) && mode.Split && !mode.Splits && !p.job.Passes.SplitBackward.Set && p.permitsMode(s, t.Stages(), lean) {
		if other := t.under(p, lean).contender(c.best[0].Cuts); other.best[0].Beats(c.best[0]) {
			c = other
		}
	}
	return c, nil
}

// firstLayout starts a contender on the job's layout, or on the evenest that its framework can run.
func (t *trial) firstLayout() (*contender, error) {
	switch balance := t.Job.Passes.Balance; {
	case balance.Value.Even:
		return t.contender(lower.Cuts(spec.EvenLayout(&t.Job.Model, t.Stages()))), nil
	case balance.Set:
		return t.contender(lower.Cuts(balance.Value.Layout)), nil
	}
	c, even := &contender{t, ranking{size: alternates, allow: t.allowsLayout}}, t.even()
	if t.planner.cutoff > 0 && t.Bare(even).Time > t.planner.cutoff {
		return nil, ErrTooSlow
	}
	if !t.allowsLayout(even) || !c.offer(t.Try(even)) {
		c.offer(t.Try(t.spread()))
		c.offer(t.Try(t.slotted()))
	}
	if len(c.best) == 0 {
		return nil, t.Job.Errorf("passes.balance", "Give a layout that it can run, or set framework to any.",
			"found no layout of %d layers in %d stages that %s can run", t.Job.Model.Layers, t.Stages(), t.Job.Framework)
	}
	return c, nil
}

// contender starts one on a layout that the framework can run.
func (t *trial) contender(c estimate.Cuts) *contender {
	return &contender{t, ranking{size: alternates, allow: t.allowsLayout, best: []*estimate.Outcome{t.Try(c)}}}
}

func (t *trial) allowsLayout(c estimate.Cuts) bool {
	if slices.ContainsFunc(c[:len(c)-1], func(at int) bool { return t.Units[at].Joined }) {
		return false
	}
	return t.permits(func(job *spec.Job) { job.Passes.Balance = spec.Fixed(spec.Balance{Layout: t.layout(c)}) })
}

// actions is about how many are timed in trying one layout.
func (c *contender) actions() int {
	ranks := c.Order.Schedule.Ranks
	return len(ranks) * len(ranks[0])
}

// short reports whether memory has kept the best layout from fitting, or has cost it time.
func (c *contender) short() bool { return c.best[0].Excess > 0 || c.FreeOptions() && c.best[0].Saves() }

func (c *contender) freeLayout() bool { return !c.Job.Passes.Balance.Set && c.Stages() > 1 }

// canImprove reports whether polish has anything to choose.
func (c *contender) canImprove() bool { return c.freeLayout() || c.FreeOptions() && !c.Thorough }

// polish searches the layouts, and chooses each rank's options with more care.
func (c *contender) polish() {
	first := c.best[0].Cuts
	c.trial = c.with(c.Margins, true)
	c.polished = true
	c.best = []*estimate.Outcome{c.Try(first)}
	if !c.freeLayout() {
		return
	}
	budget := min(max(20, layoutWork/c.actions()), fewLayouts)
	quick := c.with(c.Margins, false)
	rough := ranking{size: 2 * alternates, allow: c.allow}
	if c.layouts(budget) <= budget {
		all := make(estimate.Cuts, len(first))
		all[len(all)-1] = len(c.Units)
		quick.everyLayout(&rough, all, 1)
	} else {
		for _, start := range []estimate.Cuts{first, c.spread(), c.slotted()} {
			rough.offer(quick.Try(start))
		}
		quick.improve(&rough, min(budget, 10*len(first)))
	}
	for _, o := range rough.best {
		c.offer(c.Try(o.Cuts))
	}
}

// sizeError puts an error of the schedule package at the job's key.
func (p *Planner) sizeError(err error) error {
	return p.job.Errorf("passes.schedule", "", "%v (micro-batches are global_batch %d / (dp %d × micro_batch %d))",
		err, p.job.Training.GlobalBatch, p.job.Parallel.DP, p.job.Training.MicroBatch)
}
