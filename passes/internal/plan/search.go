package plan

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/pipec-dev/pipec/passes/internal/estimate"
	"github.com/pipec-dev/pipec/schedule"
)

// The search's budget. All are counts, so that results repeat.
const (
	replayWork   = 1_500_000 // of the judge's, after which only a candidate that promises a gain is replayed
	idleWork     = 700_000   // below which a candidate is replayed even if the fast path rules it out
	mostReplays  = 120
	sureReplays  = 8  // up to which a candidate that promises a gain, or a fit, is replayed whatever the work
	mostVariants = 40 // sets of choices under which options are chosen afresh
)

// level is the gain, as a share of a step, for which a plan does not start to swap, nor give up its room for uneven routing.
const level = 0.003

// Verdict is what the replay found for a plan.
type Verdict struct {
	Step        time.Duration
	TruePeaks   []int64       // for each rank
	Recomputing time.Duration // on the rank that does most of it
	Work        int           // that it took, in ops replayed
}

// Judge replays a plan under an order: its own, or one of the same kind with fewer micro-batches.
type Judge func(p *Plan, order *schedule.Schedule) (Verdict, error)

// candidate is a plan that has been replayed.
type candidate struct {
	*Plan
	Verdict
	excess  int64   // by how much the tightest rank is over its limit; 0 if it fits
	cramped int64   // the same, with the room for uneven routing
	growth  []int64 // of each rank's peak under uneven routing; nil if there is surely room
	exact   bool    // it was replayed at its full length
	misses  int     // how many of its forebears in a row did not fit
}

// search is a best-first local search. The fast path ranks the neighbours of the plans that have
// been replayed, and the replay judges those that its error leaves in doubt.
type search struct {
	*Planner
	judge Judge
	ctx   context.Context
	limit int64 // bytes of tensors that a device can hold
	leads []lead
	slack int64 // how far over its limit a plan may look, and still be replayed: the fast path's worst error so far
	seen  map[planKey]bool

	records               map[family]history
	leastError, mostError float64 // of any replay so far, or 1

	found                             []*candidate // best first
	work, replays, variants, polishes int
	optimised                         int
	runners                           []*Plan // the best estimate under each schedule
	err                               error
}

// Search returns the best plan that it finds, with the replay's figures, and the best under each other schedule, best
// first. If record is not nil, its last call is for that plan in full. The job's passes must have been checked.
func (p *Planner) Search(ctx context.Context, judge, record Judge) (best *Plan, runners []*Plan, err error) {
	limit := estimate.Limit(p.job)
	s := &search{Planner: p, ctx: ctx, limit: limit, slack: limit / 33, judge: judge, seen: map[planKey]bool{}, records: map[family]history{}, leastError: 1, mostError: 1}
	if err := s.seed(p, nil); err != nil {
		return nil, nil, err
	}
	confirm := judge
	if record != nil {
		confirm = record
	}
	if s.settled() {
		s.judge, record = confirm, nil
	}
	for s.explore(); s.err == nil; s.explore() {
		c := s.found[0]
		if c.exact && record != nil {
			_, s.err = record(c.Plan, c.Schedule)
		}
		if c.exact {
			best, runners = s.finish(c.Plan)
			return best, runners, s.err
		}
		// Its steady state was cut short. It stays the winner if it fits at full length too.
		s.found = s.found[1:]
		whole := s.replay(c.Plan, confirm, true, c.misses)
		if s.err == nil && (whole.excess == 0 || whole == s.found[0] && c.excess > 0) {
			best, runners = s.finish(c.Plan)
			return best, runners, nil
		}
	}
	return nil, nil, s.err
}

// finish gives the winner and the runners-up the replay's figures, where it has any.
func (s *search) finish(best *Plan) (*Plan, []*Plan) {
	var runners []*Plan
	names := map[string]bool{best.Name(): true}
	add := func(p *Plan) {
		if !names[p.Name()] {
			names[p.Name()], runners = true, append(runners, p)
		}
	}
	for _, c := range s.found {
		judged := *c.Plan
		judged.Time, judged.Peaks, judged.Excess = c.Step, c.TruePeaks, c.excess
		if c.Plan == best {
			best = &judged
			best.Cramped, best.Recomputing = c.cramped, c.Verdict.Recomputing
		}
		add(&judged)
	}
	slices.SortStableFunc(s.runners, byEstimate)
	for _, p := range s.runners {
		add(p)
	}
	slices.SortStableFunc(runners, byEstimate)
	return best, runners
}

func byEstimate(a, b *Plan) int { return compare(&a.Estimate, &b.Estimate) }

