package profile

import (
	"sync"
	"time"

	"github.com/pipec-dev/pipec/ir/spec"
)

// Step is an option on the lower convex hull of a menu's cost against its memory.
type Step struct {
	Rate  float64       // the time for each byte that it frees beyond the step before
	Price func() *Price // measured on first use
}

// Ladder lists the steps above the option that the job fixes, cheapest first. A sketched ladder is found on one unit
// with nothing overlapped. That is quicker, all modes share it, and only the steps that are taken are measured in full.
func (p *Profile) Ladder(c *Class, mode Mode, swaps, sketched bool) []Step {
	key := p.menuKey(c, mode, swaps)
	key.sketched = sketched
	return p.tables.ladders.Get(key, func() (steps []Step) {
		guide := key
		if sketched {
			guide.Mode = Mode{Dispatch: key.Dispatch, Overlap: spec.Overlap{DP: key.Overlap.DP}}
		}
		points := hull(p.menu(c, guide))
		for i, to := range points[1:] {
			steps = append(steps, Step{rate(points[i], to), sync.OnceValue(func() *Price { return p.Price(c, to.Option, mode) })})
		}
		return steps
	})
}

// rate is the time that going from a to b costs for each byte that it frees.
func rate(a, b *Price) float64 {
	return float64(max(b.Cost-a.Cost, time.Nanosecond)) / float64(a.Kept-b.Kept)
}

func hull(prices []*Price) (h []*Price) {
	for _, x := range prices {
		for n := len(h); n >= 2 && rate(h[n-2], h[n-1]) >= rate(h[n-1], x); n = len(h) {
			h = h[:n-1]
		}
		h = append(h, x)
	}
	return h
}
