package plan

import (
	"cmp"
	"slices"

	"github.com/pipec-dev/pipec/internal/base/framework"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/schedule"
)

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
// that does, the best that it can.
func (t *trial) constrain(plan *Plan) *Plan { return bestOf(t.substitutes(plan), plan) }

// bestOf returns the best of a plan's substitutes, or the plan if it has none.
func bestOf(substitutes []*Plan, plan *Plan) *Plan {
	for i, other := range substitutes {
		if i == 0 || other.Before(&plan.Estimate) {
			plan = other
		}
	}
	return plan
}

// substitutes lists what the framework can run in place of a plan that it cannot: one
// option throughout, or some layers of each stage in full.
func (t *trial) substitutes(plan *Plan) (list []*Plan) {
	passes := &t.job.Passes
	if t.job.Framework == "any" || passes.Recompute.Set && passes.Swap.Set || t.accepts(t.resolve(plan)) {
		return nil
	}
	consider := func(recompute, swap spec.Rules) {
		if passes.Recompute.Set {
			recompute = passes.Recompute.Value
		}
		if passes.Swap.Set {
			swap = passes.Swap.Value
		}
		other := *plan
		other.Recompute, other.Swap = recompute, swap
		same := func(p *Plan) bool { return slices.Equal(p.Recompute, recompute) && slices.Equal(p.Swap, swap) }
		if !slices.ContainsFunc(list, same) && t.accepts(t.resolve(&other)) {
			other.Estimate = other.Under(recompute, swap)
			list = append(list, &other)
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
	return list
}

// rebalance returns a plan that beats the constrained one, or nil. A layout was chosen for options that
// differ by layer, and on another a substitute may be faster, or a cheaper one fit: those nearest to fitting are tried.
func (c *contender) rebalance(constrained *Plan, substitutes []*Plan) (better *Plan) {
	if c.job.Passes.Balance.Set || c.kind == schedule.Auto {
		return nil
	}
	near := slices.DeleteFunc(substitutes, func(p *Plan) bool {
		return p.Time > constrained.Time || slices.Min(p.Recompute) != slices.Max(p.Recompute)
	})
	slices.SortStableFunc(near, func(a, b *Plan) int { return compare(&a.Estimate, &b.Estimate) })
	for _, uniform := range near[:min(len(near), rebalanced)] {
		fixed := contender{trial: c.under(uniform.Recompute, uniform.Swap), ranking: ranking{size: 1, allow: c.allow, best: c.best[:1]}}
		fixed.polish()
		if p := fixed.plan(fixed.best[0]); p.Before(&cmp.Or(better, constrained).Estimate) && c.accepts(c.resolve(p)) {
			better = p
		}
	}
	return better
}

// resolve is Plan.Apply for a plan whose order may yet be a shorter stand-in.
func (t *trial) resolve(plan *Plan) *spec.Job {
	job := plan.Apply(t.job)
	if t.kind != "" && job.Passes.Schedule.Value.Order == nil {
		job.Passes.Schedule.Value.Kind = t.kind
	}
	return job
}
