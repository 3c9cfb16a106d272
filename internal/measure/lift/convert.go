package lift

import (
	"slices"
	"strings"
	"time"

	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/traces"
)

// converter turns the times of the recorded stages into those of another schedule's.
type converter struct {
	stages int
	// ends is the share of the first and of the last stage that is not layers, by phase.
	ends [traces.Backward + 1][2]float64
	// dx and dw are shares of a whole backward. They are 0 if the recorded ones still hold.
	dx, dw float64
	// dwShares is dw's share of each stage's split backwards, if the recorded ones hold.
	dwShares []float64
	// lazyFirst says that the first stage's dw does its whole backward, as in PyTorch.
	lazyFirst bool
}

func (p *Pipeline) newConverter(w *WhatIf, stages int, splits bool) *converter {
	means := p.stageMeans()
	c := &converter{stages: stages, lazyFirst: strings.Contains(p.trace.Format, "Kineto")}
	if stages != p.stages {
		var extra [2]time.Duration
		for _, phase := range []traces.Phase{traces.Forward, traces.Backward} {
			m := means[phase]
			layers := slices.Min(m)
			if len(m) > 2 {
				layers = median(m[1 : len(m)-1])
			}
			for end, d := range []time.Duration{m[0], m[len(m)-1]} {
				if d > layers {
					c.ends[phase][end], extra[end] = float64(d-layers)/float64(d), extra[end]+d-layers
				}
			}
		}
		p.assume("%d stages become %d: the layers' time is cut evenly, at no cost for a smaller stage. What the first and the last took beyond the "+
			"others, %s and %s a micro-batch, stays with them as the embedding and the head", p.stages, stages, units.Duration(extra[0]), units.Duration(extra[1]))
	}
	inner := min(1, p.stages-1) // the first stage's dx may be empty
	dx, dw := mean(means[traces.Dx][inner:]), mean(means[traces.Dw][inner:])
	switch {
	case !splits && dw > 0:
		p.assume("a whole backward takes as long as its dx and dw together")
	case !splits:
	case w.Dx+w.Dw == 0 && dw > 0 && stages == p.stages:
		c.dwShares = slices.Repeat([]float64{float64(dw) / float64(dx+dw)}, stages)
		for stage, dw := range means[traces.Dw] {
			if dw > 0 {
				c.dwShares[stage] = float64(dw) / float64(means[traces.Dx][stage]+dw)
			}
		}
	case w.Dx+w.Dw == 0 && dw > 0:
		c.dx, c.dw = float64(dx)/float64(dx+dw), float64(dw)/float64(dx+dw)
		p.assume("dx takes %s of a backward and dw the rest, as they did in the trace", units.Percent(c.dx))
	default:
		c.dx, c.dw = w.Dx, w.Dw
		if c.dx+c.dw == 0 {
			c.dx, c.dw = 0.5, 0.5
		}
		p.assume("dx takes %s of a whole backward's time and dw %s; --split gives other shares", units.Percent(c.dx), units.Percent(c.dw))
	}
	if c.dx+c.dw > 0 && c.lazyFirst {
		p.assume("the first stage's dx is empty and its dw is its whole backward, as in PyTorch")
	}
	return c
}

func (c *converter) convert(t *table) {
	for mb := range t[traces.Forward] {
		for _, phase := range []traces.Phase{traces.Forward, traces.Backward} {
			t[phase][mb] = recut(t[phase][mb], c.stages, c.ends[phase])
		}
		for stage, share := range c.dwShares { // an order may split only some of its backwards
			dx, dw := &t[traces.Dx][mb][stage], &t[traces.Dw][mb][stage]
			*dw += times(t[traces.Backward][mb][stage]-*dx-*dw, share)
			*dx = t[traces.Backward][mb][stage] - *dw
		}
		if c.dx+c.dw == 0 {
			continue
		}
		whole := t[traces.Backward][mb]
		dx, dw := make([]time.Duration, c.stages), make([]time.Duration, c.stages)
		for stage, d := range whole {
			dx[stage], dw[stage] = times(d, c.dx), times(d, c.dw)
		}
		if c.lazyFirst {
			dx[0], dw[0] = 0, whole[0]
		}
		t[traces.Dx][mb], t[traces.Dw][mb] = dx, dw
	}
}

// recut cuts a model into n stages of equally many layers. ends is the share of
// the first and of the last old stage that belongs to no layer.
func recut(old []time.Duration, n int, ends [2]float64) []time.Duration {
	m := len(old)
	if m == n {
		return old
	}
	layers, cut := slices.Clone(old), make([]time.Duration, n)
	embedding, head := times(old[0], ends[0]), times(old[m-1], ends[1])
	layers[0] -= embedding
	layers[m-1] -= head
	// In units of 1/(m×n) of the model, an old stage is n long and a new one m.
	for at := 0; at < m*n; {
		next := min((at/n+1)*n, (at/m+1)*m)
		cut[at/m] += times(layers[at/n], float64(next-at)/float64(n))
		at = next
	}
	cut[0] += embedding
	cut[n-1] += head
	return cut
}
