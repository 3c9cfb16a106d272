package plan

import (
	"cmp"
	"encoding/binary"
	"slices"
	"time"

	"github.com/pipec-dev/pipec/passes/internal/profile"
	"github.com/pipec-dev/pipec/schedule"
)

// How far the fast path is trusted, as shares of a step. TestFastPathError measures what they rest on.
const (
	doubt       = 0.03  // between two schedules
	modeDoubt   = 0.02  // between two modes of one schedule
	layoutDoubt = 0.015 // between two layouts, or two sets of options, under one schedule and mode
	mostDoubt   = 0.12  // about the neighbours of the best plan, on a job where the fast path has been far out
	worthwhile  = 0.003 // the least gain that a candidate must promise once the work is spent

	// Each replay that gains nothing sets back the other leads of its schedule, and those of its mode by more.
	// So the search moves on from a schedule whose many layouts are all alike.
	scheduleFatigue, modeFatigue = 0.0015, 0.003
)

// lead is a plan that may beat the best, or the work that would find some.
type lead struct {
	family
	plan   *Plan
	follow func()        // if there is no plan yet
	guess  time.Duration // its step by the fast path
	hope   time.Duration // the least that it may turn out to be, if the fast path's error is as it has been
	from   *candidate    // the plan whose neighbour it is, or nil
	over   int64         // by how much its plan is likely to be over the limit
}

// family is the plans that the fast path gets wrong in much the same way.
type family struct {
	schedule string
	profile.Mode
}

// history is what the replays of a family, or of all those of a schedule, have shown.
type history struct {
	best      *candidate
	fruitless int // replays since that one
}

func (t *trial) family() family { return family{t.name(), t.Mode} }

// learn notes a replay in the records of its family and its schedule.
func (s *search) learn(c *candidate) {
	f := c.trial.family()
	for _, key := range [...]family{f, {schedule: f.schedule}} {
		r := s.records[key]
		if r.best == nil || c.excess == 0 && (r.best.excess > 0 || s.score(c) < (1-worthwhile/2)*s.score(r.best)) {
			r.fruitless = 0
		} else {
			r.fruitless++
		}
		if r.best == nil || s.compare(c, r.best) < 0 {
			r.best = c
		}
		s.records[key] = r
	}
	s.leastError, s.mostError = min(s.leastError, c.error()), max(s.mostError, c.error())
	for rank, peak := range c.TruePeaks {
		s.slack = max(s.slack, c.Peaks[rank]-c.trial.Margin(rank)-peak)
	}
}

// error is the replay's step over the fast path's.
func (c *candidate) error() float64 { return float64(c.Step) / float64(c.Time) }

// expect corrects a lead's times by the error that the replay has found nearest to it.
// The further off that replay is, the more of its error may have been its own.
func (s *search) expect(l *lead) (expected, hoped float64) {
	guess, hope := float64(l.guess), float64(l.hope)
	if len(s.found) == 0 {
		return guess, hope
	}
	mode, kind := s.records[l.family], s.records[family{schedule: l.schedule}]
	near, own := s.found[0], 1.0
	switch {
	case mode.best != nil:
		near, own = cmp.Or(l.from, mode.best), 0.2
	case kind.best != nil:
		near, own = cmp.Or(l.from, kind.best), 0.6
	}
	return guess * near.error(), hope * (near.error() - own*(near.error()-s.leastError))
}

// fatigue is the factor by which fruitless replays have set a lead back.
func (s *search) fatigue(l *lead) float64 {
	return 1 + modeFatigue*float64(s.records[l.family].fruitless) + scheduleFatigue*float64(s.records[family{schedule: l.schedule}].fruitless)
}

// tweak reports whether a lead only changes the mode of a plan that fits, for no gain that the fast path can see.
func (l *lead) tweak() bool {
	return l.from != nil && l.from.excess == 0 && l.Mode != l.from.Mode && !l.from.saves() && l.guess > less(l.from.Time, layoutDoubt)
}

// refits reports whether a lead's plan was chosen again under the true peaks of one that did not fit.
func (l *lead) refits() bool {
	return l.plan != nil && l.from != nil && l.from.excess > 0 && l.plan.trial.Margins != nil && slices.Equal(l.plan.cuts, l.from.cuts)
}

// next returns the index of the likeliest lead that the budget allows, or -1.
func (s *search) next() int {
	best, bestExcess, bestTime := -1, int64(0), 0.0
	for i := range s.leads {
		l := &s.leads[i]
		expected, hoped := s.expect(l)
		fatigue := s.fatigue(l)
		if !s.admits(l, expected*fatigue, hoped*fatigue) {
			continue
		}
		excess, time := l.over, fatigue*(expected+hoped)/2
		if l.over > 0 && len(s.found) > 0 && s.found[0].excess == 0 {
			excess, time = 0, time*(1+doubt) // it will likely need more recompute
		}
		if l.plan == nil && l.from == nil && s.idle() { // a schedule's first layout may be far from its best
			time *= 1 - mostDoubt
		}
		if l.refits() && s.found[0].excess > 0 { // its like are as far over, and only it allows for that
			time *= 1 - mostDoubt
		}
		if l.tweak() { // it waits until the schedule and the layout have settled
			time *= 1 + modeDoubt
		}
		if best < 0 || excess < bestExcess || excess == bestExcess && time < bestTime {
			best, bestExcess, bestTime = i, excess, time
		}
	}
	return best
}

