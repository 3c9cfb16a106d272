package report

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/pipec-dev/pipec/internal/base/choice"
	"github.com/pipec-dev/pipec/internal/base/framework"
	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes"
	"github.com/pipec-dev/pipec/schedule"
)

// Framework says whether one can run the plan, and if not why.
type Framework struct {
	Name    string   `json:"name"`
	Runs    bool     `json:"runs"`
	Reasons []string `json:"reasons"`
	Caveat  string   `json:"caveat,omitempty"` // of one that runs it
}

// FreePlan is what the planner finds when no framework holds it back.
type FreePlan struct {
	StepTimeS float64 `json:"step_time_s"`
	Fits      bool    `json:"fits"`
	GainRatio float64 `json:"gain_ratio"`       // the share of the step that it saves
	Key       string  `json:"key,omitempty"`    // the choice that gives most of that
	Reason    string  `json:"reason,omitempty"` // why the framework cannot make it
}

func (r *Report) addFrameworks() {
	r.Framework = r.result.Job.Framework
	for _, name := range framework.Names {
		f := Framework{Name: name, Reasons: []string{}}
		for _, o := range framework.Objections(name, r.result.Job) {
			f.Reasons = append(f.Reasons, o.Reason)
		}
		f.Runs = len(f.Reasons) == 0
		if f.Runs && name == "torch" {
			f.Caveat = torchCaveat(r.result.Schedule)
		}
		r.Frameworks = append(r.Frameworks, f)
	}
}

// torchCaveat says if PyTorch's own class for a schedule refuses a size that it would load from a file.
func torchCaveat(s *schedule.Schedule) string {
	if !schedule.PyTorch.Has(s.Kind) {
		return ""
	}
	if err := schedule.PyTorch.Accepts(s.Kind, s.Shape()); err != nil {
		return err.Error() + "; it runs the order only as the CSV that pipec export writes"
	}
	return ""
}

// PlanFreely starts to plan a job for no framework, beside its own compile, and returns the function that adds the outcome to its report.
func PlanFreely(ctx context.Context, planner *passes.Planner, job *spec.Job) func(*Report) {
	open := slices.ContainsFunc(choice.For(job), func(c *choice.Choice) bool { return c.Auto(job) })
	if !open || framework.Resolve(job) == "any" {
		return func(*Report) {}
	}
	free, done := *job, make(chan *passes.Outcome, 1)
	free.Framework = "any"
	go func() {
		outcome, _ := planner.Decide(ctx, &free) // the job's own compile reports what is wrong with it
		done <- outcome
	}()
	return func(r *Report) {
		if outcome := <-done; outcome != nil && r.Framework != "any" {
			r.addFreePlan(planner, outcome)
		}
	}
}

// worthSaying is the least gain of a free plan that the report names a cause for.
const worthSaying = 0.005

func (r *Report) addFreePlan(planner *passes.Planner, free *passes.Outcome) {
	f := &FreePlan{StepTimeS: free.StepTime.Seconds(), Fits: free.Fits, GainRatio: max(0, 1-free.StepTime.Seconds()/r.StepTimeS)}
	r.FreePlan = f
	if !f.Fits || r.Fits && f.GainRatio < worthSaying {
		return
	}
	standing, slowest := framework.Objections(r.Framework, r.result.Job), time.Duration(-1)
	for _, o := range framework.Objections(r.Framework, free.Job) {
		if c := choice.Named(o.Key); c != nil && c.Copy != nil && !slices.Contains(standing, o) {
			if step := stepWithout(planner, free.Job, r.result.Job, c); step > slowest {
				slowest, f.Key, f.Reason = step, o.Key, o.Reason
			}
		}
	}
}

// stepWithout estimates the free plan with one choice made as in the framework's plan, or returns 0 if the two do not go together.
func stepWithout(planner *passes.Planner, free, held *spec.Job, c *choice.Choice) time.Duration {
	trial := *free
	c.Copy(&trial, held)
	switch c.Key {
	case "passes.recompute", "passes.swap": // each is chosen for the other, and for the layout
		trial.Passes.Recompute, trial.Passes.Swap, trial.Passes.Balance = held.Passes.Recompute, held.Passes.Swap, held.Passes.Balance
	case "passes.schedule":
		trial.Parallel.VPP, trial.Passes.Balance, trial.Passes.SplitBackward = held.Parallel.VPP, held.Passes.Balance, held.Passes.SplitBackward
		trial.Passes.Overlap.Value.FB = held.Passes.Overlap.Value.FB
	}
	estimate, _ := planner.Estimate(&trial)
	return estimate.StepTime
}

// writeRefusal comes before all else, since a step that the job's own framework will not take has no speed.
func (r *Report) writeRefusal(p *page) {
	objections := slices.DeleteFunc(framework.Objections(r.Framework, r.result.Job), func(o framework.Objection) bool { return o.Effect != framework.Refused })
	if len(objections) > 0 {
		p.row("Will not start", "%s", firstOf(r.Framework, objections))
	}
}

func firstOf(name string, objections []framework.Objection) string {
	o, more := objections[0], len(objections)-1
	return fmt.Sprintf("%s %s (%s%s)", framework.Title(name), o.Reason, o.Key, choose(more > 0, fmt.Sprintf(", and %d more", more), ""))
}

func (r *Report) writeFrameworks(p *page) {
	var run []string
	for _, f := range r.Frameworks {
		if f.Runs {
			run = append(run, framework.Title(f.Name))
		}
	}
	p.row("  runs on", "%s", choose(len(run) > 0, strings.Join(run, ", "), "no framework as it stands; pipec export gives the nearest plan that one runs"))
	r.writeOwnFramework(p)
	for _, f := range r.Frameworks {
		if f.Caveat != "" {
			p.row("", "%s", f.Caveat)
		} else if !f.Runs {
			p.detail("%s %s%s", framework.Title(f.Name), f.Reasons[0], choose(len(f.Reasons) > 1, fmt.Sprintf(" (and %d more)", len(f.Reasons)-1), ""))
		}
	}
}

// writeOwnFramework says why auto left the job's framework, or else what keeping to it costs.
func (r *Report) writeOwnFramework(p *page) {
	own, f := r.given.Software.Framework(), r.FreePlan
	cause := ""
	if f != nil && f.Key != "" {
		cause = fmt.Sprintf(", chiefly by %s: %s %s", f.Key, framework.Title(r.Framework), f.Reason)
	}
	switch {
	case r.given.Framework == "auto" && r.Framework == "any":
		why := "no plan that " + framework.Title(own) + " runs fits"
		if objections := slices.DeleteFunc(framework.Objections(own, r.given), func(o framework.Objection) bool { return !o.Blocks() }); len(objections) > 0 {
			why = firstOf(own, objections)
		}
		p.row("", "planned for any framework, since %s", why)
	case f == nil || !f.Fits:
	case !r.Fits:
		p.row("", "with framework=any a plan fits%s", cause)
	case f.GainRatio < worthSaying:
		p.detail("framework=any would gain nothing")
	default:
		p.row("", "framework=any would save %s%s", units.Percent(f.GainRatio), cause)
	}
}
