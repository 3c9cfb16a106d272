// Package search finds the best plans for a job, or the best of a sweep of any keys.
//
// Every candidate is weighed on the planner's fast path, unless a bound shows that it
// cannot fit or cannot win. The finalists are then compiled in full, as pipec compile would.
package search

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pipec-dev/pipec/internal/framework"
	"github.com/pipec-dev/pipec/internal/text"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes"
	"github.com/pipec-dev/pipec/schedule"
)

// Options says what to search.
type Options struct {
	Vary          []Axis // if empty, the plans
	Where         []Test
	Top           int
	Shard, Shards int  // weigh only the candidates whose number is Shard modulo Shards, if that is above 0
	Every         bool // drop no candidate for being slower than the best so far
	Progress      func(phase string, done, total int)
}

// Why a candidate falls out. One that cannot run is counted under the key at fault.
const (
	excluded     = "excluded by --where"
	weightsOver  = "weights and optimizer state alone do not fit"
	tooSlow      = "a lower bound is behind the best"
	doesNotFit   = "does not fit in memory"
	notReached   = "not reached before the interrupt"
	cannotRunFor = "cannot run: "
)

// entry is what is known of a candidate.
type entry struct {
	index   int
	out     string // why it has fallen out
	example string // the message of the error that says so
	weighed bool
	bound   time.Duration
	params  spec.Params
	Figures // as estimated
}

type searcher struct {
	Options
	ctx     context.Context
	base    *spec.Job
	space   space
	entries []entry
	root    passes.Planner

	mu       sync.Mutex
	families map[int]*family
	done     int
}

// family is a planner and the number of candidates yet to use it.
type family struct {
	planner *passes.Planner
	left    int
}

// Run searches. After an interrupt it returns the best so far.
func Run(ctx context.Context, job *spec.Job, o Options) (*Result, error) {
	s := &searcher{Options: o, ctx: ctx, base: job, families: map[int]*family{}}
	if err := s.setUp(); err != nil {
		return nil, err
	}
	if p, ok := s.space.(*plans); ok {
		s.weighPlans(p)
	} else {
		slices.SortStableFunc(s.entries, func(a, b entry) int { return s.space.family(a.index) - s.space.family(b.index) })
		s.weighAll(s.entries, 0)
	}
	slices.SortFunc(s.entries, func(a, b entry) int { return a.index - b.index })
	return s.result()
}

func (s *searcher) setUp() (err error) {
	if len(s.Vary) == 0 {
		s.space = newPlans(s.base, s.base.Cluster.Devices)
	} else if s.space, err = newSweep(s.base, s.Vary); err != nil {
		return err
	}
	if s.space.size() > MaxCandidates {
		return tooLarge(float64(s.space.size()))
	}
	for _, t := range s.Where {
		if err := t.check(s.space.keys()); err != nil {
			return err
		}
	}
	for i := range s.space.size() {
		if s.Shards > 0 && i%s.Shards != s.Shard {
			continue
		}
		s.entries = append(s.entries, entry{index: i, out: notReached})
		id := s.space.family(i)
		if s.families[id] == nil {
			s.families[id] = &family{}
		}
		s.families[id].left++
	}
	return nil
}

// each runs do for each number below n on all cores, until an interrupt.
func (s *searcher) each(n int, do func(i int)) {
	var next atomic.Int64
	var wg sync.WaitGroup
	for range min(n, runtime.GOMAXPROCS(0)) {
		wg.Go(func() {
			for i := int(next.Add(1)) - 1; i < n && s.ctx.Err() == nil; i = int(next.Add(1)) - 1 {
				do(i)
			}
		})
	}
	wg.Wait()
}

// planner returns that of a candidate's family, and lets go of it after the family's last.
func (s *searcher) planner(index int) *passes.Planner {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.done++; s.Progress != nil {
		s.Progress("weighing", s.done, len(s.entries))
	}
	if len(s.families) == 1 && s.families[0] != nil {
		return &s.root
	}
	f := s.families[s.space.family(index)]
	planner := f.planner
	if planner == nil {
		planner = s.root.Fresh()
	}
	if f.planner, f.left = planner, f.left-1; f.left == 0 {
		f.planner = nil
	}
	return planner
}

func (s *searcher) weighAll(entries []entry, cutoff time.Duration) {
	s.each(len(entries), func(i int) {
		e := &entries[i]
		if planner := s.planner(e.index); e.out == notReached {
			s.weigh(e, planner, cutoff)
		}
	})
}

