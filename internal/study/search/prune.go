package search

import (
	"cmp"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/pipec-dev/pipec/internal/base/framework"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes"
	"github.com/pipec-dev/pipec/schedule"
)

const (
	// slack leaves room above the best for the fast path's error in most jobs, which TestFastPathError in passes measures.
	slack = 1.05
	// The cutoff moves only between waves of candidates, so that the thread count changes nothing.
	wave = 16
	// sample is how many plans must have been weighed before their distance from their bounds is trusted.
	sample = 32
	// fewPlans or fewer are all weighed: it takes no time, and gives the true front and ranks.
	fewPlans = 1000
)

// weighPlans bounds each way of dividing the devices, and then weighs the likeliest candidates first.
func (s *searcher) weighPlans() {
	bound := s.plans.bounds(&s.root)
	s.each(len(s.entries), func(i int) {
		s.screen(&s.entries[i], bound)
		s.tick("bounding", len(s.entries))
	})
	live := s.sorted(func(e *entry) bool { return e.out == notReached }, func(a, b *entry) int { return cmp.Compare(s.promise(a), s.promise(b)) })
	prune := !s.Every && s.Shard.whole() && len(live) > fewPlans
	var best []*entry // fastest first, and folded
	// No plan reaches its bound, which hides every transfer. The nearest that any has come is taken to hold for the rest.
	tightest, nearest, weighed := 1.0, math.Inf(1), 0
	s.done = 0
	for rest := live; len(rest) > 0 && s.ctx.Err() == nil; {
		n := min(len(rest), wave+s.done/wave) // waves grow as the cutoff settles
		var cutoff time.Duration
		if prune && len(best) == s.Top {
			cutoff = time.Duration(slack * best[s.Top-1].StepTimeS * float64(time.Second))
		}
		s.each(n, func(i int) {
			if e := rest[i]; cutoff > 0 && float64(s.promise(e))*tightest > float64(cutoff) {
				e.out = tooSlow
			} else {
				s.weigh(e, s.plans.jobOf(s.plans.candidates[e.index]), &s.root, cutoff)
			}
			s.tick("weighing", len(live))
		})
		for _, e := range rest[:n] {
			if e.weighed {
				nearest, weighed = min(nearest, e.StepTimeS/s.promise(e).Seconds()), weighed+1
			}
			if e.out == "" {
				best = append(best, e)
			}
		}
		if weighed >= sample {
			tightest = max(1, nearest/slack)
		}
		slices.SortStableFunc(best, func(a, b *entry) int { return compare(&a.Figures, &b.Figures) })
		best = s.distinct(best)
		best, rest = best[:min(len(best), s.Top)], rest[n:]
	}
}

// screen gives a plan its bound, or finds that it falls out whatever its speed.
func (s *searcher) screen(e *entry, bound boundFunc) {
	job := s.admit(e)
	if job == nil {
		return
	}
	if o := framework.Objections(job.Framework, job); len(o) > 0 {
		e.out, e.example = cannotRun+o[0].Key, framework.Title(job.Framework)+" "+o[0].Reason
		return
	}
	b, err := bound(e.index)
	e.bound = b.StepTime
	if err != nil {
		e.refuse(err)
	} else if !b.Fits {
		e.out, e.PeakMemoryBytes = weightsOver, b.PeakMemory
	}
}

// promise is a plan's bound with the least bubble that its schedule has on equal stages. A schedule that
// splits or mirrors its backwards still waits for part of the first forward. Steps that overlap may hide it all.
func (s *searcher) promise(e *entry) time.Duration {
	c := s.plans.candidates[e.index]
	z := s.plans.sizes[c.sizes]
	microbatches := s.base.Training.GlobalBatch * z.tp * z.cp * z.pp / (s.base.Cluster.Devices * z.microBatch)
	bubble := float64(z.pp-1) / float64(int(c.vpp)*microbatches)
	switch {
	case s.base.Training.OptimizerSync == "post-validate":
		bubble = 0
	case c.kind == schedule.DualPipe:
		bubble /= 8
	case c.kind == "" || c.kind.Splits():
		bubble /= 4
	default:
		bubble *= 0.8 // the stages at the ends may be lighter
	}
	return time.Duration(float64(e.bound) * (1 + bubble))
}

// boundFunc gives a step time and a peak that a candidate cannot go below.
type boundFunc func(index int) (passes.Estimate, error)

// bounds works each one out when it is first needed. Candidates share
// one if they have the same sizes, and schedules that pair and copy stages alike.
func (p *plans) bounds(planner *passes.Planner) boundFunc {
	sorts := [...]schedule.Kind{schedule.OneFOneB, schedule.InterleavedFB, schedule.DualPipe}
	all := make([]func() (passes.Estimate, error), len(sorts)*len(p.sizes))
	for k := range all {
		all[k] = sync.OnceValues(func() (passes.Estimate, error) {
			job := p.jobOf(candidate{int32(k / len(sorts)), 1, sorts[k%len(sorts)]})
			job.Passes = spec.Passes{Schedule: job.Passes.Schedule} // what is held may not go with that schedule
			return planner.Bound(job)
		})
	}
	return func(index int) (passes.Estimate, error) {
		c, sort := p.candidates[index], 0
		if c.kind == "" || c.kind.Pairs() { // a schedule that is held may pair
			sort = max(1, slices.Index(sorts[:], c.kind))
		}
		return all[len(sorts)*int(c.sizes)+sort]()
	}
}
