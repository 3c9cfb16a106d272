package pack

import (
	"cmp"
	"slices"
)

// Balanced deals the documents so that the slowest replica finishes soon. It takes the best of the data
// loader's deal and a greedy one, tries a few orders of micro-batches, and improves that by local search.
func (p *Problem) Balanced(pipeline *Pipeline) Deal {
	deal := p.InOrder()
	times := p.Times(deal, pipeline)
	if greedy := p.greedy(pipeline); greedy != nil {
		p.arrange(greedy, pipeline)
		if t := p.Times(greedy, pipeline); slices.Max(t) < slices.Max(times) {
			deal, times = greedy, t
		}
	}
	return p.improve(deal, times, pipeline)
}

// greedy takes the documents longest first, and gives each to the lightest micro-batch with room
// on the lightest replica. It returns nil if one is left without room.
//
// Replicas in lockstep wait for each other in every micro-batch, so theirs are filled as if all were
// one replica's, and those of like weight then run side by side.
func (p *Problem) greedy(pipeline *Pipeline) Deal {
	lengths := slices.Concat(p.Sequences...)
	slices.Sort(lengths)
	slices.Reverse(lengths)
	if p.Lockstep == 1 {
		return p.fill(lengths, p.Replicas, p.bubble(pipeline))
	}
	filled := p.fill(lengths, 1, 0)
	if filled == nil {
		return nil
	}
	all := filled[0]
	p.sortByWeight(all)
	deal, groups := p.newDeal(), p.groups()
	for k := range all {
		set, member := k/p.Lockstep, k%p.Lockstep
		place, group := set/groups, set%groups
		if place%2 == 1 { // back and forth, so that no group always gets the heavier
			group = groups - 1 - group
		}
		deal[group*p.Lockstep+member][place] = all[k]
	}
	return deal
}

func (p *Problem) sortByWeight(microbatches []Microbatch) {
	slices.SortStableFunc(microbatches, func(a, b Microbatch) int { return cmp.Compare(p.Rate.Time(b.Load), p.Rate.Time(a.Load)) })
}

// bubble is how many micro-batches' time it takes to fill and drain the pipeline.
func (p *Problem) bubble(pipeline *Pipeline) float64 {
	equal := slices.Repeat([]Microbatch{{Load: p.Load(p.Seq)}}, p.microbatches())
	each := p.Rate.Time(equal[0].Load) / float64(len(pipeline.clock))
	return max(0, pipeline.Time(equal)/each-float64(len(equal)))
}

// fill deals falling lengths into all the micro-batches, as so many replicas. A replica
// weighs what its micro-batches do, and its heaviest once more for each one of the bubble.
func (p *Problem) fill(lengths []int, replicas int, bubble float64) Deal {
	count := len(p.Sequences) / p.MicroBatch / replicas
	deal, bins := make(Deal, replicas), make([]*bins, replicas)
	sums, heaviest, empty := make([]float64, replicas), make([]float64, replicas), slices.Repeat([]int{count}, replicas)
	for r := range deal {
		deal[r], bins[r] = make([]Microbatch, count), newBins(count, p.capacity())
	}
	all, stillEmpty := newBins(replicas, p.capacity()), count*replicas
	for i, length := range lengths {
		r := all.take(length)
		if r < 0 {
			return nil
		}
		for len(lengths)-i == stillEmpty && empty[r] == 0 { // the rest must each open a micro-batch
			r = all.take(length)
		}
		k := bins[r].take(length)
		to := &deal[r][k]
		if to.filled == 0 {
			empty[r], stillEmpty = empty[r]-1, stillEmpty-1
		}
		p.add(to, length)
		weight := p.Rate.Time(to.Load)
		bins[r].put(k, weight, p.capacity()-to.filled)
		sums[r], heaviest[r] = sums[r]+p.Rate.Time(p.Load(length)), max(heaviest[r], weight)
		all.put(r, sums[r]+bubble*heaviest[r], bins[r].room(length))
	}
	return deal
}

// arrange puts every replica's micro-batches in the order that suits the slowest group best.
func (p *Problem) arrange(deal Deal, pipeline *Pipeline) {
	for _, replica := range deal {
		p.sortByWeight(replica)
	}
	pace := p.Pace(nil, deal, Slowest(p.Times(deal, pipeline))[0])
	best, least := 0.0, pipeline.Time(pace)
	for _, peak := range [...]float64{0.25, 0.5, 0.75, 1} {
		if time := pipeline.Time(hill(pace, peak)); time < least {
			best, least = peak, time
		}
	}
	for r := range deal {
		deal[r] = hill(deal[r], best)
	}
}

// hill orders micro-batches, given heaviest first, so that they rise until a share peak of the way and then fall.
// Light ones at the ends fill and drain the pipeline quickly, and neighbours of like weight keep its stages in step.
func hill(falling []Microbatch, peak float64) []Microbatch {
	var before, after []Microbatch
	for i, m := range falling {
		if float64(len(before)) < peak*float64(i) || peak == 1 {
			before = append(before, m)
		} else {
			after = append(after, m)
		}
	}
	slices.Reverse(before)
	return append(before, after...)
}
