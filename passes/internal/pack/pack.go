// Package pack deals a step's documents to micro-batches and replicas, finds the replicas that
// decide the step's time and memory, and groups their micro-batches into classes of like shape.
//
// It works on an estimate, in which an action's time is linear in two sums over its documents.
// The replay has the last word.
package pack

import (
	"cmp"
	"slices"
)

// Load is what documents ask of a stage: their tokens, and the work of attention within them.
type Load struct{ Tokens, Attention float64 }

func (l Load) plus(x Load) Load  { return Load{l.Tokens + x.Tokens, l.Attention + x.Attention} }
func (l Load) minus(x Load) Load { return Load{l.Tokens - x.Tokens, l.Attention - x.Attention} }

// Rate is the time that some work takes for each unit of a Load.
type Rate Load

// Time is how long the work takes under a load.
func (r Rate) Time(l Load) float64 { return r.Tokens*l.Tokens + r.Attention*l.Attention }

// Add makes r the rate of more work.
func (r *Rate) Add(x Rate) { *r = Rate(Load(*r).plus(Load(x))) }

// Microbatch is the documents that go through the pipeline together.
type Microbatch struct {
	Lengths []int
	Load
	filled int // tokens, before any padding
}

// Problem is a step's documents and the replicas that share them.
type Problem struct {
	Sequences       [][]int // as first-fit packs them
	Seq, MicroBatch int
	Replicas        int
	// Lockstep is how many neighbouring replicas meet in every layer, as those that share experts or weights do.
	Lockstep int
	Load     func(length int) Load
	Rate     Rate // of a micro-batch's whole forward and backward
}

// Deal is the micro-batches of each replica, in the order in which they enter its pipeline.
type Deal [][]Microbatch

func (p *Problem) microbatches() int { return len(p.Sequences) / (p.MicroBatch * p.Replicas) }
func (p *Problem) groups() int       { return p.Replicas / p.Lockstep }
func (p *Problem) capacity() int     { return p.Seq * p.MicroBatch }

func (p *Problem) newDeal() Deal {
	deal := make(Deal, p.Replicas)
	for r := range deal {
		deal[r] = make([]Microbatch, p.microbatches())
	}
	return deal
}

func (p *Problem) add(to *Microbatch, length int) {
	to.Lengths, to.Load, to.filled = append(to.Lengths, length), to.plus(p.Load(length)), to.filled+length
}

// InOrder deals the sequences as a data loader does: each replica in turn takes the next micro-batch of them.
func (p *Problem) InOrder() Deal {
	deal := p.newDeal()
	for i, sequence := range p.Sequences {
		k := i / p.MicroBatch
		to := &deal[k%p.Replicas][k/p.Replicas]
		to.Lengths = slices.Grow(to.Lengths, len(sequence))
		for _, length := range sequence {
			p.add(to, length)
		}
	}
	return deal
}

// Pace appends the micro-batches that set a lockstep group's pace: at each place in the order, its replicas' heaviest.
func (p *Problem) Pace(pace []Microbatch, deal Deal, group int) []Microbatch {
	replicas := deal[group*p.Lockstep:][:p.Lockstep]
	for i := range replicas[0] {
		heaviest := &replicas[0][i]
		for _, replica := range replicas[1:] {
			if p.Rate.Time(replica[i].Load) > p.Rate.Time(heaviest.Load) {
				heaviest = &replica[i]
			}
		}
		pace = append(pace, *heaviest)
	}
	return pace
}

// Times estimates how long each lockstep group's pipeline takes.
func (p *Problem) Times(deal Deal, pipeline *Pipeline) []float64 {
	times := make([]float64, p.groups())
	var pace []Microbatch
	for g := range times {
		pace = p.Pace(pace[:0], deal, g)
		times[g] = pipeline.Time(pace)
	}
	return times
}

// Slowest lists the groups that may be the last to finish, given their estimated times, the likeliest first.
func Slowest(times []float64) []int {
	const doubt = 0.03 // how far the estimate may misjudge one group against another
	longest := slices.Max(times)
	var groups []int
	for g, time := range times {
		if time >= (1-doubt)*longest {
			groups = append(groups, g)
		}
	}
	slices.SortStableFunc(groups, func(a, b int) int { return cmp.Compare(times[b], times[a]) })
	return groups
}

// Same reports whether two lists of micro-batches have the same loads in the same order.
func Same(a, b []Microbatch) bool {
	return slices.EqualFunc(a, b, func(x, y Microbatch) bool { return x.Load == y.Load })
}

// Mean is the mean load of some micro-batches.
func Mean(microbatches []Microbatch) (mean Load) {
	for i := range microbatches {
		mean = mean.plus(microbatches[i].Load)
	}
	n := float64(len(microbatches))
	return Load{mean.Tokens / n, mean.Attention / n}
}
