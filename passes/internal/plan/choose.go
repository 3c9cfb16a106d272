package plan

import (
	"context"
	"slices"
	"time"

	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes/internal/lower"
	"github.com/pipec-dev/pipec/schedule"
)

// How hard the planner looks. All are counts, so that results repeat.
const (
	polished    = 3       // schedules whose layouts are improved
	spareWork   = 50_000  // and the others', until so many actions have been timed in all
	rebalanced  = 4       // substitutes for a plan that its framework cannot run, whose layouts are improved
	alternates  = 4       // layouts kept for each, for the replay to choose among
	layoutWork  = 400_000 // actions timed in improving one schedule's layout
	fewLayouts  = 3000    // up to this many, every layout is tried if the work allows
	longBatches = 5       // with more micro-batches than this for each rank, the time of the rest is extrapolated
)

// contender is one schedule with its best layouts so far.
type contender struct {
	*trial
	ranking
	tooSlow bool
}

// Plans returns the best plan for each schedule that the job allows, best first, and
// other plans that the tables put close behind. The job's passes must have been checked.
func (p *Planner) Plans(ctx context.Context) (best, others []*Plan, err error) {
	contenders, err := p.contenders()
	if err != nil {
		return nil, nil, err
	}
	work := 0
	for i, c := range contenders {
		if err := ctx.Err(); err != nil {
			return nil, nil, err
		}
		if i < polished || work < spareWork {
			c.polish()
			work += c.tried * c.actions()
		}
	}
	contenders = append(contenders, p.optimised(contenders)...)
	for i, c := range contenders {
		first := c.plan(c.best[0])
		substitutes := c.substitutes(first)
		plans := []*Plan{bestOf(substitutes, first)}
		for _, o := range c.best[1:] {
			plans = append(plans, c.constrain(c.plan(o)))
		}
		// A schedule is no faster for being constrained, so one that is behind already stays so.
		if behind := slices.ContainsFunc(best, func(b *Plan) bool { return b.Before(&c.best[0].Estimate) }); !behind && i < 3*polished {
			if better := c.rebalance(plans[0], substitutes); better != nil {
				plans = slices.Insert(plans, 0, better)
			}
		}
		best, others = append(best, plans[0]), append(others, plans[1:]...)
	}
	slices.SortStableFunc(best, func(a, b *Plan) int { return compare(&a.Estimate, &b.Estimate) })
	return best, others, nil
}

// Quick returns the estimate for the job's best schedule on its first layout, with no search
// beyond that. If cutoff is not 0, it gives up with ErrTooSlow once the plan is sure to take longer.
func (p *Planner) Quick(cutoff time.Duration) (Estimate, error) {
	p.cutoff = cutoff
	contenders, err := p.contenders()
	if err != nil {
		return Estimate{}, err
	}
	c := contenders[0]
	if !c.kind.Searches() && p.job.Framework == "any" {
		return c.best[0].Estimate, nil
	}
	plan := c.constrain(c.plan(c.best[0]))
	if c.kind.Searches() {
		err = plan.Complete()
	}
	return plan.Estimate, err
}

// compare orders estimates best first, and those that are as fast by their memory.
func compare(a, b *Estimate) int {
	switch {
	case a.Before(b):
		return -1
	case b.Before(a):
		return 1
	}
	return int(slices.Max(a.Peaks)>>20 - slices.Max(b.Peaks)>>20)
}

