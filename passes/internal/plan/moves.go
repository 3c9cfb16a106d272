package plan

import (
	"slices"

	"github.com/pipec-dev/pipec/internal/base/choice"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes/internal/estimate"
	"github.com/pipec-dev/pipec/passes/internal/lower"
	"github.com/pipec-dev/pipec/passes/internal/profile"
	"github.com/pipec-dev/pipec/schedule"
)

// How many searches of layouts there may be: whatever the work so far, and while the budget lasts.
const (
	surePolishes = 4
	mostPolishes = 14
)

// open lists the passes that a job leaves to the planner, where they have something to act on.
func (*search) open(job *spec.Job) []*choice.Choice {
	return slices.DeleteFunc(choice.For(job), func(c *choice.Choice) bool { return !c.Auto(job) })
}

// seed adds leads for each schedule that a planner's job allows, other than that of from.
func (s *search) seed(p *Planner, from *candidate) error {
	contenders, err := p.contenders(func(kind schedule.Kind) bool { return from == nil || kind != from.trial.kind })
	for _, c := range contenders {
		first := c.plan(c.best[0])
		s.runners = append(s.runners, first)
		s.pursue(c, nil, true)
	}
	return err
}

// pursue adds the leads of a contender that has been tried on its first layout.
func (s *search) pursue(c *contender, from *candidate, root bool) {
	first := c.best[0]
	if !c.canImprove() {
		s.arrive(c, from, root)
		return
	}
	const usual, most = 0.02, 0.12 // that a search of layouts gains
	gain := usual
	if root && c.freeLayout() && s.spare() {
		gain = most
	}
	s.later(c.family(), less(first.Time, usual), less(c.Bare(first.Cuts).Time, gain), from, func() {
		if s.polishes < surePolishes || (root || s.polishes < mostPolishes) && s.spare() || s.leading(from) {
			c.polish()
			s.polishes++
		}
		s.arrive(c, from, root)
	})
}

// arrive adds leads for a contender's best layouts, and for what may come of them without a replay.
func (s *search) arrive(c *contender, from *candidate, root bool) {
	best := c.plan(c.best[0])
	s.offer(best, from)
	for _, o := range c.best[1:] {
		s.offer(c.plan(o), from)
	}
	if !root {
		return
	}
	s.runners = append(s.runners, best)
	s.reorder(best, nil)
	if best.Excess < s.limit/4 && (best.Excess > 0 || best.saves()) { // a leaner mode may fit, or recompute less
		s.later(c.family(), best.Time, c.Bare(best.cuts).Time, nil, func() { s.vary(best, nil) })
	}
}

// leading reports whether c, which may be nil, is the best so far.
func (s *search) leading(c *candidate) bool { return c != nil && c == s.found[0] }

// expand adds leads for the neighbours of a plan that has been replayed.
func (s *search) expand(c *candidate) {
	t := c.trial
	margins := make([]int64, len(c.TruePeaks))
	for rank, peak := range c.TruePeaks {
		margins[rank] = t.Margin(rank) + peak - c.Peaks[rank]
		if c.excess > 0 { // the weave changes with the options, and the peaks with it
			margins[rank] += int64(c.misses) * s.limit / 200
		}
	}
	roomy, tight := t.Bare(c.cuts).Time, c.excess > 0 || c.saves()
	if tight {
		s.offer(c.refit(margins), c)
	}
	if c.cramped > 0 {
		wider := slices.Clone(margins)
		for rank, more := range c.growth {
			wider[rank] += more + int64(c.rooms)*s.limit/200
		}
		p := c.refit(wider)
		p.rooms = c.rooms + 1
		s.offer(p, c)
	}
	guess := c.Time
	if c.excess > 0 {
		guess = less(guess, -doubt)
	}
	s.later(t.family(), less(guess, 2*worthwhile), min(roomy, less(guess, doubt/2)), c, func() {
		leads := s.records[family{schedule: c.Name()}].best == c
		if c.excess == 0 && !s.leading(c) && !s.idle() && (!s.spare() || !leads) {
			return
		}
		s.shift(c, margins, tight)
		s.reorder(c.Plan, c)
		if c.excess > 0 || s.spare() {
			s.vary(c.Plan, c)
		}
		if s.leading(c) && c.trial.planner != s.Planner && !c.trial.planner.seeded && s.spare() {
			c.trial.planner.seeded = true  // what has paid under one schedule may pay more under another
			_ = s.seed(c.trial.planner, c) // it fails only if no other schedule goes with those choices
		}
	})
}

