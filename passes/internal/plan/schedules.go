package plan

import (
	"math"
	"slices"
	"time"

	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/schedule"
)

// effort is the optimiser's, in a compile that calls it several times.
const effort = 400

// schedules lists those that go with the job's other choices.
func (p *Planner) schedules() []spec.Schedule {
	passes, par := &p.job.Passes, &p.job.Parallel
	if passes.Schedule.Set {
		return []spec.Schedule{passes.Schedule.Value}
	}
	var list []spec.Schedule
	for _, kind := range schedule.Kinds() {
		s, chunks := spec.Schedule{Kind: kind}, p.chunks(kind)
		stages := kind.Placement().Stages(par.PP, chunks)
		switch {
		case kind == schedule.Auto, !worthTrying(kind, par.PP, chunks):
		case chunks != par.VPP && (chunks < par.VPP || p.job.Given("parallel.vpp")):
		case passes.Balance.Value.Even && p.job.Model.Layers%stages != 0:
		case passes.Balance.Value.Layout != nil && len(passes.Balance.Value.Layout) != stages:
		case passes.SplitBackward.Set && !passes.SplitBackward.Value && kind.Splits():
		case passes.Overlap.Value.FB && !kind.Pairs():
		case passes.Group != 0 && !kind.Grouped():
		case p.permits(s, stages, nil):
			list = append(list, s)
		}
	}
	return list
}

// worthTrying reports whether a kind is, at a size, more than another kind by a different name.
func worthTrying(kind schedule.Kind, ranks, chunks int) bool {
	switch kind {
	case schedule.InterleavedFB:
		return true
	case schedule.OneFOneB:
		return chunks == 1
	case schedule.Interleaved:
		return chunks > 1
	}
	return ranks > 1 && (kind.Chunks() == chunks || kind.Chunks() == 0 && chunks > 1)
}

func (p *Planner) chunks(kind schedule.Kind) int {
	if kind.Chunks() > 0 {
		return kind.Chunks()
	}
	return p.job.Parallel.VPP
}

// outline returns how many stages s has, and whether it splits backwards and pairs them.
func (p *Planner) outline(s spec.Schedule) (stages int, splits, pairs bool) {
	stages = s.Kind.Placement().Stages(p.job.Parallel.PP, p.chunks(s.Kind))
	if s.Order != nil {
		stages = s.Order.Stages
	}
	splits, pairs = Traits(s)
	return stages, splits, pairs
}

// Traits reports whether a schedule has dw actions, and pairs.
func Traits(s spec.Schedule) (splits, pairs bool) {
	if s.Order == nil {
		return s.Kind.Splits(), s.Kind.Pairs()
	}
	for _, actions := range s.Order.Ranks {
		for _, a := range actions {
			splits, pairs = splits || a.Phase == schedule.Dw, pairs || a.Paired
		}
	}
	return splits, pairs
}

// orders returns s ready to be timed or, if it is long and repeats itself, two shorter ones.
func (p *Planner) orders(s spec.Schedule) (long, short *order, err error) {
	if s.Order != nil {
		if long, err = newOrder(s.Order); err != nil {
			err = p.job.Errorf("passes.schedule", "", "%v", err)
		}
		return long, nil, err
	}
	ranks, kind := p.job.Parallel.PP, s.Kind
	shape := schedule.Shape{Ranks: ranks, Chunks: p.chunks(kind), Microbatches: p.job.Microbatches(), Group: p.job.Passes.Group}
	switch kind { // until the costs are known, a fixed order of the same memory stands in
	case schedule.ZB1P:
		kind = schedule.ZBH1
	case schedule.ZB2P:
		kind = schedule.ZBH2
	}
	period := max(ranks, 2)
	repeats := kind != schedule.GPipe && kind != schedule.LoopedBFS && shape.Group == 0 &&
		(shape.Microbatches%period == 0 || !kind.Grouped() && kind != schedule.DualPipe)
	if repeats && shape.Microbatches > longBatches*period && shape.Microbatches*ranks*shape.Chunks <= schedule.MaxForwards {
		shape.Microbatches = 2 * period
		if short, err = p.tables.orders.get(kind, shape); err != nil {
			return nil, nil, p.sizeError(err)
		}
		shape.Microbatches = 3 * period
	}
	if long, err = p.tables.orders.get(kind, shape); err != nil {
		return nil, nil, p.sizeError(err)
	}
	return long, short, nil
}

