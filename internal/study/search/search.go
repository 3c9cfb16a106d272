// Package search finds the best plans for a job, or the best of a sweep of any keys.
//
// Every candidate is weighed on the planner's fast path, unless a bound shows that it
// cannot fit or cannot win. The finalists are then compiled in full, as pipec compile would.
package search

import (
	"cmp"
	"context"
	"errors"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/show/report"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes"
	"github.com/pipec-dev/pipec/passes/decode"
)

// The results that a search compiles and prints, unless told otherwise and at most.
const (
	DefaultTop = 5
	MaxTop     = 1000
)

// Options says what to search.
type Options struct {
	Vary     []Axis   // if empty, the plans
	Sets     []string // that the job was loaded with; a plan search holds their keys
	Keep     []string // more keys to hold
	Where    []Test
	Top      int
	Shard    Shard
	Every    bool // drop no candidate for being slower than the best so far
	Progress func(phase string, done, total int)
}

// Why a candidate falls out. One that cannot run is counted under the key at fault.
const (
	excluded    = "excluded by --where"
	weightsOver = "weights and optimizer state alone do not fit"
	tooSlow     = "a lower bound is behind the best"
	doesNotFit  = "does not fit in memory"
	notReached  = "not reached before the interrupt"
	cannotRun   = "cannot run: "
)

// entry is what is known of a candidate.
type entry struct {
	index, family int
	out           string // why it has fallen out
	example       string // the message of the error that says so
	total, active int64  // parameters
	bound         time.Duration
	weighed       bool
	Figures                             // as estimated
	fullness      float64               // its peak over its device's memory
	row           *Row                  // if it is a finalist
	decode        *report.DecodeFigures // as estimated, in a sweep of a job that has a decode section
}

type searcher struct {
	Options
	ctx     context.Context
	base    *spec.Job
	space   space
	plans   *plans // the space, unless that is a sweep
	held    held
	params  spec.Params // of the base
	entries []entry
	root    passes.Planner

	mu       sync.Mutex
	families map[int]*family
	done     int
}

// family is a planner and the number of candidates yet to use it.
type family struct {
	planner *passes.Planner
	decode  decode.Tables
	left    int
}

// Run searches. After an interrupt it returns the best so far.
func Run(ctx context.Context, job *spec.Job, o Options) (*Result, error) {
	s, err := newSearcher(ctx, job, o)
	if err != nil {
		return nil, err
	}
	s.evaluate()
	if s.plans != nil && job.Framework == "auto" && s.plans.base.Framework != "any" && ctx.Err() == nil &&
		!slices.ContainsFunc(s.entries, func(e entry) bool { return e.Fits }) {
		anywhere := *job // as auto does when its framework has no plan that fits
		anywhere.Framework = "any"
		if s, err = newSearcher(ctx, &anywhere, o); err != nil {
			return nil, err
		}
		s.base = job
		s.evaluate()
	}
	if err := s.inputFault(); err != nil {
		return nil, err
	}
	return s.result(), nil
}

func newSearcher(ctx context.Context, job *spec.Job, o Options) (s *searcher, err error) {
	s = &searcher{Options: o, ctx: ctx, base: job, params: job.Model.Params(), families: map[int]*family{}}
	if s.held, err = newHeld(job, &o); err != nil {
		return nil, err
	}
	if len(s.Vary) == 0 {
		s.plans = newPlans(job, job.Cluster.Devices, s.held)
		s.space = s.plans
	} else if s.space, err = newSweep(job, s.Vary); err != nil {
		return nil, err
	}
	if s.space.size() > MaxCandidates {
		return nil, tooLarge(float64(s.space.size()))
	}
	for _, t := range s.Where {
		if err := cmp.Or(t.check(s.space.keys()), t.checkWord(s.space), s.checkDecode(t)); err != nil {
			return nil, err
		}
	}
	s.entries = make([]entry, 0, s.space.size()/max(1, s.Shard.Count)+1)
	for i := range s.space.size() {
		if !s.Shard.has(i) {
			continue
		}
		e := entry{index: i, family: s.space.family(i), out: notReached}
		s.entries = append(s.entries, e)
		if s.families[e.family] == nil {
			s.families[e.family] = &family{}
		}
		s.families[e.family].left++
	}
	return s, nil
}

