package lift

import (
	"context"
	"time"

	"github.com/pipec-dev/pipec/traces"
)

// Prediction is what a what-if comes to.
type Prediction struct {
	Step time.Duration // the median
	// InFlight is the most activations that a rank holds, counted in micro-batches of the whole model.
	InFlight float64
}

// Predict is Replay for a caller that tries many changes, and needs no more of each than this.
func (p *Pipeline) Predict(ctx context.Context, w WhatIf) (Prediction, error) {
	q, err := p.clone(p.steady()...).change(&w)
	if err != nil {
		return Prediction{}, err
	}
	lengths, err := q.replayAll(ctx)
	return Prediction{median(lengths), q.inFlight(q.steps[0])}, err
}

func (p *Pipeline) inFlight(s *step) float64 {
	most := 0
	for _, w := range s.workers[:p.ranks] {
		held, seen := 0, map[traces.Work]bool{}
		for i := range w.pieces {
			for work := range w.pieces[i].works {
				switch {
				case seen[work]:
				case work.Phase == traces.Forward:
					held++
				case work.Phase != traces.Dx:
					held--
				}
				most, seen[work] = max(most, held), true
			}
		}
	}
	return float64(most) / float64(p.stages)
}

// HeaviestKind returns the kind of kernel that takes longest in the actions, or "" if they are timed whole.
func (p *Pipeline) HeaviestKind() (kind string) {
	sums := map[string]time.Duration{}
	for _, w := range p.steps[0].workers[:p.ranks] {
		for _, lane := range p.trace.Ranks[w.rank].Lanes {
			for _, s := range lane.Spans {
				if op := &p.trace.Ops[s.Op]; lane.Kind == traces.Compute && op.Stage >= 0 && op.Kind != "action" && op.Kind != "other" {
					sums[op.Kind] += s.End - s.Start
					if sums[op.Kind] > sums[kind] {
						kind = op.Kind
					}
				}
			}
		}
	}
	return kind
}