// costs is what an outcome's stages take, for the optimiser. Its limits are the bytes left for activations.
func (t *trial) costs(o *outcome) *schedule.Costs {
	stages := t.stageTimes(o)
	n := len(stages)
	c := &schedule.Costs{
		Forward: make([]time.Duration, n), Dx: make([]time.Duration, n), Dw: make([]time.Duration, n),
		Memory: make([]float64, n), Kept: make([]float64, n), Limit: make([]float64, len(o.loads)), Effort: effort,
	}
	if Overlapped(t.job) {
		c.Objective = schedule.Span
	}
	if t.mode.Overlap.P2P {
		for _, s := range t.sends {
			c.Latency = max(c.Latency, s.time)
		}
	}
	for rank, l := range o.loads {
		var rise int64
		for i, s := range l.order.stages {
			c.Forward[s] = max(1, t.half(rank, schedule.Forward, s, stages).Length)
			c.Dx[s] = max(1, t.half(rank, schedule.Dx, s, stages).Length)
			c.Dw[s] = max(1, t.half(rank, schedule.Dw, s, stages).Length)
			m := &l.memory[i]
			c.Memory[s] = float64(max(1, m.kept, m.keptForDw))
			c.Kept[s] = float64(m.keptForDw)
			rise = max(rise, m.rise[0]-m.kept, m.rise[1])
		}
		c.Limit[rank] = math.Max(1, float64(t.limit-l.weights.resident-rise))
	}
	return c
}

// search gives a plan the order of a kind that depends on costs. It follows from the plan's other
// choices alone, so that a job which names them all gets the same one.
func (t *trial) search(plan *Plan) error {
	u := t.under(plan.Recompute, plan.Swap)
	costs := u.costs(u.try(plan.cuts))
	for s := range costs.Memory { // the kinds' limits count stages, whatever they hold
		costs.Memory[s], costs.Kept[s] = 1, costs.Kept[s]/costs.Memory[s]
	}
	costs.Limit = nil
	s, err := schedule.Build(t.kind, t.shape, costs)
	if err == nil {
		u.order, err = newOrder(s)
	}
	if err != nil {
		return t.sizeError(err)
	}
	u.shorter = nil
	plan.Schedule, plan.Estimate = s, u.try(plan.cuts).Estimate
	return nil
}

// optimised has the optimiser find an order for each placement, under the real memory
// limit, on the layout of the best contender that splits its backward in that placement.
func (p *Planner) optimised(contenders []*contender) (found []*contender) {
	if p.job.Passes.Schedule.Set || p.job.Passes.Overlap.Value.FB {
		return nil
	}
	for _, placement := range [...]schedule.Placement{schedule.Loop, schedule.V} {
		i := slices.IndexFunc(contenders, func(c *contender) bool {
			return c.mode.Splits && !c.kind.Pairs() && c.kind.Placement() == placement
		})
		if i < 0 {
			continue
		}
		seed := contenders[i]
		// Less recompute makes stages faster, but leaves the optimiser room for fewer micro-batches.
		starts := []*outcome{seed.best[0]}
		if lean := seed.under(p.job.Passes.Recompute.Value, p.job.Passes.Swap.Value).try(seed.best[0].cuts); lean.Excess != starts[0].Excess {
			starts = append(starts, lean)
		}
		var best *contender
		for _, o := range starts {
			if c := seed.optimise(placement, o); c != nil && (best == nil || c.best[0].before(best.best[0])) {
				best = c
			}
		}
		if best != nil {
			found = append(found, best)
		}
	}
	return found
}

// optimise returns nil if no order fits, or the job's framework cannot run the one found.
func (c *contender) optimise(placement schedule.Placement, from *outcome) *contender {
	result, err := schedule.Optimize(placement, c.shape, c.costs(from))
	if err != nil || !c.permits(spec.Schedule{Order: result.Schedule}, len(c.sends), c.mode.apply) {
		return nil
	}
	order, err := newOrder(result.Schedule)
	if err != nil {
		return nil
	}
	t := c.newTrial(order, c.mode)
	t.thorough, t.gap = true, float64(result.Time)/float64(result.LowerBound)-1
	return &contender{trial: t, ranking: ranking{best: []*outcome{t.try(from.cuts)}}}
}