// contenders weighs each schedule that the job allows on one layout, and returns them best first.
func (p *Planner) contenders() ([]*contender, error) {
	var all []*contender
	var refused error
	for _, s := range p.schedules() {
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
	if p.cutoff > 0 && p.unhindered(mode) > p.cutoff {
		return nil, ErrTooSlow
	}
	long, short, err := p.orders(s)
	if err != nil {
		return nil, err
	}
	c := p.newContender(s, long, short, mode)
	if len(c.best) > 0 && c.best[0].Excess > 0 && mode.Split && !mode.Splits && !p.job.Passes.SplitBackward.Set {
		mode.Split = false // late dw ops hold memory
		if lean := p.newContender(s, long, short, mode); len(lean.best) > 0 && lean.best[0].before(c.best[0]) {
			c = lean
		}
	}
	if c.tooSlow {
		return nil, ErrTooSlow
	}
	if len(c.best) == 0 {
		return nil, p.job.Errorf("passes.balance", "Give a layout that it can run, or set framework to any.",
			"found no layout of %d layers in %d stages that %s can run", p.job.Model.Layers, len(c.sends), p.job.Framework)
	}
	return c, nil
}

func (p *Planner) newContender(s spec.Schedule, long, short *order, mode Mode) *contender {
	t := p.newTrial(long, mode)
	t.shorter, t.kind, t.shape.Microbatches = short, s.Kind, p.job.Microbatches()
	t.shape.Group = p.job.Passes.Group
	c := &contender{trial: t, ranking: ranking{size: alternates, allow: func(*outcome) bool { return true }}}
	switch balance := p.job.Passes.Balance; {
	case balance.Value.Even:
		c.offer(t.try(lower.Cuts(spec.EvenLayout(&p.job.Model, len(t.sends)))))
	case balance.Set:
		c.offer(t.try(lower.Cuts(balance.Value.Layout)))
	default:
		c.allow = func(o *outcome) bool {
			return p.permits(s, len(t.sends), func(to *spec.Passes) {
				mode.apply(to)
				to.Balance = spec.Fixed(spec.Balance{Layout: t.layout(o.cuts)})
			})
		}
		even := t.even()
		if c.tooSlow = p.cutoff > 0 && t.unfitted(even) > p.cutoff; !c.tooSlow && !c.offer(t.try(even)) {
			c.offer(t.try(t.spread()))
			c.offer(t.try(t.slotted()))
		}
	}
	return c
}

// actions is about how many are timed in trying one layout.
func (c *contender) actions() int {
	ranks := c.order.schedule.Ranks
	return len(ranks) * len(ranks[0])
}

// polish searches the layouts, and chooses each rank's options with more care.
func (c *contender) polish() {
	first := c.best[0].cuts
	c.thorough, c.loads, c.best, c.tried = true, map[string]*load{}, nil, 0
	c.offer(c.try(first))
	if c.job.Passes.Balance.Set || len(c.sends) == 1 {
		return
	}
	budget := max(20, layoutWork/c.actions())
	if budget = min(budget, fewLayouts); c.layouts(budget) <= budget {
		all := make(cuts, len(first))
		all[len(all)-1] = len(c.units)
		c.everyLayout(&c.ranking, all, 1)
		return
	}
	c.thorough, c.loads = false, map[string]*load{}
	rough := ranking{size: alternates, allow: c.allow}
	for _, start := range []cuts{first, c.spread(), c.slotted()} {
		rough.offer(c.try(start))
	}
	c.improve(&rough, min(budget, 10*len(first)))
	c.thorough, c.loads, c.tried = true, map[string]*load{}, c.tried+rough.tried
	for _, o := range rough.best {
		c.offer(c.try(o.cuts))
	}
}

// Complete gives p its schedule in full, where the planner has worked with a stand-in.
func (p *Plan) Complete() (err error) {
	switch t := p.trial; {
	case t.kind.Searches() && t.kind != schedule.Auto:
		return t.search(p)
	case t.shorter != nil:
		p.Schedule, err = schedule.Build(t.kind, t.shape, nil)
	}
	return err
}

// Name is that of p's schedule.
func (p *Plan) Name() string {
	if kind := p.trial.kind; kind != schedule.Auto {
		return string(kind)
	}
	return "optimised " + p.Schedule.Placement.String()
}

// Refit chooses a plan's recompute and swap again, now that the replay has shown each rank's true
// peak. The weave changes with the options, and the peaks with it, so spare bytes may be left as well.
func (p *Plan) Refit(peaks []int64, spare int64) *Plan {
	t := *p.trial
	t.thorough, t.loads, t.margins = true, nil, make([]int64, len(peaks))
	for rank, peak := range peaks {
		t.margins[rank] = p.trial.margin(rank) + peak - p.Peaks[rank] + spare
	}
	return t.constrain(t.plan(t.try(p.cuts)))
}

// Under returns the estimate for a plan with other rules of recompute and swap.
func (p *Plan) Under(recompute, swap spec.Rules) Estimate {
	return p.trial.under(recompute, swap).try(p.cuts).Estimate
}

// under returns t for a job that fixes recompute and swap.
func (t *trial) under(recompute, swap spec.Rules) *trial {
	job := *t.job
	job.Passes.Recompute, job.Passes.Swap = spec.Fixed(recompute), spec.Fixed(swap)
	u := New(&job, t.hw, t.tables).newTrial(t.order, t.mode)
	u.shorter, u.kind, u.shape, u.margins = t.shorter, t.kind, t.shape, t.margins
	return u
}

// sizeError puts an error of the schedule package at the job's key.
func (p *Planner) sizeError(err error) error {
	return p.job.Errorf("passes.schedule", "", "%v (micro-batches are global_batch %d / (dp %d × micro_batch %d))",
		err, p.job.Training.GlobalBatch, p.job.Parallel.DP, p.job.Training.MicroBatch)
}
