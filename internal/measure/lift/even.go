package lift

import (
	"time"

	"github.com/pipec-dev/pipec/traces"
)

// evenStages moves work between the stages until all take as long, as moving layers would if they were thin enough.
func (p *Pipeline) evenStages() {
	means, totals := p.stageMeans(), make([]time.Duration, p.stages)
	var held []time.Duration
	for stage := range totals {
		totals[stage] = means[traces.Forward][stage] + means[traces.Backward][stage]
		if totals[stage] > 0 {
			held = append(held, totals[stage])
		}
	}
	even := float64(mean(held))
	p.rescale(func(w traces.Work, _ time.Duration) float64 { return even / float64(max(totals[w.Stage], 1)) })
	p.assume("the stages share the model's time evenly; whole layers will come only near that")
}

// evenMicrobatches gives each work its stage's mean time, as packing the sequences by cost would at best.
func (p *Pipeline) evenMicrobatches() {
	type tally struct{ sum, n time.Duration }
	tallies := map[traces.Work]tally{}
	like := func(w traces.Work) traces.Work { return traces.Work{Phase: w.Phase, Stage: w.Stage} }
	for _, s := range p.steady() {
		for i := range s.workers {
			for w, d := range s.workers[i].workTimes() {
				tallies[like(w)] = tally{tallies[like(w)].sum + d, tallies[like(w)].n + 1}
			}
		}
	}
	p.rescale(func(w traces.Work, took time.Duration) float64 {
		return float64(tallies[like(w)].sum) / float64(max(tallies[like(w)].n*took, 1))
	})
	p.assume("each forward and backward takes the mean of its stage, over all micro-batches, pipelines and steps")
}

// rescale multiplies the time of each work by a factor, which is told what the work took.
func (p *Pipeline) rescale(factor func(w traces.Work, took time.Duration) float64) {
	for _, s := range p.steps {
		for _, w := range s.workers {
			took := w.workTimes()
			for i := range w.pieces {
				var d time.Duration
				for work := range w.pieces[i].works {
					d += times(w.pieces[i].timeOf(work), factor(work, took[work]))
				}
				w.pieces[i].time = d
			}
		}
	}
}
