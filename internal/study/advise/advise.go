// Package advise says what to change in a job: the changes from the table of choices that make it
// faster or make it fit, the best of them together, and what better hardware or kernels would gain.
//
// The planner's fast path screens every change, and those that it cannot rule out are then planned
// and replayed as pipec compile would.
package advise

import (
	"cmp"
	"context"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/pipec-dev/pipec/internal/base/choice"
	"github.com/pipec-dev/pipec/internal/base/framework"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes"
)

// How many rows there are, unless the caller says, and in a brief.
const (
	DefaultTop = 5
	briefTop   = 3
)

const (
	least = 0.003 // the smallest gain that is worth a row
	doubt = 0.02  // how far the fast path may be wrong about a change, in time and in memory

	// The budgets are in ops replayed, so that results repeat.
	doubtWork = 4_000_000 // after which only changes that promise a gain are replayed
	briefOps  = 60_000    // of a step, above which a brief keeps to the fast path
)

// Result is the object that advise prints.
type Result struct {
	Schema          int     `json:"schema"`
	Name            string  `json:"name"`
	StepTimeS       float64 `json:"step_time_s"`
	PeakMemoryBytes int64   `json:"peak_memory_bytes"`
	Fits            bool    `json:"fits"`
	Framework       string  `json:"framework,omitempty"` // whose flags the rows give
	Tried           int     `json:"tried"`               // single changes that can run

	Advice   []Row    `json:"advice"` // best first; all of them fit
	Together *Row     `json:"together,omitempty"`
	Worth    []Row    `json:"worth"` // what is to be bought or built
	Warnings []string `json:"warnings"`

	measured bool // the rows are what-ifs on a trace, for pipec replay
}

// Row is a change, and what comes of it.
type Row struct {
	Set             choice.Settings `json:"set"`
	Change          string          `json:"change"` // in a few words
	StepTimeS       float64         `json:"step_time_s"`
	PeakMemoryBytes int64           `json:"peak_memory_bytes"`
	Fits            bool            `json:"fits"`
	GainRatio       float64         `json:"gain_ratio"` // throughput over the job's, less 1
	Why             string          `json:"why,omitempty"`
	Also            []string        `json:"also,omitempty"`      // what else auto then chooses differently
	Flags           []string        `json:"flags,omitempty"`     // to give the framework
	Drop            []string        `json:"drop,omitempty"`      // the flags to take away
	Estimated       bool            `json:"estimated,omitempty"` // by the fast path alone, as only a brief's rows may be
}

// adviser is one run of advise.
type adviser struct {
	ctx      context.Context
	planner  *passes.Planner
	job      *spec.Job // as given, with its autos
	compiled *passes.Result
	home     string // the framework that every row must run on, or any
	// own is the fast path's estimate of the job. A change is compared with it, so that their errors cancel.
	own passes.Estimate
}

// Run returns up to top changes to a job, which planner has compiled. It is quicker for sharing that planner's tables.
func Run(ctx context.Context, planner *passes.Planner, job *spec.Job, compiled *passes.Result, top int) (*Result, error) {
	a, err := newAdviser(ctx, planner, job, compiled)
	if err != nil {
		return nil, err
	}
	singles := a.singles()
	best := a.confirm(a.candidates(singles), top, doubtWork)
	r := a.result(singles, best)
	var rest errgroup.Group
	rest.Go(func() error {
		r.Worth = a.worth()
		return ctx.Err()
	})
	together := a.together(best, singles)
	r.Together = new(a.row(together))
	a.addFlags(r, best, together)
	return r, rest.Wait()
}

// Brief returns the best three changes, for the report of a compile. For a large job their figures are estimates.
func Brief(ctx context.Context, planner *passes.Planner, job *spec.Job, compiled *passes.Result) (*Result, error) {
	a, err := newAdviser(ctx, planner, job, compiled)
	if err != nil {
		return nil, err
	}
	singles := a.singles()
	best := a.candidates(singles)
	if compiled.Ops() <= briefOps || !compiled.Fits { // a cure must be known to fit
		best = a.confirm(best, briefTop, 0)
	} else {
		best = slices.DeleteFunc(best, func(t *trial) bool { return !t.Fits || a.gain(t) < doubt/2 })
	}
	return a.result(singles, best[:min(len(best), briefTop)]), ctx.Err()
}

