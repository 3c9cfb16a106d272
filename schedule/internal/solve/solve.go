package solve

import (
	"math/rand/v2"
	"slices"
)

// Solution is the best order found.
type Solution struct {
	Order       Order
	Time, Bound int64
}

var K = [12]float64{0.3, 4, 6, 1, 0.05, 0.1, 0.5}

// Solve searches until it meets the bound or has placed budget turns.
func Solve(p *Problem, seeds []func() Order, budget int) Solution {
	md := newModel(p)
	s := &search{sweeper: newSweeper(md), budget: budget, bound: md.bound(), rng: rand.New(rand.NewPCG(3, 4))}
	s.now, s.spare, s.best = md.newPlan(), md.newPlan(), md.newPlan()
	s.best.time = never
	for _, t := range md.views[0].tasks {
		s.typical += float64(t.time) / float64(len(md.head))
	}
	paced, pp := md.paced()
	even, ep := md.even()
	all := []func() Order{
		func() Order { return md.periodic(paced, md.tightest(paced, pp/2), true) },
	}
	all = append(all, seeds...)
	all = append(all,
		func() Order { return md.periodic(even, md.tightest(even, ep/3), true) },
		func() Order { return md.periodic(paced, md.tightest(paced, pp), false) },
	)
	for _, seed := range all {
		if o := seed(); s.best.time > s.bound && md.fits(o) {
			s.load(o)
			s.step(policy{slack: -1, overrun: 0})
			s.step(policy{slack: -1, overrun: 1})
			s.step(policy{slack: -1, overrun: 1})
		}
	}
	base := md.newPlan()
	base.set(s.best)
	s.now.set(s.best)
	for s.going() {
		s.descend()
		if float64(s.now.time-base.time) <= K[6]*s.typical*s.rng.ExpFloat64()*K[0] {
			base.set(s.now)
		} else {
			s.now.set(base)
		}
		for range 1 + s.rng.IntN(2) {
			s.step(policy{slack: int64(K[3] * s.typical * s.rng.ExpFloat64()), overrun: s.rng.Float64(), shuffle: uint32(K[5] * s.rng.Float64() * (1 << 32))})
		}
	}
	return Solution{s.best.order(), s.best.time - md.offset, s.bound - md.offset}
}

type search struct {
	*sweeper
	now, spare, best *plan
	budget           int
	bound            int64
	typical          float64
	rng              *rand.Rand
}

func (s *search) going() bool { return s.budget > 0 && s.best.time > s.bound }

func (s *search) descend() {
	for stall := 0; stall < int(K[1]) && s.going(); stall++ {
		before := s.now.time
		pol := policy{slack: -1, overrun: 1}
		if s.rng.IntN(2) == 0 {
			pol.slack = -1 - int64(s.typical*s.rng.ExpFloat64()*K[7])
		}
		if s.rng.IntN(2) == 0 {
			pol.overrun = s.rng.Float64()
		}
		if s.rng.IntN(2) == 0 {
			pol.shuffle = uint32(K[4] * s.rng.Float64() * (1 << 32))
		}
		s.step(pol)
		if s.now.time < before {
			stall = -1
		}
	}
}

func (s *search) step(pol policy) {
	s.sweep(s.now, s.spare, pol)
	s.now, s.spare = s.spare, s.now
	s.budget -= len(s.now.end)
	if s.now.time < s.best.time {
		s.best.set(s.now)
	}
}

// load makes an order the current plan.
func (s *search) load(o Order) {
	s.now.backwards = 0
	clear(s.done)
	for r, tasks := range o {
		s.now.ranks[r] = slices.Grow(s.now.ranks[r][:0], len(tasks))
		for _, t := range tasks {
			s.now.ranks[r] = append(s.now.ranks[r], turn{t, s.done[t]})
			s.done[t]++
		}
	}
	s.step(policy{keep: true})
}

// Periodic is the periodic order.
func Periodic(p *Problem, at Offsets, period int64, lazy bool) Order {
	return newModel(p).periodic(at, period, lazy)
}
