package solve

import (
	"math"
	"math/rand/v2"
	"slices"
)

// Solution is the best order found, its time, and a time that no order can beat.
type Solution struct {
	Order       Order
	Time, Bound int64
}

// Solve searches until it meets its bound or has placed about budget turns. It starts from the seeds that
// fit in memory and from periodic orders of its own, and its result is no slower than any of those seeds.
// Every rank must have room for one micro-batch.
func Solve(p *Problem, seeds []func() Order, budget int) Solution {
	md := newModel(p)
	s := &search{
		sweeper: newSweeper(md), now: md.newPlan(), spare: md.newPlan(), best: md.newPlan(),
		budget: budget, bound: md.bound(), rng: rand.New(rand.NewPCG(3, 4)),
	}
	s.best.time = never
	for _, t := range md.views[0].tasks {
		s.typical += float64(t.time) / float64(len(md.head))
	}
	s.start(seeds)
	s.wander()
	return Solution{s.best.order(), s.best.time - md.offset, s.bound - md.offset}
}

// The search's odds and sizes. Its results change little between half and twice these values.
const (
	startShare = 0.7  // of the budget, that the seeds may take
	patience   = 4    // sweeps with no gain that end a descent
	tolerance  = 0.15 // the mean loss that is accepted after a descent, in typical tasks
	ambition   = 0.5  // the mean gain that a demanding sweep asks for, in typical tasks
	loss       = 1.5  // the mean loss that a kicking sweep allows, in typical tasks
	stall      = 4    // the mean delay of a stagger, in typical tasks
)

type search struct {
	*sweeper
	now, spare, best *plan
	starts           []Order // the seeds that fit
	budget           int
	bound            int64
	typical          float64 // the mean time of a task
	rng              *rand.Rand
}

// above reports whether a better order may exist, and more than so much of the budget is left.
func (s *search) above(reserve int) bool { return s.best.time > s.bound && s.budget > reserve }

// start times the seeds, and works on them from the fastest down, as far as its share of the budget goes.
func (s *search) start(seeds []func() Order) {
	reserve := int(float64(s.budget) * (1 - startShare))
	s.gather(seeds)
	for i, o := range s.starts {
		// The fastest gets a pair of sweeps and a redeal, however small the budget.
		if s.above(reserve) || i == 0 && s.above(math.MinInt) {
			s.load(o)
			s.step(policy{slack: -1, bold: true})
			s.step(policy{slack: -1, bold: true})
		}
		if s.above(reserve) || i == 0 && s.above(math.MinInt) {
			s.redeal(o, deals[0], s.bound)
		}
		// Only a redeal that matches the best so far is worth trying in the other ways.
		for k, near := 1, s.now.time <= s.best.time+int64(s.typical); near && k < len(deals) && s.above(reserve); k++ {
			s.redeal(o, deals[k], s.bound)
		}
	}
}

// gather fills in starts. It passes over periodic orders of its own that the budget has no room to work on.
func (s *search) gather(seeds []func() Order) {
	var times []int64
	for i, seed := range append(seeds, s.ownSeeds()...) {
		if len(times) > 0 && (s.best.time <= s.bound || i >= len(seeds) && !s.above(5*s.turns())) {
			return
		}
		if o := seed(); s.fits(o) {
			s.load(o)
			at, _ := slices.BinarySearch(times, s.now.time+1)
			times, s.starts = slices.Insert(times, at, s.now.time), slices.Insert(s.starts, at, o)
		}
	}
}

func (s *search) turns() int { return len(s.head) * s.Microbatches }

// deals are the policies for a redeal, the most often useful first.
var deals = []policy{
	{rash: [2]bool{false, true}}, {rash: [2]bool{true, true}}, {rash: [2]bool{true, false}},
	{rash: [2]bool{false, true}, restless: true}, {rash: [2]bool{true, true}, restless: true}, {},
}

// redeal keeps an order's forward and dx turns, and puts its dw turns wherever a sweep finds gaps
// for them. It is what gets a bubble close to zero, where every rank is critical at once.
func (s *search) redeal(o Order, pol policy, aim int64) {
	s.load(s.postpone(o))
	pol.aim = aim
	s.step(pol)
}

// wander is an iterated local search: it descends, keeps the result if it is not much worse, and kicks it.
func (s *search) wander() {
	if !s.above(0) {
		return
	}
	base := s.newPlan()
	base.set(s.best)
	s.now.set(s.best)
	for s.descend(); s.above(0); s.descend() {
		if s.now.time <= base.time+s.about(tolerance) {
			base.set(s.now)
		} else {
			s.now.set(base)
		}
		s.kick()
	}
}

// kick changes the current plan at random, most often for the worse.
func (s *search) kick() {
	switch s.rng.IntN(3) {
	case 0:
		o := s.starts[s.rng.IntN(len(s.starts))]
		if s.coin() {
			o = s.now.order()
		}
		s.redeal(o, deals[s.rng.IntN(len(deals))], s.bound+s.rng.Int64N(s.best.time-s.bound))
	case 1: // a sweep never idles on purpose, which under tight memory can pay
		s.spare.set(s.now)
		s.spare.stagger(s.stride, s.rng.Int32N(s.m), s.about(stall))
		if o := s.spare.order(); s.fits(o) {
			s.load(o)
		}
	default:
		for range 1 + s.rng.IntN(2) { // so that these land in either direction
			s.step(policy{slack: s.about(loss), overrun: s.rng.Float64(), shuffle: s.chance(0.2)})
		}
	}
}

// descend sweeps under random policies, none of which can lose, until several in a row gain nothing.
func (s *search) descend() {
	for stalled := 0; stalled < patience && s.above(0); stalled++ {
		before := s.now.time
		pol := policy{slack: -1, overrun: [...]float64{0, s.rng.Float64(), 1}[s.rng.IntN(3)], bold: s.coin()}
		if s.coin() {
			pol.slack -= s.about(ambition)
		}
		if s.coin() {
			pol.shuffle = s.chance(0.1)
		}
		s.step(pol)
		if s.now.time < before {
			stalled = -1
		}
	}
}

func (s *search) coin() bool { return s.rng.IntN(2) == 0 }

// about returns a random time whose mean is so many typical tasks.
func (s *search) about(tasks float64) int64 { return int64(tasks * s.typical * s.rng.ExpFloat64()) }

// chance returns a random policy.shuffle, up to a probability.
func (s *search) chance(most float64) uint32 { return uint32(most * s.rng.Float64() * (1 << 32)) }

// step sweeps the current plan. A sweep that only times it takes half as long, and is charged so.
func (s *search) step(pol policy) {
	s.sweep(s.now, s.spare, pol)
	s.now, s.spare = s.spare, s.now
	cost := s.turns()
	if pol.keep {
		cost /= 2
	}
	s.budget -= cost
	if s.now.time < s.best.time {
		s.best.set(s.now)
	}
}

// load makes an order the current plan, timed backwards so that the next sweep runs forwards.
func (s *search) load(o Order) {
	s.now.backwards = 0
	clear(s.done)
	for r, tasks := range o {
		s.now.ranks[r] = s.now.ranks[r][:len(tasks)]
		for i, t := range tasks {
			s.now.ranks[r][i] = turn{t, s.done[t]}
			s.done[t]++
		}
	}
	s.step(policy{keep: true})
}
