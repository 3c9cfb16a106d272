package lift

import (
	"time"

	"github.com/pipec-dev/pipec/traces"
)

// overlaps reports whether a piece is a pair whose halves can hide each other: neither needs the other.
func (p *piece) overlaps() bool {
	return p.With.Phase != traces.Other && (p.Stage != p.With.Stage || p.Microbatch != p.With.Microbatch)
}

// timesAlone returns the mean time of each stage's works outside pairs, by a work of micro-batch 0.
// A backward is also a dx and a dw together.
func (p *Pipeline) timesAlone() map[traces.Work]time.Duration {
	samples := map[traces.Work][]time.Duration{}
	for _, s := range p.steady() {
		for _, w := range s.workers {
			for _, piece := range w.pieces {
				if like := (traces.Work{Phase: piece.Phase, Stage: piece.Stage}); piece.With.Phase == traces.Other {
					samples[like] = append(samples[like], piece.time)
				}
			}
		}
	}
	means := map[traces.Work]time.Duration{}
	for like, list := range samples {
		means[like] = mean(list)
		if whole := (traces.Work{Phase: traces.Backward, Stage: like.Stage}); samples[whole] == nil && like.Phase != traces.Forward {
			means[whole] += mean(list)
		}
	}
	return means
}

// unpair replaces each pair that was timed as one by its halves, as long as they would be alone. It returns
// a pair's time over that of its halves, or 0 if the trace has no such pair whose stages also run alone.
func (p *Pipeline) unpair() (share float64) {
	alone := p.timesAlone()
	halves := func(pair *piece) (forward, backward time.Duration) {
		return alone[traces.Work{Phase: pair.Phase, Stage: pair.Stage}], alone[traces.Work{Phase: pair.With.Phase, Stage: pair.With.Stage}]
	}
	var together, apart time.Duration
	for _, s := range p.steady() {
		for _, w := range s.workers {
			for _, pair := range w.pieces {
				if forward, backward := halves(&pair); pair.overlaps() && forward > 0 && backward > 0 {
					together, apart = together+pair.time, apart+forward+backward
				}
			}
		}
	}
	if together == 0 {
		return 0
	}
	share = float64(together) / float64(apart)
	for _, s := range p.steps {
		for i := range s.workers {
			var pieces []piece
			for _, first := range s.workers[i].pieces {
				if first.With.Phase == traces.Other {
					pieces = append(pieces, first)
					continue
				}
				if first.overlaps() {
					first.time = times(first.time, 1/share)
				}
				second := piece{Action: traces.Action{Work: first.With}, time: first.timeOf(first.With)}
				if forward, backward := halves(&first); forward > 0 && backward > 0 {
					second.time = times(first.time, float64(backward)/float64(forward+backward))
				}
				first.With, first.time = traces.Work{}, first.time-second.time
				pieces = append(pieces, first, second)
			}
			s.workers[i].pieces = pieces
		}
	}
	return share
}
