package plan

import (
	"slices"
	"time"

	"github.com/pipec-dev/pipec/internal/framework"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes/internal/lower"
	"github.com/pipec-dev/pipec/schedule"
)

// mode makes the choices that hold for every stage, for one schedule.
func (p *Planner) mode(s spec.Schedule) Mode {
	job, passes := p.job, &p.job.Passes
	stages, splits, pairs := p.outline(s)
	m := Mode{
		Dispatch: passes.Dispatch.Value, Overlap: passes.Overlap.Value, HostOrder: passes.HostOrder.Value,
		Split: passes.SplitBackward.Value || splits, Splits: splits,
	}
	if !passes.Dispatch.Set {
		m.Dispatch = lower.Dispatchers[0]
	}
	if !passes.Overlap.Set {
		for _, m.Overlap = range p.overlaps(pairs) {
			if p.permits(s, stages, m.apply) {
				break
			}
		}
	}
	if !passes.HostOrder.Set && job.Model.MoE != nil && job.Training.Routing.Capacity == 0 {
		m.HostOrder = true
		m.HostOrder = p.permits(s, stages, m.apply)
	}

	// cheaper takes another mode if a layer is faster under it.
	cheaper := func(other Mode) {
		if p.permits(s, stages, other.apply) && p.layerCost(other) < p.layerCost(m) {
			m = other
		}
	}
	if !passes.Dispatch.Set {
		for _, dispatch := range Dispatchers(job, p.epNodes())[1:] {
			other := m
			other.Dispatch = dispatch
			cheaper(other)
		}
	}
	if other := m; !passes.SplitBackward.Set && !m.Split && m.Overlap != (spec.Overlap{}) {
		other.Split = true
		cheaper(other)
	}
	return m
}

// overlaps lists the sets of overlaps that have something to act on, from all of them down to none.
// A framework may take one overlap only with another, so they cannot be tried one at a time.
func (p *Planner) overlaps(pairs bool) []spec.Overlap {
	par := &p.job.Parallel
	tp, dp := par.TP > 1 || par.ETP > 1, par.DP*par.CP > 1 || p.job.Model.MoE != nil && par.ExpertDP() > 1
	list := make([]spec.Overlap, 16)
	for off := range list {
		list[off] = spec.Overlap{FB: pairs && off&8 == 0, P2P: par.PP > 1 && off&4 == 0, TP: tp && off&2 == 0, DP: dp && off&1 == 0}
	}
	return list
}

// Dispatchers lists those that differ from each other on a job whose EP groups span some nodes.
func Dispatchers(job *spec.Job, nodes int) []string {
	ranks := job.Parallel.ExpertRanks()
	return slices.DeleteFunc(slices.Clone(lower.Dispatchers), func(d string) bool {
		return d != lower.Dispatchers[0] && (job.Model.MoE == nil || ranks == 1) ||
			d == "hierarchical" && (nodes == 1 || nodes == ranks) || d == "deepep" && !job.Cluster.Device.DeepEP
	})
}

func (p *Planner) epNodes() int { return lower.EPNodes(p.job, p.hw) }

// layerCost is the time of a micro-batch in the commonest class of layer.
func (p *Planner) layerCost(m Mode) time.Duration {
	common := 0
	for class, before := range p.before {
		if p.classes[class].unit.Kind == lower.Layer && (common == 0 || before[len(p.units)] > p.before[common][len(p.units)]) {
			common = class
		}
	}
	price := p.price(&p.classes[common], p.classes[common].fixed, m)
	return price.cost - price.phases[schedule.Backward].lead/leadWeight
}

// leadWeight makes a send that starts early worth a little, so that it settles a tie.
const leadWeight = 1000

// permits reports whether the job's framework can run a schedule with the choices that set makes.
func (p *Planner) permits(s spec.Schedule, stages int, set func(*spec.Passes)) bool {
	if p.job.Framework == "any" {
		return true
	}
	job := *p.job
	job.Passes.Schedule, job.Parallel.VPP = spec.Fixed(s), max(1, stages/job.Parallel.PP)
	if set != nil {
		set(&job.Passes)
	}
	return p.accepts(&job)
}

// accepts reports whether the framework objects to no more in job than in what the user fixed.
// Under a schedule that it cannot run at all, nothing else is held to it.
func (p *Planner) accepts(job *spec.Job) bool {
	given := framework.Objections(job.Framework, p.job)
	objected := func(key string) bool {
		return slices.ContainsFunc(given, func(g framework.Objection) bool { return g.Key == key })
	}
	return objected("passes.schedule") ||
		!slices.ContainsFunc(framework.Objections(job.Framework, job), func(o framework.Objection) bool { return !objected(o.Key) })
}

// constrain returns plan or, if its framework cannot recompute and swap layer by layer as
// that does, the best that it can: one option throughout, or some layers of each stage in full.
func (t *trial) constrain(plan *Plan) *Plan {
	passes := &t.job.Passes
	if t.job.Framework == "any" || passes.Recompute.Set && passes.Swap.Set || t.accepts(t.resolve(plan)) {
		return plan
	}
	var best *Plan
	consider := func(recompute, swap spec.Rules) {
		if passes.Recompute.Set {
			recompute = passes.Recompute.Value
		}
		if passes.Swap.Set {
			swap = passes.Swap.Value
		}
		other := *plan
		if other.Recompute, other.Swap = recompute, swap; t.accepts(t.resolve(&other)) {
			if other.Estimate = other.Under(recompute, swap); best == nil || other.Before(&best.Estimate) {
				best = &other
			}
		}
	}
	n := len(plan.Recompute)
	for class := range t.classes {
		for _, swaps := range [...]bool{false, true} {
			for _, x := range t.menuOf(class, swaps).prices {
				consider(slices.Repeat(spec.Rules{x.Recompute}, n), slices.Repeat(spec.Rules{x.Swap}, n))
			}
		}
	}
	for first, all := 1, false; !all; first++ {
		rules := make(spec.Rules, 0, n)
		all = true
		for _, s := range plan.Layout {
			held := s.Layers + s.MTP
			rules = append(append(rules, slices.Repeat(spec.Rules{spec.Full}, min(first, held))...), make(spec.Rules, max(0, held-first))...)
			all = all && first >= held
		}
		consider(rules, make(spec.Rules, n))
	}
	if best == nil {
		return plan
	}
	return best
}

// resolve is Plan.Apply for a plan whose order may yet be a shorter stand-in.
func (t *trial) resolve(plan *Plan) *spec.Job {
	job := plan.Apply(t.job)
	if t.kind != "" && job.Passes.Schedule.Value.Order == nil {
		job.Passes.Schedule.Value.Kind = t.kind
	}
	return job
}
