package profile

import (
	"cmp"
	"slices"
	"sync"

	"github.com/pipec-dev/pipec/internal/model/module"
	"github.com/pipec-dev/pipec/ir/spec"
)

type menuKey struct {
	priceKey
	recomputes, swaps bool // whether each is the planner's to choose
}

// menuSize bounds how many options are measured in full for a class.
const menuSize = 12

// spoiled reports whether o recomputes what leaves one of its swaps nothing to move to the host.
func (c *Class) spoiled(o Option) bool {
	return slices.ContainsFunc(module.Each(o.Swap), func(m spec.Modules) bool {
		return o.Recompute&c.modules&spec.Modules(module.Of(m).Spoilers) != 0
	})
}

// distinct reports whether no smaller option does the same as o.
func distinct(o Option) bool {
	covers := func(m spec.Modules) bool { return o.Recompute&spec.Modules(module.Of(m).Covers) != 0 }
	return !slices.ContainsFunc(module.Each(o.Recompute), covers) && (o.Swap&spec.Attention == 0 || o.Recompute&(spec.MLAKV|spec.Attention) == 0)
}

// Menu lists the options worth choosing among for a class: each keeps less than the one before, and costs more.
func (p *Profile) Menu(c *Class, mode Mode, swaps bool) []*Price {
	return p.menu(c, p.menuKey(c, mode, swaps))
}

func (p *Profile) menuKey(c *Class, mode Mode, swaps bool) menuKey {
	return menuKey{c.priceKey(c.Fixed, mode), !p.Job.Passes.Recompute.Set, swaps && !p.Job.Passes.Swap.Set}
}

// menu measures each module alone, adds those up to guess at every combination, and
// measures the combinations that the guess puts on the front of time against memory.
func (p *Profile) menu(c *Class, key menuKey) []*Price {
	return p.tables.menus.Get(key, func() []*Price {
		singles := p.singles(c.modules, key.swaps)
		for i, o := range singles {
			singles[i] = c.with(o)
		}
		singles = slices.DeleteFunc(singles, func(o Option) bool { return !c.offers(o) })
		base, measured := p.price(c, key.priceKey), p.priceAll(c, singles, key.priceKey)
		guesses := shortlist(combine(base, measured, c.offers))
		var options []Option
		for _, g := range guesses {
			options = append(options, g.Option)
		}
		// The option that does nothing stays first, even if the weave's luck makes another look faster.
		all := append(p.priceAll(c, options, key.priceKey), measured...)
		all = slices.DeleteFunc(all, func(x *Price) bool { return x.Kept >= base.Kept })
		return append([]*Price{base}, front(all)...)
	})
}

// singles lists the options of one module each, among some, that the job leaves to the planner.
func (p *Profile) singles(modules spec.Modules, swaps bool) (list []Option) {
	if p.Job.Software.Framework() != "torch" { // no other software has it
		modules &^= spec.ByOp
	}
	for _, m := range module.Each(modules & spec.Modules(module.Recomputable)) {
		if !p.Job.Passes.Recompute.Set {
			list = append(list, Option{Recompute: m})
		}
	}
	for _, m := range module.Each(modules & spec.Modules(module.Swappable)) {
		if swaps && !p.Job.Passes.Swap.Set {
			list = append(list, Option{Swap: m})
		}
	}
	return list
}

// with adds o to what the job has fixed for c.
func (c *Class) with(o Option) Option {
	return c.Limit(Option{c.Fixed.Recompute | o.Recompute, c.Fixed.Swap | o.Swap})
}

// shortlist returns the guesses that are worth measuring.
func shortlist(guesses []*Price) []*Price {
	for guesses = front(guesses); len(guesses) > menuSize; {
		guesses = dropLeastUseful(guesses)
	}
	return guesses
}

// offers reports whether o is worth trying. What the job itself asks for need not be distinct.
func (c *Class) offers(o Option) bool {
	return !c.spoiled(o) && (o.Recompute == c.Fixed.Recompute || distinct(o))
}

func (p *Profile) priceAll(c *Class, options []Option, like priceKey) []*Price {
	prices := make([]*Price, len(options))
	var wg sync.WaitGroup
	for i, o := range options {
		key := like
		key.Option = o
		wg.Go(func() { prices[i] = p.price(c, key) })
	}
	wg.Wait()
	return prices
}

func combine(base *Price, singles []*Price, offers func(Option) bool) []*Price {
	guesses := []*Price{{Option: base.Option, Cost: base.Cost, Kept: base.Kept}}
	for _, s := range singles {
		for _, g := range guesses {
			if o := (Option{g.Recompute | s.Recompute, g.Swap | s.Swap}); s.Kept < base.Kept && offers(o) {
				guesses = append(guesses, &Price{Option: o, Cost: g.Cost + max(1, s.Cost-base.Cost), Kept: g.Kept + s.Kept - base.Kept})
			}
		}
	}
	return guesses
}

// front returns the prices that no other beats in both time and memory, cheapest first.
func front(prices []*Price) []*Price {
	slices.SortStableFunc(prices, func(a, b *Price) int { return cmp.Or(cmp.Compare(a.Cost, b.Cost), cmp.Compare(a.Kept, b.Kept)) })
	var best []*Price
	for _, x := range prices {
		if len(best) == 0 || x.Kept < best[len(best)-1].Kept {
			best = append(best, x)
		}
	}
	return best
}

// dropLeastUseful removes the inner point of a front without which the least time would be lost.
func dropLeastUseful(front []*Price) []*Price {
	loss := func(i int) float64 {
		return float64(front[i+1].Cost-front[i].Cost) * float64(front[i-1].Kept-front[i].Kept)
	}
	least := 1
	for i := 2; i < len(front)-1; i++ {
		if loss(i) < loss(least) {
			least = i
		}
	}
	return slices.Delete(front, least, least+1)
}