// evaluate takes every candidate through the fast path, or finds why it need not.
func (s *searcher) evaluate() {
	if s.plans != nil {
		s.weighPlans()
		return
	}
	byFamily := s.sorted(func(*entry) bool { return true }, func(a, b *entry) int { return a.family - b.family })
	s.each(len(byFamily), func(i int) {
		e := byFamily[i]
		tables, planner := s.decodeTables(e.family), s.planner(e.family)
		if job := s.admit(e); job != nil && s.admitDecode(e, job, tables) {
			s.weigh(e, job, planner, 0)
		}
		s.tick("weighing", len(byFamily))
	})
}

// sorted returns the entries that keep accepts, in an order whose ties go to the earlier candidate.
func (s *searcher) sorted(keep func(*entry) bool, order func(a, b *entry) int) (list []*entry) {
	for i := range s.entries {
		if e := &s.entries[i]; keep(e) {
			list = append(list, e)
		}
	}
	slices.SortFunc(list, func(a, b *entry) int { return cmp.Or(order(a, b), a.index-b.index) })
	return list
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

// tick reports that one more of a phase's steps is done.
func (s *searcher) tick(phase string, total int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.done++
	if s.Progress != nil {
		s.Progress(phase, s.done, total)
	}
}

// planner returns that of a family, and lets go of its tables after the family's last candidate.
func (s *searcher) planner(id int) *passes.Planner {
	s.mu.Lock()
	defer s.mu.Unlock()
	f := s.families[id]
	if f.planner == nil {
		f.planner = s.root.Fresh()
	}
	f.left--
	if f.left == 0 {
		delete(s.families, id)
	}
	return f.planner
}

// admit returns a candidate's job, or nil if it falls out before it is weighed.
func (s *searcher) admit(e *entry) *spec.Job {
	if !tests(s.Where).admitValues(s.space, e.index) {
		e.out = excluded
		return nil
	}
	job, err := s.space.job(e.index)
	if err != nil {
		e.refuse(err)
		return nil
	}
	params := s.params
	if s.plans == nil {
		params = job.Model.Params()
	}
	e.total, e.active = params.Total, params.Active
	if !tests(s.Where).admitJob(job) {
		e.out = excluded
		return nil
	}
	return job
}

func (s *searcher) weigh(e *entry, job *spec.Job, planner *passes.Planner, cutoff time.Duration) {
	estimate, err := planner.EstimateWithin(job, cutoff)
	if err != nil {
		e.refuse(err)
		return
	}
	e.weighed, e.Figures = true, newFigures(job, estimate)
	e.fullness = float64(e.PeakMemoryBytes) / float64(job.Cluster.Device.Memory)
	switch {
	case !tests(s.Where).admitResult(&e.Figures):
		e.out = excluded
	case !e.Fits:
		e.out = doesNotFit
	default:
		e.out = ""
	}
}

func (e *entry) refuse(err error) {
	first, ok := errors.AsType[*text.Diagnostic](err)
	if many, _ := errors.AsType[text.Diagnostics](err); len(many) > 0 { // their order depends on how the job was made
		first, ok = slices.MinFunc(many, func(a, b *text.Diagnostic) int { return cmp.Compare(a.Key, b.Key) }), true
	}
	switch {
	case errors.Is(err, passes.ErrTooSlow):
		e.out = tooSlow
	case ok:
		e.out, e.example = cannotRun+cmp.Or(first.Key, "the job"), first.Message
	default:
		e.out, e.example = cannotRun+"the job", err.Error()
	}
}

// inputFault returns the first candidate's error if none can run, as with a misspelt key.
func (s *searcher) inputFault() error {
	refused := func(e entry) bool { return strings.HasPrefix(e.out, cannotRun) }
	first := slices.IndexFunc(s.entries, refused)
	if first < 0 || slices.ContainsFunc(s.entries, func(e entry) bool { return !refused(e) && (e.out != excluded || e.total > 0) }) {
		return nil
	}
	const probes = 251 // a shard may have none that run by chance, so it looks at others' too
	for i := 0; !s.Shard.whole() && i < probes; i++ {
		if _, err := s.space.job(i * s.space.size() / probes); err == nil {
			return nil
		}
	}
	e := &s.entries[first]
	var sets []string
	for k, value := range s.space.values(e.index) {
		sets = append(sets, s.space.keys()[k]+"="+value)
	}
	fault := errors.New(text.Printable(e.example))
	if sweep, ok := s.space.(*sweep); ok { // the whole error has the place, and a hint
		_, err := sweep.load(e.index)
		fault = cmp.Or(err, fault)
	}
	return errors.Join(errors.New("no candidate can run; the first is "+text.Printable(strings.Join(sets, " "))), fault)
}