// admits reports whether a lead is worth what is left of the budget.
func (s *search) admits(l *lead, expected, hoped float64) bool {
	if len(s.found) == 0 {
		return true
	}
	best, spare := s.found[0], s.spare()
	promising := expected < (1-worthwhile)*s.score(best)
	switch {
	case s.replays >= mostReplays:
		return false
	case best.excess > s.limit/2: // no choice is likely to make it fit
		return l.plan == nil && s.replays < 3 || l.plan != nil && s.replays < sureReplays && l.plan.Excess < best.excess*9/10
	case best.excess > 0:
		return l.plan == nil || spare && s.mayReach(l, best.excess) || l.plan.Excess < best.excess && s.replays < 2*sureReplays
	case s.idle() && (l.plan == nil || s.mayReach(l, 0)) && hoped*(1-mostDoubt) < s.score(best):
		return true
	case l.plan != nil && l.plan.Excess > 0:
		untried := s.records[family{schedule: l.schedule}].best == nil
		return spare && (promising || untried && hoped < s.score(best)) && s.mayReach(l, 0)
	case s.strict() && best.cramped > 0 && l.plan != nil && l.plan.rooms > 0:
		return s.replays < 2*sureReplays
	}
	// Where the fast path has been far out, it may be as wrong about what it rules out.
	spread := s.mostError - s.leastError
	widened := 1 - min(doubt, spread/4)
	if l.from == best {
		widened = (1 - min(mostDoubt, spread)) / s.fatigue(l)
	}
	return spare && hoped*widened < s.score(best) || promising && s.replays < sureReplays
}

// mayReach reports whether a lead's plan may be less than so many bytes over its limit, for all that it seems to be more.
func (s *search) mayReach(l *lead, excess int64) bool {
	// With overlap under ZeRO 2 or 3, the weights and gradients in flight follow the links' queues, which the fast path cannot see.
	if s.idle() && s.job.Parallel.ZeRO >= 2 && l.plan.Excess < excess+s.limit/3>>s.records[l.family].fruitless {
		return true
	}
	tries := s.records[family{schedule: l.schedule}].fruitless
	if l.plan.trial.Margins != nil { // they have corrected the estimate
		tries += 2
	}
	return l.plan.Excess < excess+s.slack>>tries
}

// planKey is equal for plans that make the same choices.
type planKey struct {
	family
	order  uint64 // a hash, where the family does not tell
	layers string
}

// first reports whether the search meets a key for the first time.
func (s *search) first(key planKey) bool {
	seen := s.seen[key]
	s.seen[key] = true
	return !seen
}

// offer adds a lead for a plan, unless it has had one.
func (s *search) offer(p *Plan, from *candidate) {
	t := p.trial
	key, share := planKey{family: t.family(), layers: p.layers()}, doubt
	if t.kind == schedule.Auto {
		key.order = fingerprint(t.Order.Schedule)
	}
	if !s.first(key) {
		return
	}
	switch {
	case t.kind.Searches() && t.kind != schedule.Auto: // its order is a stand-in, which the optimiser may beat by far
		s.later(t.family(), p.Time, t.BusiestRank(t.Fixed(p.cuts, p.Recompute, p.Swap)), from, func() {
			if s.err = p.Complete(); s.err == nil {
				p.Time = p.completed.Time
				s.leads = append(s.leads, lead{t.family(), p, nil, p.Time, less(p.Time, modeDoubt), from, max(p.completed.Excess, s.likelyExcess(p, from))})
			}
		})
		return
	case from != nil && from.trial.family() == key.family:
		share = layoutDoubt
	case from != nil:
		share = modeDoubt
	}
	s.leads = append(s.leads, lead{key.family, p, nil, p.Time, less(p.Time, share), from, s.likelyExcess(p, from)})
}

// likelyExcess takes the fast path to be as far out in a plan's peaks as it was in its
// neighbour's, unless the plan gives up the overlap that holds weights and gradients longer.
func (s *search) likelyExcess(p *Plan, from *candidate) int64 {
	over := p.Excess
	if from == nil || p.trial.Margins != nil || from.Overlap.DP && !p.Overlap.DP {
		return over
	}
	for rank, peak := range from.TruePeaks {
		over = max(over, p.Peaks[rank]+peak-from.Peaks[rank]+from.trial.Margin(rank)-s.limit)
	}
	return over
}

// later adds a lead for work that may find a plan with a step of about guess, and of hope at the least.
func (s *search) later(f family, guess, hope time.Duration, from *candidate, follow func()) {
	const furthest = 0.15 // a bound that is further below the guess is seldom reached
	s.leads = append(s.leads, lead{f, nil, follow, guess, less(max(min(guess, hope), less(guess, furthest)), modeDoubt), from, 0})
}

// layers encodes p's layout and rules.
func (p *Plan) layers() string {
	var key []byte
	for _, at := range p.cuts {
		key = binary.AppendUvarint(key, uint64(at))
	}
	for _, m := range slices.Concat(p.Recompute, p.Swap) {
		key = binary.AppendUvarint(key, uint64(m))
	}
	return string(key)
}

func fingerprint(s *schedule.Schedule) (hash uint64) {
	const prime = 1099511628211 // FNV's
	for _, actions := range s.Ranks {
		for _, a := range actions {
			hash = (hash ^ uint64(a.Stage)<<2 ^ uint64(a.Phase)) * prime
			if a.Paired {
				hash = (hash ^ uint64(a.With.Stage)<<2 ^ uint64(a.With.Phase)) * prime * prime
			}
		}
	}
	return hash
}

func less(t time.Duration, share float64) time.Duration {
	return time.Duration(float64(t) * (1 - share))
}
