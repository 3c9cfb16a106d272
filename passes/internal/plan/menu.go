package plan

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/pipec-dev/pipec/internal/model/module"
	"github.com/pipec-dev/pipec/ir/spec"
)

// menu is the options worth choosing among for a class: each keeps less than the one before, and costs more.
type menu struct {
	prices []*price
	hull   []int // those on the lower convex hull of cost against memory
}

type menuKey struct {
	priceKey
	recomputes, swaps bool // whether each is the planner's to choose
}

// menuSize bounds how many options are measured in full for a class.
const menuSize = 12

// spoiled reports whether o recomputes what leaves one of its swaps nothing to move to the host.
func (c *class) spoiled(o Option) bool {
	return slices.ContainsFunc(module.Each(o.Swap), func(m spec.Modules) bool {
		return o.Recompute&c.modules&spec.Modules(module.Of(m).Spoilers) != 0
	})
}

// distinct reports whether no smaller option does the same as o.
func distinct(o Option) bool {
	covers := func(m spec.Modules) bool { return o.Recompute&spec.Modules(module.Of(m).Covers) != 0 }
	return !slices.ContainsFunc(module.Each(o.Recompute), covers) && (o.Swap&spec.Attention == 0 || o.Recompute&(spec.MLAKV|spec.Attention) == 0)
}

// menu measures each module alone, adds those up to guess at every combination, and
// measures the combinations that the guess puts on the front of time against memory.
func (p *Planner) menu(c *class, mode Mode, swaps bool) *menu {
	key := menuKey{priceKey{c.key, c.fixed, mode}, !p.job.Passes.Recompute.Set, swaps && !p.job.Passes.Swap.Set}
	return p.tables.menus.get(key, func() *menu {
		var singles []Option
		for _, m := range module.Each(c.modules & spec.Modules(module.Recomputable)) {
			if key.recomputes {
				singles = append(singles, Option{c.fixed.Recompute | m, c.fixed.Swap})
			}
		}
		for _, m := range module.Each(c.modules & spec.Modules(module.Swappable)) {
			if key.swaps {
				singles = append(singles, Option{c.fixed.Recompute, c.fixed.Swap | m})
			}
		}
		singles = slices.DeleteFunc(singles, func(o Option) bool { return !c.offers(o) })
		base, measured := p.price(c, c.fixed, mode), p.priceAll(c, singles, mode)
		guesses := front(combine(c, base, measured))
		for len(guesses) > menuSize {
			guesses = dropLeastUseful(guesses)
		}
		var options []Option
		for _, g := range guesses {
			options = append(options, g.Option)
		}
		// The option that does nothing stays first, even if the weave's luck makes another look faster.
		all := append(p.priceAll(c, options, mode), measured...)
		all = slices.DeleteFunc(all, func(x *price) bool { return x.kept >= base.kept })
		m := &menu{prices: append([]*price{base}, front(all)...)}
		m.hull = hull(m.prices)
		return m
	})
}

// offers reports whether o is worth trying. What the job itself asks for need not be distinct.
func (c *class) offers(o Option) bool {
	return !c.spoiled(o) && (o.Recompute == c.fixed.Recompute || distinct(o))
}

func (p *Planner) priceAll(c *class, options []Option, mode Mode) []*price {
	prices := make([]*price, len(options))
	var wg sync.WaitGroup
	for i, o := range options {
		wg.Go(func() { prices[i] = p.price(c, o, mode) })
	}
	wg.Wait()
	return prices
}

func combine(c *class, base *price, singles []*price) []*price {
	guesses := []*price{{Option: base.Option, cost: base.cost, kept: base.kept}}
	for _, s := range singles {
		for _, g := range guesses {
			if o := (Option{g.Recompute | s.Recompute, g.Swap | s.Swap}); s.kept < base.kept && c.offers(o) {
				guesses = append(guesses, &price{Option: o, cost: g.cost + max(1, s.cost-base.cost), kept: g.kept + s.kept - base.kept})
			}
		}
	}
	return guesses
}

// front returns the prices that no other beats in both time and memory, cheapest first.
func front(prices []*price) []*price {
	slices.SortStableFunc(prices, func(a, b *price) int { return cmp.Or(cmp.Compare(a.cost, b.cost), cmp.Compare(a.kept, b.kept)) })
	var best []*price
	for _, x := range prices {
		if len(best) == 0 || x.kept < best[len(best)-1].kept {
			best = append(best, x)
		}
	}
	return best
}

// dropLeastUseful removes the inner point of a front without which the least time would be lost.
func dropLeastUseful(front []*price) []*price {
	loss := func(i int) float64 {
		return float64(front[i+1].cost-front[i].cost) * float64(front[i-1].kept-front[i].kept)
	}
	least := 1
	for i := 2; i < len(front)-1; i++ {
		if loss(i) < loss(least) {
			least = i
		}
	}
	return slices.Delete(front, least, least+1)
}

// rate is the time that going from a to b costs for each byte that it frees.
func rate(a, b *price) float64 {
	return float64(max(b.cost-a.cost, time.Nanosecond)) / float64(a.kept-b.kept)
}

func hull(prices []*price) []int {
	var h []int
	for i, x := range prices {
		for n := len(h); n >= 2 && rate(prices[h[n-2]], prices[h[n-1]]) >= rate(prices[h[n-1]], x); n = len(h) {
			h = h[:n-1]
		}
		h = append(h, i)
	}
	return h
}
