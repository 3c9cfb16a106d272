package infer

import (
	"maps"
	"math"
	"slices"
	"time"

	"github.com/pipec-dev/pipec/traces"
)

// A seam is the kernels between the last anchor of one pass and the first of the next. It holds the
// tail of the one, any dw actions, and the head of the other. Tails and heads are measured in matmuls,
// which a pass always has the same number of, while its small kernels come and go.

// solution is a guess, worked out for each rank.
type solution struct {
	guess
	ranks        []*division
	tails, heads map[task]int
	split        bool    // dw runs apart from dx
	irregular    float64 // the share of actions whose matmuls are not as many as their like's
}

// task is what the passes of one stage in one direction have in common.
type task struct {
	stage    int32
	backward bool
}

func (p *pass) task() task { return task{p.stage, p.backward} }

// division is one rank's kernels, divided into actions.
type division struct {
	*rank
	signs
	order   []traces.Work // as guessed, or nil
	passes  []pass
	varies  bool       // its tails do, as where experts without tokens launch nothing
	actions [][]action // of each step
}

// seam is the places from low to high. before and after are nil at the ends of a step.
type seam struct {
	low, high     int
	before, after *pass
}

func (d *division) count(s seam) int { return int(d.matmuls[s.high] - d.matmuls[s.low]) }

// seam returns the seam before pass j of step k.
func (d *division) seam(k, j int) seam {
	st := &d.steps[k]
	s := seam{low: st.from, high: st.to}
	if j > 0 {
		s.before = &d.passes[j-1]
		s.low = st.anchors[s.before.last].last + 1
	}
	if j < len(d.passes) {
		s.after = &d.passes[j]
		s.high = st.anchors[s.after.first].first
		return s
	}
	for p := s.low; p < s.high; p++ {
		if d.role(p).update {
			s.high = p
		}
	}
	return s
}

// seams yields every seam of every step.
func (d *division) seams(yield func(seam) bool) {
	for k := range d.steps {
		for j := range len(d.passes) + 1 {
			if !yield(d.seam(k, j)) {
				return
			}
		}
	}
}

// divide finds every action's kernels, and reports whether the guess allows that.
func (s *solution) divide() bool {
	s.tails, s.heads = map[task]int{}, map[task]int{}
	for _, d := range s.ranks {
		d.signs = d.signsOf(len(d.passes))
		s.measureTails(d)
	}
	s.borrowTails()
	for _, d := range s.ranks {
		s.measureHeads(d)
	}
	if !s.decideSplit() {
		return false
	}
	for _, d := range s.ranks {
		if !s.outline(d) {
			return false
		}
	}
	s.refine()
	s.irregular = s.irregularity()
	return true
}

// sends reports whether a pass hands its output to another rank.
func (s *solution) sends(d *division, t task) bool {
	next := t.stage + 1
	if t.backward {
		next = t.stage - 1
	}
	return next >= 0 && int(next) < s.stages && !slices.ContainsFunc(d.passes, func(p pass) bool { return p.stage == next })
}

// measureTails ends a pass where its send starts, and the last forward at the loss. Every run of a pass has a vote.
func (s *solution) measureTails(d *division) {
	votes, voters, sends := map[task]map[int]float32{}, map[task]float32{}, map[task]bool{}
	for seam := range d.seams {
		if seam.before == nil {
			continue
		}
		t := seam.before.task()
		if votes[t] == nil {
			votes[t], sends[t] = map[int]float32{}, s.sends(d, t)
		}
		if int(t.stage) == s.stages-1 && !t.backward {
			votes[t][d.lossAt(seam)]++
			voters[t]++
		} else if sends[t] {
			voters[t] += d.vote(seam, votes[t])
		}
	}
	for t, byCount := range votes {
		if len(byCount) == 0 {
			continue
		}
		// A dw that always follows may end at a transfer too, so the first of the winners is taken.
		most := slices.Max(slices.Collect(maps.Values(byCount)))
		counts := slices.Sorted(maps.Keys(byCount))
		s.tails[t] = counts[slices.IndexFunc(counts, func(n int) bool { return byCount[n] >= 0.9*most })]
		d.varies = d.varies || most < 0.6*voters[t]
	}
}

// vote adds the signs of a send in a seam to the counts of matmuls before them, and returns the strongest.
func (d *division) vote(s seam, votes map[int]float32) (strongest float32) {
	last := d.count(s)
	if s.after != nil {
		last-- // attention has a matmul on either side
	}
	for n := 1; n <= last; n++ {
		low, high := d.stretch(s, n)
		if sign := slices.Max(d.sent[low : high+1]); sign > 0 {
			votes[n], strongest = votes[n]+sign, max(strongest, sign)
		}
	}
	return strongest
}

// stretch returns the first and the last place in a seam that come after n of its matmuls.
func (d *division) stretch(s seam, n int) (low, high int) {
	before := d.matmuls[s.low : s.high+1]
	want := before[0] + int32(min(max(n, 0), d.count(s)))
	low, _ = slices.BinarySearch(before, want)
	high, _ = slices.BinarySearch(before, want+1)
	return s.low + low, s.low + high - 1
}

