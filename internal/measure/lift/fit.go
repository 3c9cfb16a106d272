package lift

import (
	"slices"
	"time"

	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/traces"
)

// overheads stand in for the transfers and the host's work that a trace does not record.
// An action starts a gap after the one before it or a latency after its input, whichever is later.
// Each has a figure for either regime.
type overheads struct {
	gap, latency [2]time.Duration
	fitted       map[*step]bool
}

// The regimes. Megatron overlaps its transfers with compute only where forwards and backwards
// alternate; while the pipeline fills or drains, each rank stops for them.
const (
	oneWay = iota
	alternating
)

func (w *worker) regime(piece int) int {
	if piece > 0 && (w.pieces[piece].Phase == traces.Forward) != (w.pieces[piece-1].Phase == traces.Forward) {
		return alternating
	}
	return oneWay
}

// start is how long after each of the two things that it may wait for an action began.
type start struct {
	afterPrevious, afterInput time.Duration
	regime                    int
}

const never = time.Duration(1 << 60)

// fit finds the overheads on the odd steps, which leaves the even ones to test them.
// A trace that times its transfers needs none.
func (p *Pipeline) fit() {
	if p.recorded {
		return
	}
	steps := slices.DeleteFunc(slices.Clone(p.steady()), func(s *step) bool { return s.number%2 == 0 })
	if len(steps) == 0 {
		steps = p.steady()[:1]
	}
	o := &p.overheads
	o.fitted = map[*step]bool{}
	var starts []start
	for _, s := range steps {
		o.fitted[s], starts = true, append(starts, p.starts(s)...)
	}
	// Each figure is the median of the delays that it explains, and which those are depends on the figures.
	// A mean would count the long waits of a blocked send, which hold nothing up.
	for range 10 {
		var gaps, latencies [2][]time.Duration
		for _, s := range starts {
			if r := s.regime; s.afterPrevious-o.gap[r] <= s.afterInput-o.latency[r] {
				gaps[r] = append(gaps[r], s.afterPrevious)
			} else {
				latencies[r] = append(latencies[r], s.afterInput)
			}
		}
		o.gap, o.latency = typicalDelays(gaps), typicalDelays(latencies)
	}
	p.stretch(steps)
	p.assume("the trace does not time its transfers, so four figures are fitted on %d of %d steps. Where forwards and backwards alternate, an input "+
		"takes %s to arrive and a rank pauses %s between actions; elsewhere, %s and %s", len(steps), len(p.steps),
		units.Duration(o.latency[alternating]), units.Duration(o.gap[alternating]), units.Duration(o.latency[oneWay]), units.Duration(o.gap[oneWay]))
}

// typicalDelays gives a regime that never showed its delay the other's.
func typicalDelays(delays [2][]time.Duration) (typical [2]time.Duration) {
	for r := range delays {
		typical[r] = max(median(delays[r]), 0)
		if len(delays[r]) == 0 {
			typical[r] = max(median(delays[1-r]), 0)
		}
	}
	return typical
}

// stretch multiplies all the overheads by the one factor at which steps replay to their
// measured length. Delays are skewed, so the critical path meets more than their medians.
func (p *Pipeline) stretch(steps []*step) {
	const mostSteps, largest = 9, 4.0
	sample := steps
	if len(steps) > mostSteps {
		sample = nil
		for i := range mostSteps {
			sample = append(sample, steps[i*len(steps)/mostSteps])
		}
	}
	medians := p.overheads
	// try returns how much too long the median step replays at a factor.
	try := func(factor float64) time.Duration {
		for r := range medians.gap {
			p.overheads.gap[r], p.overheads.latency[r] = times(medians.gap[r], factor), times(medians.latency[r], factor)
		}
		var excess []time.Duration
		for _, s := range sample {
			if t, err := p.replay(s); err == nil { // Replay reports a step that cannot run
				excess = append(excess, t.Step-s.measured)
			}
		}
		return median(excess)
	}
	if try(1) == 0 {
		return
	}
	low, high := 0.0, largest
	for range 10 {
		if middle := (low + high) / 2; try(middle) < 0 {
			low = middle
		} else {
			high = middle
		}
	}
}

func (p *Pipeline) starts(s *step) []start {
	inputs := map[place]link{}
	for _, l := range p.links(s) {
		if other, ok := inputs[l.to]; !ok || s.at(other.from).End < s.at(l.from).End {
			inputs[l.to] = l
		}
	}
	var starts []start
	for w, worker := range s.workers {
		for i, piece := range worker.pieces {
			st := start{afterPrevious: never, afterInput: never, regime: worker.regime(i)}
			if i > 0 {
				st.afterPrevious = piece.Start - worker.pieces[i-1].End
			}
			if l, ok := inputs[place{w, i}]; ok {
				st.afterInput = piece.Start - s.at(l.from).End
			}
			if min(st.afterPrevious, st.afterInput) < never {
				starts = append(starts, st)
			}
		}
	}
	return starts
}
