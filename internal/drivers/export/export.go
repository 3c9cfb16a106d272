// Package export finds the plan to hand to a framework: the job's own if the framework
// can run it, and otherwise the nearest that it can.
package export

import (
	"fmt"
	"slices"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/framework"
	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes"
)

// Plan is a compiled plan that a framework can run.
type Plan struct {
	*passes.Result
	Framework  string
	Asked      *passes.Result        // the job's own plan; the same as Result if there are no objections
	Objections []framework.Objection // to that plan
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

// For compiles job. If the framework objects to the plan, it compiles again with the
// offending choices back on auto, and with auto kept to what the framework can run.
func For(name string, job *spec.Job) (*Plan, error) {
	asked, err := passes.Compile(job)
	if err != nil {
		return nil, err
	}
	p := &Plan{Result: asked, Framework: name, Asked: asked, Objections: framework.Objections(name, asked.Job)}
	if len(p.Objections) == 0 {
		return p, nil
	}
	if p.Result, err = loosen(name, job); err != nil && job.Parallel.VPP > 1 {
		if flat, failed := loosen(name, job, append(auto("schedule", "balance"), "passes.group=0", "parallel.vpp=1")...); failed == nil {
			p.Result, err = flat, nil
		}
	}
	if err != nil {
		return nil, fmt.Errorf("%s\nNo plan near it runs on %s:\n%w", strings.Join(p.reasons(), "\n"), framework.Title(name), err)
	}
	return p, nil
}

// loosen returns the plan of the first loosening that fits, or else of the last.
func loosen(name string, job *spec.Job, sets ...string) (result *passes.Result, err error) {
	for _, freed := range loosenings {
		if result, err = fastest(name, job, slices.Concat([]string{"framework=" + name}, sets, freed)); err == nil && result.Fits {
			break
		}
	}
	return result, err
}

// fastest is nearest, except that a schedule with one stage a rank which has to go
// may be replaced by an interleaved one. The planner itself never changes vpp.
func fastest(name string, job *spec.Job, sets []string) (*passes.Result, error) {
	best, err := nearest(name, job, sets)
	if err != nil && !job.Passes.Balance.Set { // the planner tries few layouts, and may find none that is allowed
		if even, failed := nearest(name, job, append(slices.Clip(sets), "passes.balance="+spec.EvenLayout(&job.Model, job.Stages()).String())); failed == nil {
			return even, nil
		}
	}
	replaced := slices.ContainsFunc(framework.Objections(name, job), func(o framework.Objection) bool { return o.Key == "passes.schedule" })
	if err != nil || !replaced || job.Parallel.VPP > 1 || job.Passes.Balance.Set && !job.Passes.Balance.Value.Even {
		return best, err
	}
	other, failed := nearest(name, job, slices.Concat(sets, auto("schedule"), []string{"parallel.vpp=2"}))
	if failed == nil && other.Fits && (!best.Fits || Seconds(other) < Seconds(best)) {
		best = other
	}
	return best, nil
}

// nearest applies each objection's fix until none is left. A fix can bring out another
// objection, and so can the choices that the planner then makes.
func nearest(name string, job *spec.Job, sets []string) (*passes.Result, error) {
	for {
		next, err := job.With(sets...)
		if err != nil {
			return nil, err
		}
		objections := framework.Objections(name, next)
		if len(objections) == 0 {
			result, err := passes.Compile(next)
			if err != nil {
				return nil, err
			}
			if objections = framework.Objections(name, result.Job); len(objections) == 0 {
				return result, nil
			}
		}
		i := slices.IndexFunc(objections, func(o framework.Objection) bool { return o.Fix != "" && !slices.Contains(sets, o.Fix) })
		if i < 0 {
			return nil, job.Errorf(objections[0].Key, "", "%s %s", framework.Title(name), objections[0].Reason)
		}
		sets = append(sets, objections[i].Fix)
	}
}

func (p *Plan) reasons() (lines []string) {
	for _, o := range p.Objections {
		lines = append(lines, fmt.Sprintf("%s %s (%s).", framework.Title(p.Framework), o.Reason, o.Key))
	}
	return lines
}

// Seconds is a plan's step time.
func Seconds(r *passes.Result) float64 { return r.Timeline.Step.Seconds() }

// Warnings says what the framework cannot express and what that costs, and whether the plan fits.
func (p *Plan) Warnings() []string {
	lines := p.reasons()
	if lines != nil {
		lines = append(lines, fmt.Sprintf("This is the nearest plan that it can run: %s a step against %s for the job's own (%s). Setting more passes to auto may find a faster one.",
			units.Seconds(Seconds(p.Result)), units.Seconds(Seconds(p.Asked)), units.Change(Seconds(p.Result)/Seconds(p.Asked)-1)))
	}
	if !p.Fits {
		lines = append(lines, "This plan does not fit in memory; pipec compile --set framework="+p.Framework+" says where.")
	}
	return lines
}