// settled reports whether the job leaves no choice at all.
func (s *search) settled() bool { return len(s.open(s.job)) == 0 }

func (s *search) explore() {
	for s.err == nil {
		s.err = s.ctx.Err()
		i := s.next()
		if i < 0 || s.err != nil {
			return
		}
		l := s.leads[i]
		s.leads = slices.Delete(s.leads, i, i+1)
		if l.plan == nil {
			l.follow()
			continue
		}
		if !s.first(planKey{family{Mode: l.Mode}, fingerprint(l.plan.Schedule), l.plan.layers()}) {
			continue // another kind has the same order at this size
		}
		misses := 0
		if l.from != nil && l.from.excess > 0 {
			misses = l.from.misses + 1
		}
		s.replay(l.plan, s.judge, s.settled(), misses)
	}
}

// spare reports whether the budget has room for another replay like those so far.
func (s *search) spare() bool { return s.replays == 0 || s.work+s.work/s.replays <= replayWork }

// promises reports whether a step by the fast path is well below the best so far, or none fits yet.
func (s *search) promises(step time.Duration) bool {
	return len(s.found) == 0 || s.found[0].excess > 0 || float64(step)*s.mostError < (1-doubt)*float64(s.found[0].Step)
}

// idle reports whether the search has cost so little that it can follow long shots.
func (s *search) idle() bool { return s.work+s.work/max(1, s.replays) <= idleWork }

// score is a candidate's step in nanoseconds, with a little added for each way in which it is frail.
func (s *search) score(c *candidate) float64 {
	score := 1.0
	if !s.job.Passes.Swap.Set && slices.Max(c.Swap) != 0 { // and more, the more of the host it takes
		score += level * min(3, 1+float64(c.HostPeak)/float64(s.job.Cluster.Device.Memory))
	}
	if c.cramped > 0 {
		score += level
	}
	return score * float64(c.Step)
}

// strict reports whether room for uneven routing comes before speed.
func (s *search) strict() bool { return s.job.Passes.SkewMargin > 1 }

func (s *search) compare(a, b *candidate) int {
	if s.strict() && a.excess == 0 && b.excess == 0 && (a.cramped > 0) != (b.cramped > 0) {
		return cmp.Compare(a.cramped, b.cramped)
	}
	return cmp.Or(cmp.Compare(a.excess, b.excess), cmp.Compare(s.score(a), s.score(b)))
}

// replay has a plan judged, ranks it, and adds leads for its neighbours.
func (s *search) replay(p *Plan, judge Judge, exact bool, misses int) *candidate {
	c := &candidate{Plan: p, misses: misses}
	if c.Verdict, c.exact, s.err = p.verdict(judge, exact); s.err != nil {
		return nil
	}
	s.work, s.replays = s.work+c.Work, s.replays+1
	c.excess = max(0, slices.Max(c.TruePeaks)-s.limit, estimate.OverHost(s.job, p.HostPeak))
	if c.excess == 0 {
		c.growth = p.skewGrowth(c.TruePeaks)
	}
	for rank, more := range c.growth {
		c.cramped = max(c.cramped, c.TruePeaks[rank]+more-s.limit)
	}
	at := slices.IndexFunc(s.found, func(other *candidate) bool { return s.compare(c, other) < 0 })
	if at < 0 {
		at = len(s.found)
	}
	s.found = slices.Insert(s.found, at, c)
	s.learn(c)
	if !s.settled() && (!exact || c.excess > 0) {
		s.expand(c)
	}
	return c
}

// longRun is how many times the micro-batches of its two stand-ins a plan must have for those to be replayed in its place.
const longRun = 2

// verdict replays p. Unless it must be exact, a long steady state is replayed only for
// two short lengths, and the time of the other micro-batches follows from those.
func (p *Plan) verdict(judge Judge, exact bool) (v Verdict, whole bool, err error) {
	t := p.trial
	if exact || t.Shorter == nil || t.kind.Searches() || t.Shape.Microbatches < longRun*(t.Order.Schedule.Microbatches+t.Shorter.Schedule.Microbatches) {
		if err := p.Complete(); err != nil {
			return v, false, err
		}
		v, err = judge(p, p.Schedule)
		return v, true, err
	}
	short, err := judge(p, t.Shorter.Schedule)
	if err == nil {
		v, err = judge(p, t.Order.Schedule)
	}
	v.Step, v.Work = v.Step+time.Duration(float64(v.Step-short.Step)*p.PeriodsLeft), v.Work+short.Work
	return v, false, err
}
