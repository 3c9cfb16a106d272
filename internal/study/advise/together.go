package advise

import (
	"cmp"
	"slices"

	"github.com/pipec-dev/pipec/internal/base/choice"
	"github.com/pipec-dev/pipec/passes"
)

// together returns the best changes combined. That is the best single one if no other adds to it, and the job if there is none.
func (a *adviser) together(best, singles []*trial) *trial {
	if len(best) == 0 {
		own := passes.Estimate{StepTime: a.compiled.Timeline.Step, PeakMemory: a.compiled.Summary.PeakMemory, Fits: a.compiled.Fits}
		return &trial{job: a.job, Estimate: own, outcome: &passes.Outcome{Job: a.compiled.Job, Schedule: a.compiled.Schedule, Estimate: own}}
	}
	var order []move
	rest := slices.DeleteFunc(slices.Clone(singles), func(t *trial) bool { return a.gain(t) < -setback })
	a.rank(rest)
	for _, t := range slices.Concat(best, rest) {
		order = append(order, t.moves...)
	}
	// A pass on auto makes use of what another change frees, so each of those is also tried with all of them free.
	found := []*trial{best[0]}
	for _, from := range []*trial{a.start(), a.loosened(best)} {
		t := a.combine(from, order)
		if t.Fits && !slices.ContainsFunc(found, func(other *trial) bool { return sameSettings(t, other) }) {
			found = append(found, t)
		}
	}
	a.rank(found[1:])
	for _, t := range found[1:] {
		a.decide(t)
		if t.outcome != nil && t.Fits && a.gain(t) >= a.gain(best[0])+least {
			return t
		}
	}
	return best[0]
}

func sameSettings(a, b *trial) bool {
	return slices.Equal(slices.Sorted(slices.Values(a.set)), slices.Sorted(slices.Values(b.set)))
}

// loosened is the job with recompute and swap on auto, and any other pass that gains by it.
func (a *adviser) loosened(best []*trial) *trial {
	t := a.start()
	for _, m := range moves(a.job) {
		gains := slices.ContainsFunc(best, func(b *trial) bool { return b.moves[0].row == m.row })
		if m.row == choice.Recompute || m.row == choice.Swap || m.row.Scope == choice.Pass && gains {
			if next := a.try(t, m, 0); next.job != nil {
				t = next
			}
		}
	}
	return t
}

// combine makes each change in turn, and keeps it if the fast path finds that it adds a gain, or a fit.
func (a *adviser) combine(t *trial, order []move) *trial {
	for i, m := range order {
		same := func(other move) bool { return other.row == m.row && other.Set[0] == m.Set[0] }
		if slices.ContainsFunc(order[:i], same) || slices.ContainsFunc(t.moves, func(made move) bool { return made.row == m.row }) {
			continue
		}
		now := moves(t.job) // in which dp follows from the sizes so far
		at := slices.IndexFunc(now, same)
		if at < 0 {
			continue
		}
		next := a.try(t, now[at], pick(t.Fits, t.StepTime, 0))
		if next.StepTime > 0 && (t.Fits && next.Fits && a.gain(next) >= a.gain(t)+least || !t.Fits && (next.Fits || next.PeakMemory < t.PeakMemory)) {
			t = next
		}
	}
	return t
}

// mostChanges bounds those in one cure.
const mostChanges = 4

// cures returns ways to fit for a job that no single change cures. It adds
// the change that frees most, again and again, until one more will do.
func (a *adviser) cures(trials []*trial) []*trial {
	for made, peak := 1, a.own.PeakMemory; made < mostChanges && len(trials) > 0; made++ {
		leanest := slices.MinFunc(trials, func(x, y *trial) int { return cmp.Compare(x.PeakMemory, y.PeakMemory) })
		// No further change is likely to more than halve the peak.
		if left := leanest.PeakMemory >> (mostChanges - made); leanest.PeakMemory >= peak || left > int64(a.job.Cluster.Device.Memory) {
			break
		}
		trials, peak = a.tryAll(leanest, 0), leanest.PeakMemory
		if fit := slices.DeleteFunc(slices.Clone(trials), func(t *trial) bool { return !t.Fits }); len(fit) > 0 {
			return fit
		}
	}
	return nil
}