func newAdviser(ctx context.Context, planner *passes.Planner, job *spec.Job, compiled *passes.Result) (a *adviser, err error) {
	a = &adviser{ctx: ctx, planner: planner, job: job, compiled: compiled, home: framework.Resolve(job)}
	if compiled.Fits {
		a.home = compiled.Job.Framework
	}
	a.own, err = planner.Estimate(a.atHome(job))
	if err != nil { // auto has left a framework that has no plan for the job
		a.home = "any"
		a.own, err = planner.Estimate(a.atHome(job))
	}
	return a, err
}

// atHome returns job with its choices kept to the framework that the rows must run on.
func (a *adviser) atHome(job *spec.Job) *spec.Job {
	held := *job
	held.Framework = a.home
	return &held
}

// runs reports whether the framework refuses nothing in a job that it does not refuse in the given one.
func (a *adviser) runs(job *spec.Job) bool {
	before := framework.Objections(a.home, a.job)
	return !slices.ContainsFunc(framework.Objections(a.home, job), func(o framework.Objection) bool {
		return o.Blocks() && !slices.ContainsFunc(before, func(old framework.Objection) bool { return old.Key == o.Key })
	})
}

// confirm replays candidates, likeliest first, and returns the best few that help. Once it has
// spent some work, it replays only those that the fast path expects to be among them.
func (a *adviser) confirm(candidates []*trial, top, work int) (best []*trial) {
	for len(candidates) > 0 && a.ctx.Err() == nil {
		bar := least
		if !a.compiled.Fits {
			bar = -1
		}
		if len(best) == top {
			bar = a.gain(best[top-1])
		}
		candidates = slices.DeleteFunc(candidates, func(t *trial) bool {
			if work > 0 {
				return a.gain(t) < bar-doubt
			}
			return a.gain(t) < bar || !t.Fits && (a.compiled.Fits || len(best) > 0)
		})
		wave := candidates[:min(len(candidates), max(2, top-len(best)))]
		each(wave, a.decide)
		for _, t := range wave {
			if t.outcome == nil {
				continue
			}
			work -= t.outcome.Work
			if a.helps(t) {
				best = append(best, t)
			}
		}
		a.rank(best)
		best, candidates = best[:min(len(best), top)], candidates[len(wave):]
	}
	return best
}

// helps reports whether a trial that has been replayed gains or cures, and does so by its own key.
func (a *adviser) helps(t *trial) bool {
	if row := t.moves[0].row; row != nil && len(t.moves) == 1 {
		if _, moved := row.Difference(a.compiled.Job, t.outcome.Job); !moved {
			return false
		}
	}
	return t.Fits && (!a.compiled.Fits || a.gain(t) >= least)
}

// rank puts those that fit first, and then the faster.
func (a *adviser) rank(trials []*trial) {
	slices.SortStableFunc(trials, func(x, y *trial) int {
		if x.Fits != y.Fits {
			return pick(x.Fits, -1, 1)
		}
		return cmp.Compare(a.gain(y), a.gain(x))
	})
}

func (a *adviser) result(singles, best []*trial) *Result {
	r := &Result{
		Schema: 1, Name: a.job.Name, StepTimeS: a.compiled.Timeline.Step.Seconds(), PeakMemoryBytes: a.compiled.Summary.PeakMemory,
		Fits: a.compiled.Fits, Tried: len(singles), Advice: []Row{}, Worth: []Row{}, Warnings: []string{},
	}
	for _, t := range best {
		r.Advice = append(r.Advice, a.row(t))
	}
	return r
}

// each runs do on every item of a list, on all cores.
func each[T any](list []T, do func(T)) {
	var g errgroup.Group
	g.SetLimit(runtime.GOMAXPROCS(0))
	for _, x := range list {
		g.Go(func() error {
			do(x)
			return nil
		})
	}
	_ = g.Wait() // none fails
}

func pick[T any](yes bool, a, b T) T {
	if yes {
		return a
	}
	return b
}
