package advise

import (
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/pipec-dev/pipec/internal/base/choice"
	"github.com/pipec-dev/pipec/internal/base/footprint"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes"
)

// trial is the job with some changes.
type trial struct {
	moves []move
	set   choice.Settings
	job   *spec.Job // nil if it cannot run
	freed []string  // the settings among set that its last change needed in order to run

	passes.Estimate                 // the fast path's, until there is an outcome; zero if it is sure to be too slow
	outcome         *passes.Outcome // of planning and replaying it
}

// move is one change to a row of the table.
type move struct {
	row *choice.Choice
	choice.Change
}

// moves lists the changes to a job: each pass that it fixes goes back to auto, which
// finds that pass's best value, and each other row goes to its neighbours.
func moves(job *spec.Job) (list []move) {
	for _, row := range choice.For(job) {
		switch {
		case row.Scope != choice.Pass:
			for _, change := range row.Neighbours(job) {
				list = append(list, move{row, change})
			}
		case !row.Auto(job):
			list = append(list, move{row, choice.Change{Set: freed(job, append([]string{row.Key}, row.Frees...)...), Why: row.AutoWhy}})
		}
	}
	return list
}

// freed returns the settings that put some passes on auto, where the job fixes them.
func freed(job *spec.Job, keys ...string) (set []string) {
	for _, key := range keys {
		row := choice.Named(key)
		if !row.Auto(job) {
			set = append(set, key+"=auto")
		}
		if row == choice.Schedule && job.Passes.Group != 0 {
			set = append(set, "passes.group=0")
		}
	}
	return set
}

// followers are the passes that go back to auto, in turn, until a change can run: a layout
// is for one count of stages, a schedule for some, and a framework takes some passes only with others.
var followers = [][]string{
	nil,
	{choice.Balance.Key},
	{choice.Balance.Key, choice.Schedule.Key, choice.Overlap.Key, choice.Split.Key},
	{choice.Balance.Key, choice.Overlap.Key, choice.Recompute.Key, choice.Dispatch.Key},
}

// start is the job as it is.
func (a *adviser) start() *trial { return &trial{job: a.job, Estimate: a.own} }

// try estimates from with one more change, and may give up once the step is sure to be longer than a cutoff that is not 0.
func (a *adviser) try(from *trial, m move, cutoff time.Duration) *trial {
	t := &trial{moves: append(slices.Clip(from.moves), m)}
	for _, keys := range followers {
		set := from.set.With(m.Set...).With(freed(from.job, keys...)...)
		if slices.Equal(set, t.set) || a.ctx.Err() != nil {
			continue
		}
		t.set = set
		job, err := a.job.With(set...)
		if err != nil || !a.runs(job) {
			continue
		}
		if t.Estimate, err = a.planner.EstimateWithin(a.atHome(job), cutoff); err == nil || errors.Is(err, passes.ErrTooSlow) {
			t.job, t.freed = job, freed(from.job, keys...)
			break
		}
	}
	return t
}

// tryAll estimates each change to from, and returns those that can run.
func (a *adviser) tryAll(from *trial, cutoff time.Duration) (trials []*trial) {
	for _, m := range moves(from.job) {
		if !slices.ContainsFunc(from.moves, func(made move) bool { return made.row == m.row && m.row.Scope != choice.Size }) {
			trials = append(trials, &trial{moves: []move{m}})
		}
	}
	each(trials, func(t *trial) { *t = *a.try(from, t.moves[0], cutoff) })
	return slices.DeleteFunc(trials, func(t *trial) bool { return t.job == nil })
}

// setback is how much slower a change may be alone, and still be tried with others: it may free the memory that they need.
const setback = 0.08

// singles estimates each change alone.
func (a *adviser) singles() []*trial {
	if !a.compiled.Fits {
		return a.tryAll(a.start(), 0)
	}
	return a.tryAll(a.start(), time.Duration((1+setback)*float64(a.own.StepTime)))
}

// candidates returns the changes that may help, likeliest first.
func (a *adviser) candidates(singles []*trial) []*trial {
	list := slices.DeleteFunc(slices.Clone(singles), func(t *trial) bool { return !a.mayFit(t) || a.compiled.Fits && (a.idle(t) || a.borrows(t)) })
	if !a.compiled.Fits && !slices.ContainsFunc(list, func(t *trial) bool { return t.Fits }) {
		list = append(list, a.cures(singles)...)
	}
	a.rank(list)
	return list
}

// mayFit allows for the fast path's error, and for the better layout that a compile may find.
func (a *adviser) mayFit(t *trial) bool {
	return t.Fits || t.StepTime > 0 && float64(t.PeakMemory) < (1+2*doubt)*float64(footprint.Of(t.job).Limit()) && t.PeakMemory <= a.own.PeakMemory
}

// idle reports whether a change does nothing to the step that the fast path can see. It takes no pains over a layout.
func (a *adviser) idle(t *trial) bool {
	return t.StepTime == a.own.StepTime && t.moves[0].row != choice.Balance
}

// borrows reports whether most of a change's gain is that of the passes which it had to free. Those have rows of their own.
func (a *adviser) borrows(t *trial) bool {
	if len(t.freed) == 0 || a.gain(t) < 0 {
		return false
	}
	without := a.try(a.start(), move{Change: choice.Change{Set: t.freed}}, 0)
	return without.job != nil && a.gain(without) > a.gain(t)/2
}

// decide plans and replays a trial as compile would. It leaves no outcome if the plan cannot run.
func (a *adviser) decide(t *trial) {
	if t.outcome != nil {
		return
	}
	if o, err := a.planner.Decide(a.ctx, t.job); err == nil && (a.runs(o.Job) || t.moves[0].row == nil) {
		t.outcome, t.Estimate = o, o.Estimate
	}
}

// gain is a trial's throughput over the job's, less 1.
func (a *adviser) gain(t *trial) float64 {
	switch {
	case t.outcome != nil:
		return float64(a.compiled.Timeline.Step)/float64(t.StepTime) - 1
	case t.StepTime == 0:
		return -1
	}
	return float64(a.own.StepTime)/float64(t.StepTime) - 1
}

func (a *adviser) row(t *trial) Row {
	row := Row{Set: t.set, GainRatio: a.gain(t), Fits: t.Fits, PeakMemoryBytes: t.PeakMemory, StepTimeS: t.StepTime.Seconds(), Estimated: t.outcome == nil}
	after := t.job
	if row.Estimated {
		row.StepTimeS = a.compiled.Timeline.Step.Seconds() / (1 + row.GainRatio)
		row.PeakMemoryBytes += a.compiled.Summary.PeakMemory - a.own.PeakMemory
	} else {
		after = t.outcome.Job
	}
	var changes, whys []string
	for _, c := range choice.For(a.job) {
		i := slices.IndexFunc(t.moves, func(m move) bool { return m.row == c })
		words, differs := c.Difference(a.compiled.Job, after)
		if i >= 0 && (differs || len(t.moves) == 1) {
			changes, whys = append(changes, words), append(whys, t.moves[i].Why)
		} else if differs && !row.Estimated {
			row.Also = append(row.Also, words)
		}
	}
	row.Change, row.Why = strings.Join(changes, ", "), strings.Join(whys, " ")
	return row
}
