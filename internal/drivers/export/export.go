// Package export finds the plan to hand to a framework: the job's own if the framework
// can run it, and otherwise the nearest that it can.
package export

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/framework"
	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes"
)

// Target is what a plan is wanted for.
type Target struct {
	Framework string
	PlanOnly  bool      // the model stays as the user's launch builds it, so objections to the model stop nothing
	Launch    *spec.Job // the launch that is being patched, or nil; what is wrong with it already is no reason to plan again
}

// Plan is a plan that a framework can run.
type Plan struct {
	*passes.Outcome
	Asked     *passes.Outcome       // the job's own plan; the same as Outcome if nothing had to be mended
	Mended    []framework.Objection // the objections to that plan which this one is free of
	Standing  []framework.Objection // those that no setting mends
	Fixes     []string              // the settings that made this plan's job of the one that was asked for
	framework string
}

// loosenings are tried in turn until a plan fits: a choice that was sound beside one
// that had to go may not be sound without it.
var loosenings = [][]string{
	nil,
	auto("recompute", "swap"),
	auto("recompute", "swap", "balance", "split_backward", "dispatch", "overlap"),
	append(auto("recompute", "swap", "balance", "split_backward", "dispatch", "overlap", "schedule"), "passes.group=0"),
}

func auto(passes ...string) (sets []string) {
	for _, pass := range passes {
		sets = append(sets, "passes."+pass+"=auto")
	}
	return sets
}

// finder looks for the plan of one target.
type finder struct {
	Target
	ctx     context.Context
	planner passes.Planner
	known   []framework.Objection // to the launch
}

// For plans job. If the framework objects to the plan, it plans again with the
// offending choices back on auto, and with auto kept to what the framework can run.
func For(ctx context.Context, job *spec.Job, t Target) (*Plan, error) {
	f := &finder{Target: t, ctx: ctx}
	if t.Launch != nil {
		f.known = framework.Objections(t.Framework, t.Launch)
	}
	var err error
	if job.Framework == "auto" && job.Software.Framework() != t.Framework { // the target says what the job left open
		if job, err = job.With("framework=" + t.Framework); err != nil {
			return nil, err
		}
	}
	if err := f.hopeless(job); err != nil {
		return nil, err
	}
	asked, err := f.planner.Decide(ctx, job)
	if err != nil && ctx.Err() == nil { // the framework may have no plan with all of the job's choices
		free := *job
		free.Framework = "any"
		asked, err = f.planner.Decide(ctx, &free)
	}
	if err != nil {
		return nil, err
	}
	p, mended := &Plan{Outcome: asked}, f.obstacles(asked.Job)
	if len(mended) > 0 {
		p, err = f.loosen(job)
	}
	if own := f.obstacles(job); len(own) > 0 { // the others only follow from the freedom that these gave the planner
		mended = own
	}
	if err != nil && job.Parallel.VPP > 1 {
		if flat, failed := f.loosen(job, append(auto("schedule", "balance"), "passes.group=0", "parallel.vpp=1")...); failed == nil {
			p, err = flat, nil
		}
	}
	if err != nil {
		return nil, fmt.Errorf("%s\nNo plan near it runs on %s:\n%w", strings.Join(sentences(t.Framework, mended), "\n"), framework.Title(t.Framework), err)
	}
	p.Asked, p.Mended, p.Standing, p.framework = asked, mended, framework.Objections(t.Framework, p.Job), t.Framework
	return p, nil
}

// obstacles are the objections that an export may not leave as they are.
func (f *finder) obstacles(job *spec.Job) []framework.Objection {
	return slices.DeleteFunc(framework.Objections(f.Framework, job), func(o framework.Objection) bool {
		return !o.Blocks() || o.OfLaunch() || f.PlanOnly && strings.HasPrefix(o.Key, "model.") || slices.Contains(f.known, o)
	})
}

// hopeless returns an error for the first obstacle that no setting removes.
func (f *finder) hopeless(job *spec.Job) error {
	for _, o := range f.obstacles(job) {
		if o.Fix != "" {
			continue
		}
		hint := "Change " + o.Key + ", or export to another framework."
		if strings.HasPrefix(o.Key, "model.") {
			hint = "An export never changes the model. Choose another framework, or pass --plan-only for the plan alone."
		}
		return job.Errorf(o.Key, hint, "%s %s", framework.Title(f.Framework), o.Reason)
	}
	return nil
}