// lossAt returns how many matmuls of a seam come before the loss. Where no kernel is named for it,
// it is the longest run of other kernels before the backward shows itself.
func (d *division) lossAt(s seam) int {
	loss, longest, at := -1, time.Duration(0), 1
	var run time.Duration
	for p := s.low; p < s.high; p++ {
		n, role := int(d.matmuls[p]-d.matmuls[s.low]), d.role(p)
		if role.backward {
			if launched := d.ops[d.kernels[p].Op]; loss < 0 && (launched.Phase == traces.Backward || launched.Kind == "loss") {
				return n
			}
			break
		}
		run += d.kernels[p].End - d.kernels[p].Start
		if role.matmul {
			run = 0
		}
		if role.loss {
			loss = n
		}
		if n > 0 && run > longest {
			longest, at = run, n
		}
	}
	if loss >= 0 {
		return loss
	}
	return at
}

// borrowTails gives a pass that sends nothing the tail of the nearest stage that does, since layers end alike.
func (s *solution) borrowTails() {
	measured := maps.Clone(s.tails)
	delete(measured, task{stage: int32(s.stages - 1)})
	for _, d := range s.ranks {
		borrowed := map[task]bool{}
		for seam := range d.seams {
			if seam.before == nil {
				continue
			}
			t := seam.before.task()
			if _, known := s.tails[t]; !known {
				s.tails[t], borrowed[t] = nearest(measured, t), true
			}
			if borrowed[t] && seam.after != nil {
				s.tails[t] = min(s.tails[t], max(d.count(seam)-1, 0))
			}
		}
	}
}

func nearest(tails map[task]int, t task) int {
	for distance := int32(1); distance <= maxRanks*maxChunks; distance++ {
		for _, stage := range [...]int32{t.stage + distance, t.stage - distance} {
			if n, ok := tails[task{stage, t.backward}]; ok {
				return n
			}
		}
	}
	return 1
}

// rest returns the matmuls of a seam that follow the tail.
func (s *solution) rest(d *division, seam seam) int {
	if seam.before == nil {
		return d.count(seam)
	}
	return max(d.count(seam)-s.tails[seam.before.task()], 0)
}

// measureHeads takes the least that ever lies between a tail and a pass's first anchor: some run of it has no dw in front.
func (s *solution) measureHeads(d *division) {
	for seam := range d.seams {
		if seam.after == nil {
			continue
		}
		t := seam.after.task()
		if n, ok := s.heads[t]; !ok || s.rest(d, seam) < n {
			s.heads[t] = s.rest(d, seam)
		}
	}
}

// spare returns the matmuls of a seam that are in neither pass.
func (s *solution) spare(d *division, seam seam) int {
	switch {
	case seam.before == nil:
		return 0
	case seam.after == nil:
		return s.rest(d, seam)
	}
	return s.rest(d, seam) - s.heads[seam.after.task()]
}

// weights returns the matmuls in each forward of a rank. A dw has one for each of them.
func (s *solution) weights(d *division) map[int32]int {
	weights, anchors := map[int32]int{}, d.steps[0].anchors
	for _, p := range d.passes {
		if !p.backward {
			inside := int(d.matmuls[anchors[p.last].last] - d.matmuls[anchors[p.first].first])
			weights[p.stage] = max(s.heads[p.task()]+inside+s.tails[p.task()], 1)
		}
	}
	return weights
}

// spareShare returns the spare matmuls of a rank's first step over those that its dw actions would have,
// and whether any of them are put off: they follow a forward, or a backward has none after it.
func (s *solution) spareShare(d *division) (share float64, putOff bool) {
	spare, due := 0, 0
	for _, n := range s.weights(d) {
		due += n * s.microbatches
	}
	for j := range d.passes {
		seam := d.seam(0, j+1)
		n := s.spare(d, seam)
		spare, putOff = spare+n, putOff || seam.before.backward != (n > 0)
	}
	return float64(spare) / float64(due), putOff
}

// decideSplit says whether dw runs apart, and reports whether that agrees with the guess.
// A backward that sends its gradient early also leaves matmuls over, but never puts them off.
func (s *solution) decideSplit() bool {
	if s.splits() {
		s.shortenHeads()
	}
	least, putOff := math.Inf(1), false
	for _, d := range s.ranks[1:] {
		share, off := s.spareShare(d)
		least, putOff = min(least, share), putOff || off
	}
	varies := slices.ContainsFunc(s.ranks, func(d *division) bool { return d.varies })
	s.split = least > 0.6 && (s.splits() || putOff && !varies)
	if s.orders != nil && s.split != s.splits() {
		return false
	}
	if !s.split {
		return true
	}
	weights, all := s.weights(s.ranks[0]), 0
	for _, n := range weights {
		all += n
	}
	share, _ := s.spareShare(s.ranks[0])
	lazy := share < 1-float64(weights[0])/float64(2*all)
	if s.orders == nil {
		s.lazy = lazy
	}
	return s.lazy == lazy
}

// shortenHeads takes the dw out of the head of a pass that the guess never runs without one in front.
func (s *solution) shortenHeads() {
	for _, d := range s.ranks {
		weights, least, front := s.weights(d), map[task]int{}, 0
		for _, w := range d.order {
			if !s.holdsAttention(w) {
				if w.Phase == traces.Dw {
					front += weights[w.Stage]
				}
				continue
			}
			t := task{w.Stage, w.Phase != traces.Forward}
			if n, ok := least[t]; !ok || front < n {
				least[t] = front
			}
			front = 0
		}
		for t, n := range least {
			s.heads[t] = max(s.heads[t]-n, min(s.heads[t], 1))
		}
	}
}
