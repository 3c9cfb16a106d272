package plan

import (
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes/internal/estimate"
	"github.com/pipec-dev/pipec/schedule"
)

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
		case p.permits(s, stages, func(*spec.Job) {}):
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
	case schedule.VMin: // up to three ranks it has V-Half's memory
		return chunks == 2 && ranks > 3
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
	splits, pairs = estimate.Traits(s)
	return stages, splits, pairs
}

// orders returns s ready to be timed or, if it is long and repeats itself, two shorter ones.
func (p *Planner) orders(s spec.Schedule) (long, short *estimate.Order, err error) {
	if s.Order != nil {
		if long, err = estimate.NewOrder(s.Order); err != nil {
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
		if short, err = p.known.Get(kind, shape); err != nil {
			return nil, nil, p.sizeError(err)
		}
		shape.Microbatches = 3 * period
	}
	if long, err = p.known.Get(kind, shape); err != nil {
		return nil, nil, p.sizeError(err)
	}
	return long, short, nil
}

// search gives a plan the order of a kind that depends on costs. It follows from the plan's other
// choices alone, so that a job which names them all gets the same one.
func (t *trial) search(plan *Plan) error {
	costs := t.Costs(t.Fixed(plan.cuts, plan.Recompute, plan.Swap))
	for s := range costs.Memory { // the kinds' limits count stages, whatever they hold
		costs.Memory[s], costs.Kept[s] = 1, costs.Kept[s]/costs.Memory[s]
	}
	costs.Limit = nil
	s, err := schedule.Build(t.kind, t.Shape, costs)
	var found *estimate.Order
	if err == nil {
		found, err = estimate.NewOrder(s)
	}
	if err != nil {
		return t.planner.sizeError(err)
	}
	u := estimate.NewTrial(t.Profile, found, nil, t.Mode)
	plan.Schedule, plan.completed = s, u.Fixed(plan.cuts, plan.Recompute, plan.Swap).Estimate
	plan.HostPeak = plan.completed.HostPeak
	return nil
}

// optimise has the optimiser order the stages of an outcome, in t's placement and under the true limit of
// memory. It returns nil if no other order fits, or the job's framework cannot run the one found.
func (t *trial) optimise(from *estimate.Outcome) *Plan {
	result, err := schedule.Optimize(t.Order.Schedule.Placement, t.Shape, t.Costs(from))
	if err != nil || fingerprint(result.Schedule) == fingerprint(t.Order.Schedule) || !t.planner.permitsMode(spec.Schedule{Order: result.Schedule}, t.Stages(), t.Mode) {
		return nil
	}
	order, err := estimate.NewOrder(result.Schedule)
	if err != nil {
		return nil
	}
	u := t.planner.newTrial(schedule.Auto, order, nil, t.Mode).with(t.Margins, true)
	u.polished, u.reorders = true, t.reorders+1
	u.gap = float64(result.Time)/float64(result.LowerBound) - 1
	return u.plan(u.Try(from.Cuts))
}
