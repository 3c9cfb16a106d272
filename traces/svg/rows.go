package svg

import (
	"slices"
	"strconv"
	"time"

	"github.com/pipec-dev/pipec/internal/show/palette"
	"github.com/pipec-dev/pipec/traces"
)

// ink indexes the palette. Each named ink is followed by a second shade of it.
type ink int

const (
	idleInk ink = 2 * iota
	forwardInk
	backwardInk
	dwInk
	updateInk
	otherInk
	exposedInk
	axisInk
	inks
	noInk ink = -1
)

var looks = [inks]struct{ name, paint string }{
	idleInk:         {"bubble", `fill-opacity=".16"`},
	forwardInk:      {"forward", fill(palette.Forward[0])},
	forwardInk + 1:  {"", fill(palette.Forward[1])},
	backwardInk:     {"backward", fill(palette.Backward[0])},
	backwardInk + 1: {"", fill(palette.Backward[1])},
	dwInk:           {"dw", fill(palette.Dw[0])},
	dwInk + 1:       {"", fill(palette.Dw[1])},
	updateInk:       {"update", fill(palette.Update)},
	otherInk:        {"compute", fill(palette.Kernel)},
	exposedInk:      {"exposed communication", fill(palette.Exposed)},
	exposedInk + 1:  {"", fill(palette.Exposed) + ` fill-opacity=".4"`},
	axisInk:         {"", `fill-opacity=".7"`},
}

func fill(c palette.Colour) string { return `fill="` + c.Hex() + `"` }

var phaseInks = [...]ink{
	traces.Other: otherInk, traces.Forward: forwardInk, traces.Backward: backwardInk, traces.Dx: backwardInk,
	traces.Dw: dwInk, traces.Recompute: backwardInk, traces.Update: updateInk,
}

// actions draws a box for each action, and a woven pair as one above the other.
func (p *picture) actions(r *traces.Rank, y float64, columns []column) {
	var stages []int32
	for _, a := range r.Actions {
		if a.Stage >= 0 && !slices.Contains(stages, a.Stage) {
			stages = append(stages, a.Stage)
		}
	}
	slices.Sort(stages)
	inkOf := func(w traces.Work) ink {
		i := phaseInks[w.Phase]
		if i <= dwInk && slices.Index(stages, w.Stage)%2 == 1 {
			i++
		}
		return i
	}
	// A box breaks where the action waits for another rank.
	box := func(w traces.Work, from, to, y, height float64) {
		for x := int(from) + 1; float64(x) < to-1 && x < left+plotWidth; x++ {
			if columns[x-left][idleInk] > 0.9 {
				p.box(inkOf(w), from, float64(x), y, height)
				from = float64(x + 1)
			}
		}
		p.box(inkOf(w), from, to, y, height)
	}
	for _, a := range r.Actions {
		from, to := p.x(a.Start), p.x(a.End)
		to -= min(0.6, (to-from)/5) // sets it apart from the next
		if a.With.Phase != traces.Other {
			box(a.Work, from, to, y, barHeight/2)
			box(a.With, from, to, y+barHeight/2, barHeight/2)
			p.woven = true
			continue
		}
		box(a.Work, from, to, y, barHeight)
		if number := strconv.Itoa(int(a.Microbatch)); a.Microbatch >= 0 && to-from >= float64(6*len(number)+4) {
			p.label((from+to)/2, y+12, "n", number)
		}
	}
}

// column is how the time under one pixel is spent, by ink.
type column [inks]float64

func (p *picture) columns(rank int) []column {
	r := &p.t.Ranks[rank]
	columns := make([]column, plotWidth)
	p.t.Attribute(rank, func(ref traces.Ref, start, length time.Duration) {
		i := idleInk
		if ref != traces.None {
			switch r.Lanes[ref.Lane].Kind {
			case traces.Compute:
				i = phaseInks[p.t.Ops[p.t.Span(ref).Op].Phase]
			case traces.Transfer, traces.Receive, traces.Copy:
				i = exposedInk
			}
		}
		from, to := p.x(start)-left, p.x(start+length)-left
		for x := int(from); x < plotWidth && float64(x) < to; x++ {
			columns[x][i] += min(to, float64(x+1)) - max(from, float64(x))
		}
	})
	return columns
}

// busiest returns the phase that fills most of a column, unless the rank is mostly idle in it.
func (c *column) busiest() ink {
	best, computing := forwardInk, 0.0
	for i := forwardInk; i <= otherInk; i++ {
		computing += c[i]
		if c[i] > c[best] {
			best = i
		}
	}
	if computing <= c[idleInk] {
		return noInk
	}
	return best
}

// exposure shades a column by its share of exposed communication, taken
// over a few pixels so that the picture does not grow with each transfer.
func exposure(columns []column, x int) ink {
	const bin = 5
	share := 0.0
	for _, c := range columns[x/bin*bin:][:bin] {
		share += c[exposedInk] / bin
	}
	switch {
	case share > 0.4:
		return exposedInk
	case share > 0.1:
		return exposedInk + 1
	}
	return noInk
}

// runs draws one box for each run of columns of the same ink.
func (p *picture) runs(y, height float64, inkAt func(x int) ink) {
	for from, to := 0, 0; from < plotWidth; from = to {
		i := inkAt(from)
		for to < plotWidth && inkAt(to) == i {
			to++
		}
		if i != noInk {
			p.box(i, float64(left+from), float64(left+to), y, height)
		}
	}
}
