package pack

import (
	"math/rand/v2"
	"slices"
)

// The local search's bounds. They are counts, so that results repeat.
const (
	searchBudget = 1_500_000 // actions timed
	mostMoves    = 30_000
	fewDocuments = 200  // up to which it also takes moves that lose, to leave a local optimum
	firstLoss    = 0.08 // the most that such a move may lose at first; it falls to 0 in each round
	rounds       = 4
)

// search is a deal under improvement.
type search struct {
	*Problem
	pipeline *Pipeline
	deal     Deal
	times    []float64 // of each group
	random   *rand.Rand
	pace     []Microbatch
}

// improve trades documents, and whole micro-batches, between the slowest group and any other.
func (p *Problem) improve(deal Deal, times []float64, pipeline *Pipeline) Deal {
	s := search{Problem: p, pipeline: pipeline, deal: deal, times: times, random: rand.New(rand.NewPCG(1, 1))}
	documents := 0
	for _, sequence := range p.Sequences {
		documents += len(sequence)
	}
	moves := min(mostMoves, searchBudget/(2*(len(pipeline.steps)+p.Lockstep*p.microbatches())+len(times)))
	if documents > fewDocuments {
		for range moves {
			s.move(0)
		}
		return deal
	}
	best, least, round := deal.clone(), slices.Max(times), max(moves/rounds, 1)
	for i := range moves {
		cooled := 1 - float64(i%round)/float64(round)
		s.move(firstLoss * cooled * cooled)
		if time := slices.Max(times); time < least {
			best, least = deal.clone(), time
		}
	}
	return best
}

// clone shares the lists of lengths, which a move replaces and never changes.
func (d Deal) clone() Deal {
	c := make(Deal, len(d))
	for r := range d {
		c[r] = slices.Clone(d[r])
	}
	return c
}

// move makes one random trade, and keeps it unless the slower of its two groups then loses more than a share.
func (s *search) move(loss float64) {
	first, second := slices.Index(s.times, slices.Max(s.times)), s.random.IntN(len(s.times))
	if loss > 0 && s.random.IntN(4) == 0 { // the others must change too, to make room
		first = s.random.IntN(len(s.times))
	}
	a, b := s.pick(first), s.pick(second)
	oldA, oldB := *a, *b
	if s.random.IntN(4) == 0 {
		*a, *b = oldB, oldA
	} else if a == b || !s.trade(a, b) {
		return
	}
	limit := (1 + loss) * max(s.times[first], s.times[second])
	firstTime := s.time(first)
	secondTime := firstTime
	if second != first && firstTime <= limit {
		secondTime = s.time(second)
	}
	if max(firstTime, secondTime) > limit {
		*a, *b = oldA, oldB
		return
	}
	s.times[first], s.times[second] = firstTime, secondTime
}

func (s *search) pick(group int) *Microbatch {
	replica := s.deal[group*s.Lockstep+s.random.IntN(s.Lockstep)]
	return &replica[s.random.IntN(len(replica))]
}

func (s *search) time(group int) float64 {
	s.pace = s.Pace(s.pace[:0], s.deal, group)
	return s.pipeline.Time(s.pace)
}

// trade exchanges one or two documents of a for up to three of b, and reports whether both then fit and have any.
func (s *search) trade(a, b *Microbatch) bool {
	var buffer [2][3]int
	fromA, outA := s.choose(buffer[0][:0], a, 1+s.random.IntN(2))
	fromB, outB := s.choose(buffer[1][:0], b, s.random.IntN(4))
	filledA, filledB := a.filled-outA+outB, b.filled-outB+outA
	if min(filledA, filledB) == 0 || max(filledA, filledB) > s.capacity() {
		return false
	}
	*a, *b = s.exchanged(a, fromA, b, fromB), s.exchanged(b, fromB, a, fromA)
	return true
}

// choose appends the places of up to n of m's documents, and returns their tokens too.
func (s *search) choose(places []int, m *Microbatch, n int) (_ []int, tokens int) {
	for range n {
		if at := s.random.IntN(len(m.Lengths)); !slices.Contains(places, at) {
			places, tokens = append(places, at), tokens+m.Lengths[at]
		}
	}
	return places, tokens
}

// exchanged is m without its documents at the places out, and with other's at the places in.
func (s *search) exchanged(m *Microbatch, out []int, other *Microbatch, in []int) Microbatch {
	next := Microbatch{make([]int, 0, len(m.Lengths)+len(in)), m.Load, m.filled}
	for at, length := range m.Lengths {
		if slices.Contains(out, at) {
			next.Load, next.filled = next.minus(s.Load(length)), next.filled-length
		} else {
			next.Lengths = append(next.Lengths, length)
		}
	}
	for _, at := range in {
		s.add(&next, other.Lengths[at])
	}
	return next
}
