package pack

import (
	"slices"

	"github.com/pipec-dev/pipec/schedule"
)

// Pipeline times a schedule whose micro-batches differ. It is not safe for concurrent use.
type Pipeline struct {
	steps        []step // each after all that it waits for
	clock, ready []float64
}

// step is an action, or half of a pair.
type step struct {
	rank, microbatch int32
	phase            schedule.Phase
	rate             Rate
}

// NewPipeline prepares to time a sound schedule, given the rate of each phase of each stage.
func NewPipeline(s *schedule.Schedule, rate func(stage int, phase schedule.Phase) Rate) *Pipeline {
	p := &Pipeline{clock: make([]float64, len(s.Ranks)), ready: make([]float64, s.Microbatches)}
	left, count := make([][]schedule.Work, len(s.Ranks)), 0
	for rank, actions := range s.Ranks {
		for _, a := range actions {
			left[rank] = append(left[rank], a.Work)
			if a.Paired {
				left[rank] = append(left[rank], a.With)
			}
		}
		count += len(left[rank])
	}
	// A micro-batch is a chain: forward through every stage, and back. done counts its links so far.
	done := make([]int32, s.Microbatches)
	due := func(w schedule.Work) bool {
		if w.Phase == schedule.Forward {
			return done[w.Microbatch] == w.Stage
		}
		return w.Phase == schedule.Dw || done[w.Microbatch] == int32(2*s.Stages)-1-w.Stage
	}
	p.steps = make([]step, 0, count)
	for before := -1; len(p.steps) > before; {
		before = len(p.steps)
		for rank := range left {
			for ; len(left[rank]) > 0 && due(left[rank][0]); left[rank] = left[rank][1:] {
				w := left[rank][0]
				p.steps = append(p.steps, step{int32(rank), w.Microbatch, w.Phase, rate(int(w.Stage), w.Phase)})
				if w.Phase != schedule.Dw {
					done[w.Microbatch]++
				}
			}
		}
	}
	return p
}

// Time is when the last rank finishes the micro-batches.
func (p *Pipeline) Time(microbatches []Microbatch) float64 {
	clear(p.clock)
	clear(p.ready)
	for i := range p.steps {
		s := &p.steps[i]
		length := s.rate.Time(microbatches[s.microbatch].Load)
		if s.phase == schedule.Dw {
			p.clock[s.rank] += length
			continue
		}
		end := max(p.clock[s.rank], p.ready[s.microbatch]) + length
		p.clock[s.rank], p.ready[s.microbatch] = end, end
	}
	return slices.Max(p.clock)
}

// Held is the most tokens that each rank holds at once, counted for each stage that has run their forward and not yet their backward.
func (p *Pipeline) Held(microbatches []Microbatch) []float64 {
	clear(p.clock)
	held, most := p.clock, make([]float64, len(p.clock))
	for _, s := range p.steps {
		switch tokens := microbatches[s.microbatch].Tokens; s.phase {
		case schedule.Forward:
			held[s.rank] += tokens
			most[s.rank] = max(most[s.rank], held[s.rank])
		case schedule.Backward, schedule.Dw:
			held[s.rank] -= tokens
		}
	}
	return most
}

// Fullest lists, for the ranks on which another replica holds clearly more tokens at once
// than the given micro-batches do, the replica that holds most. Each is listed once.
func (p *Pipeline) Fullest(deal Deal, than []Microbatch) (replicas []int) {
	const clearly = 1.01
	bar := p.Held(than)
	most, fullest := slices.Clone(bar), make([]int, len(bar))
	for r := range deal {
		for rank, tokens := range p.Held(deal[r]) {
			if tokens > most[rank] {
				most[rank], fullest[rank] = tokens, r
			}
		}
	}
	for rank, r := range fullest {
		if most[rank] > clearly*bar[rank] && !slices.Contains(replicas, r) {
			replicas = append(replicas, r)
		}
	}
	return replicas
}