// shift adds leads for other layouts: the even one, those a layer away, and the best under the true peaks.
func (s *search) shift(c *candidate, margins []int64, tight bool) {
	if s.job.Passes.Balance.Set || len(c.Layout) == 1 {
		return
	}
	t := c.trial.with(margins, len(c.Layout) <= fewStages)
	near := ranking{size: 2 * alternates, allow: t.allowsLayout}
	for stage := range min(len(c.Layout)-1, 2*fewStages) {
		if stage >= fewStages { // a long pipeline differs at its ends
			stage = len(c.Layout) - 2 - (stage - fewStages)
		}
		for _, cuts := range [...]estimate.Cuts{t.move(c.cuts, stage, stage+1), t.move(c.cuts, stage+1, stage)} {
			if cuts != nil {
				near.offer(t.Try(cuts))
			}
		}
	}
	if stages := len(c.Layout); s.leading(c) && s.idle() && stages <= fewStages { // and those with a layer moved further
		for pair := range stages * stages {
			if from, to := pair/stages, pair%stages; from > to+1 || to > from+1 {
				if cuts := t.move(c.cuts, from, to); cuts != nil {
					near.offer(t.Try(cuts))
				}
			}
		}
	}
	for _, o := range near.best {
		s.offer(t.plan(o), c)
	}
	for _, cuts := range [...]estimate.Cuts{lower.Cuts(spec.EvenLayout(&s.job.Model, len(c.Layout))), t.spread()} {
		if o := t.Try(cuts); t.allowsLayout(cuts) {
			s.offer(t.plan(o), c)
		}
	}
	if (tight || !c.trial.polished) && c.trial.relayouts < 2 && (c.excess > 0 || s.spare()) {
		t.relayouts++
		s.pursue(t.contender(c.cuts), c, false)
	}
}

// fewStages or fewer have every boundary moved, and their options chosen with care.
const fewStages = 8

// vary adds a lead for each neighbour of p in the table of choices. The choice is held from then on.
func (s *search) vary(p *Plan, from *candidate) {
	resolved := p.resolved()
	for _, row := range s.open(s.job) {
		if row == choice.Schedule || row == choice.Balance { // seed and shift cover more than their neighbours
			continue
		}
		if row == choice.HostOrder && !s.leading(from) { // it seldom matters, and never decides which plan is best
			continue
		}
		for _, change := range s.changes(row, p, resolved, from) {
			held, trial := *p.trial.Job, *resolved
			change.Apply(&held)
			change.Apply(&trial)
			choice.Recompute.Copy(&trial, &held)
			choice.Swap.Copy(&trial, &held)
			mode := profile.ModeOf(&trial.Passes, p.Splits)
			if !p.trial.sensible(mode, p) || !s.constraint.Allows(&trial) || Spoiled(&held) != nil {
				continue
			}
			if !s.first(planKey{family: family{p.Name(), mode}, layers: choice.Recompute.Value(&held) + " " + choice.Swap.Value(&held)}) {
				continue
			}
			// The replay has shown the error under other choices, which says little of these.
			t := p.trial.under(p.trial.planner.holding(&held), mode).with(nil, true)
			guess := t.Bare(p.cuts).Time
			hope := guess
			if mode != p.Mode {
				guess = t.Fixed(p.cuts, p.Recompute, p.Swap).Time
			} else {
				guess = max(guess, p.Time)
			}
			s.later(t.family(), guess, hope, from, func() {
				if s.variants >= mostVariants && !s.leading(from) && (s.variants >= 2*mostVariants || !s.promises(guess)) {
					return
				}
				s.variants++
				c := t.contender(p.cuts)
				if mode == p.Mode || c.best[0].Excess > 0 {
					s.pursue(c, from, false)
				} else {
					s.arrive(c, from, false)
				}
			})
		}
	}
}

// changes lists the values of a row that are worth holding. Recompute and swap are chosen together, and
// the fast path's menu may hide a better mix, so one is also held at the value that it has in the plan.
func (s *search) changes(row *choice.Choice, p *Plan, resolved *spec.Job, from *candidate) []choice.Change {
	switch {
	case row != choice.Recompute && row != choice.Swap:
		return row.Neighbours(resolved)
	case !p.saves() && p.Excess == 0:
		return nil
	}
	all := row.Neighbours(p.trial.Job)
	if s.leading(from) {
		return all
	}
	return slices.DeleteFunc(all, func(c choice.Change) bool { return c.Set[0] != row.Key+"=none" && c.Set[0] != row.Key+"=full" })
}

// reorder adds a lead for the optimiser's order on p's stages, under the true limit of memory.
func (s *search) reorder(p *Plan, from *candidate) {
	t := p.trial
	if s.job.Passes.Schedule.Set || !t.Mode.Splits || t.kind.Pairs() || t.Mode.Overlap.FB || t.reorders >= 2 {
		return
	}
	// Less recompute makes stages faster, but leaves the optimiser room for fewer micro-batches.
	starts := []*estimate.Outcome{t.Fixed(p.cuts, p.Recompute, p.Swap)}
	if bare := t.Bare(p.cuts); bare.Time != starts[0].Time {
		starts = append(starts, bare)
	}
	for _, o := range starts {
		optimised := family{"optimised " + t.Order.Schedule.Placement.String(), t.Mode}
		if !s.first(planKey{family: optimised, layers: t.plan(o).layers()}) {
			continue
		}
		least := t.BusiestRank(o)
		s.later(optimised, max(least, less(min(o.Time, p.Time), doubt)), least, from, func() {
			if s.optimised >= mostOptimised || s.optimised >= mostOptimised/2 && !s.spare() {
				return
			}
			s.optimised++
			if found := t.optimise(o); found != nil {
				s.runners = append(s.runners, found)
				s.offer(found, nil)
			}
		})
	}
}

// mostOptimised bounds the calls of the optimiser.
const mostOptimised = 8

// saves reports whether the planner has chosen to recompute or swap anything in p.
func (p *Plan) saves() bool {
	given := &p.trial.Job.Passes
	return !given.Recompute.Set && slices.Max(p.Recompute) != 0 || !given.Swap.Set && slices.Max(p.Swap) != 0
}