func (s *searcher) weigh(e *entry, planner *passes.Planner, cutoff time.Duration) {
	if e.out = excluded; !tests(s.Where).admitValues(s.space, e.index) {
		return
	}
	job, err := s.space.job(e.index)
	if err != nil {
		e.refuse(err)
		return
	}
	if e.params = job.Model.Params(); !tests(s.Where).admitJob(job) {
		return
	}
	if _, ok := s.space.(*plans); ok {
		if o := framework.Objections(job.Framework, job); len(o) > 0 {
			e.out, e.example = cannotRunFor+o[0].Key, framework.Title(job.Framework)+" "+o[0].Reason
			return
		}
	}
	estimate, err := passes.Estimate{}, passes.ErrTooSlow
	if cutoff == 0 || e.bound <= cutoff {
		estimate, err = planner.EstimateWithin(job, cutoff)
	}
	if err != nil {
		e.refuse(err)
		return
	}
	e.weighed, e.Figures = true, newFigures(job, estimate)
	if tests(s.Where).admitResult(&e.Figures) {
		if e.out = ""; !e.Fits {
			e.out = doesNotFit
		}
	}
}

func (e *entry) refuse(err error) {
	var one *text.Diagnostic
	var many text.Diagnostics
	if errors.As(err, &many) && len(many) > 0 {
		one = many[0]
	}
	switch {
	case errors.Is(err, passes.ErrTooSlow):
		e.out = tooSlow
	case one != nil || errors.As(err, &one):
		e.out, e.example = cannotRunFor+cmp.Or(one.Key, "the job"), one.Message
	default:
		e.out, e.example = cannotRunFor+"the job", err.Error()
	}
}

// The cutoff leaves room for what a full compile gains over the fast path, by a better layout.
// It moves only between waves of candidates, so that the thread count changes nothing.
const (
	slack = 1.05
	wave  = 16
)

// weighPlans bounds each way of dividing the devices, and then weighs the likeliest candidates first.
func (s *searcher) weighPlans(p *plans) {
	bounds := s.bounds(p)
	for i := range s.entries {
		e := &s.entries[i]
		b := bounds(e.index)
		if e.bound = b.StepTime; b.err != nil {
			e.refuse(b.err)
		} else if e.bound > 0 && !b.Fits {
			e.out, e.PeakMemoryBytes = weightsOver, b.PeakMemory
		}
	}
	promise := func(e entry) float64 { // the bound with a textbook bubble; it only decides who goes first
		c := p.candidates[e.index]
		z := p.sizes[c.sizes]
		microbatches := s.base.Training.GlobalBatch * z.tp * z.cp * z.pp / (s.base.Cluster.Devices * z.microBatch)
		return float64(e.bound) * (1 + float64(z.pp-1)/float64(int(c.vpp)*microbatches))
	}
	slices.SortStableFunc(s.entries, func(a, b entry) int { return cmp.Compare(promise(a), promise(b)) })
	var best []float64
	for rest := s.entries; len(rest) > 0; {
		n := 0 // waves grow as the cutoff settles
		for live := wave + s.done/wave; n < len(rest) && live > 0; n++ {
			if rest[n].out == notReached {
				live--
			}
		}
		entries := rest[:n]
		rest = rest[n:]
		var cutoff time.Duration
		if len(best) == s.Top && !s.Every && s.Shards == 0 {
			cutoff = time.Duration(slack * best[s.Top-1] * float64(time.Second))
		}
		s.weighAll(entries, cutoff)
		for _, e := range entries {
			if e.out == "" {
				best = append(best, e.StepTimeS)
			}
		}
		slices.Sort(best)
		best = best[:min(len(best), s.Top)]
	}
}

// bound is what the planner says of all the candidates that have the same sizes and the same sort of schedule.
type bound struct {
	passes.Estimate
	err error
}

// bounds returns a function that gives each candidate's.
func (s *searcher) bounds(p *plans) func(index int) bound {
	sorts := [...]schedule.Kind{schedule.OneFOneB, schedule.InterleavedFB, schedule.DualPipe}
	all := make([]bound, len(sorts)*len(p.sizes))
	s.each(len(all), func(k int) {
		all[k].Estimate, all[k].err = s.root.Bound(p.jobOf(candidate{int32(k / len(sorts)), 1, sorts[k%len(sorts)]}))
	})
	return func(index int) bound {
		c := p.candidates[index]
		sort := 0
		if c.kind.Pairs() {
			sort = max(1, slices.Index(sorts[:], c.kind))
		}
		return all[len(sorts)*int(c.sizes)+sort]
	}
}

// ParseShard reads I/N, where I counts from 0 or from 1: N and 0 are the same shard.
func ParseShard(arg string) (shard, shards int, err error) {
	var rest string
	if n, _ := fmt.Sscanf(arg, "%d/%d%s", &shard, &shards, &rest); n != 2 || shards < 1 || shard < 0 || shard > shards {
		return 0, 0, fmt.Errorf("--shard %s is not I/N with I from 1 to N, or from 0 to N-1, as in 3/8", text.Quote(arg))
	}
	return shard % shards, shards, nil
}