// loosen returns the plan of the first loosening that fits, or else of the last.
func (f *finder) loosen(job *spec.Job, sets ...string) (p *Plan, err error) {
	for _, freed := range loosenings {
		p, err = f.fastest(job, slices.Concat([]string{"framework=" + f.Framework}, sets, freed))
		if err == nil && p.Fits {
			break
		}
	}
	return p, err
}

// fastest is nearest, except that a schedule with one stage a rank which has to go
// may be replaced by an interleaved one. The planner itself never changes vpp.
func (f *finder) fastest(job *spec.Job, sets []string) (*Plan, error) {
	best, err := f.nearest(job, sets)
	replaced := slices.ContainsFunc(f.obstacles(job), func(o framework.Objection) bool { return o.Key == "passes.schedule" })
	if err != nil || !replaced || job.Parallel.VPP > 1 || job.Passes.Balance.Set && !job.Passes.Balance.Value.Even {
		return best, err
	}
	other, failed := f.nearest(job, slices.Concat(sets, auto("schedule"), []string{"parallel.vpp=2"}))
	if failed == nil && other.Fits && (!best.Fits || other.StepTime < best.StepTime) {
		best = other
	}
	return best, nil
}

// nearest applies each obstacle's fix until none is left. A fix can bring out another
// obstacle, and so can the choices that the planner then makes.
func (f *finder) nearest(job *spec.Job, sets []string) (*Plan, error) {
	for {
		next, err := job.With(sets...)
		if err != nil {
			return nil, err
		}
		obstacles := f.obstacles(next)
		if len(obstacles) == 0 {
			outcome, err := f.planner.Decide(f.ctx, next)
			if err != nil {
				return nil, err
			}
			obstacles = f.obstacles(outcome.Job)
			if len(obstacles) == 0 {
				return &Plan{Outcome: outcome, Fixes: sets}, nil
			}
		}
		i := slices.IndexFunc(obstacles, func(o framework.Objection) bool { return o.Fix != "" && !slices.Contains(sets, o.Fix) })
		if i < 0 {
			return nil, job.Errorf(obstacles[0].Key, "", "%s %s", framework.Title(f.Framework), obstacles[0].Reason)
		}
		sets = append(sets, obstacles[i].Fix)
	}
}

func sentences(name string, objections []framework.Objection) (lines []string) {
	for _, o := range objections {
		lines = append(lines, fmt.Sprintf("%s %s (%s).", framework.Title(name), o.Reason, o.Key))
	}
	return lines
}

// Exact reports whether the framework runs the job's own plan and model.
func (p *Plan) Exact() bool { return len(p.Mended)+len(p.Standing) == 0 }

// Warnings says what the framework cannot express and what that costs, and whether the plan fits.
func (p *Plan) Warnings() []string {
	lines := sentences(p.framework, p.Mended)
	if lines != nil {
		changed := slices.DeleteFunc(slices.Clone(p.Fixes), func(set string) bool {
			return strings.HasPrefix(set, "passes.") || strings.HasPrefix(set, "framework=")
		})
		with := ""
		if len(changed) > 0 {
			with = ", with " + strings.Join(changed, " and ")
		}
		step, own := p.StepTime.Seconds(), p.Asked.StepTime.Seconds()
		lines = append(lines, fmt.Sprintf("This is the nearest plan that it can run%s: %s a step against %s for the job's own (%s). Setting more passes to auto may find a faster one.",
			with, units.Seconds(step), units.Seconds(own), units.Change(step/own-1)))
	}
	for i, line := range sentences(p.framework, p.Standing) {
		switch o := p.Standing[i]; {
		case o.Effect == framework.OtherLayer:
			line += " That takes a layer spec of your own: without one it trains another model."
		case o.Flag != "":
			line += " It is left out."
		}
		lines = append(lines, line)
	}
	if !p.Fits {
		lines = append(lines, "This plan does not fit in memory; pipec compile --set framework="+p.framework+" says where.")
	}
	return lines
}
