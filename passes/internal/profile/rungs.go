package profile

import (
	"cmp"
	"slices"
	"time"

	"github.com/pipec-dev/pipec/ir/spec"
)

// Rung is one option for all layers, which is what most frameworks' flags can say.
type Rung struct {
	Option
	Prices []*Price // for each class
	sum    Price    // of their cost and what they keep, over the model
}

// Rung returns nil if o is not worth trying on some class.
func (p *Profile) Rung(o Option, mode Mode) *Rung {
	if !p.offers(o) {
		return nil
	}
	r := &Rung{Option: o, Prices: make([]*Price, len(p.Classes)), sum: Price{Option: o}}
	for i := range p.Classes {
		c := &p.Classes[i]
		r.Prices[i] = p.Price(c, c.with(o), mode)
		r.sum.Cost += r.Prices[i].Cost * time.Duration(c.Count)
		r.sum.Kept += r.Prices[i].Kept * int64(c.Count)
	}
	return r
}

func (p *Profile) offers(o Option) bool {
	for i := range p.Classes {
		if c := &p.Classes[i]; c.with(o) != c.Fixed && !c.offers(c.with(o)) {
			return false
		}
	}
	return true
}

// Rungs lists those that are worth their cost and that runs accepts, cheapest first. It asks before it measures.
func (p *Profile) Rungs(mode Mode, runs func(Option) bool) (list []*Rung) {
	var has spec.Modules
	for i := range p.Classes {
		has |= p.Classes[i].modules
	}
	var singles []*Price
	for _, o := range p.singles(has, true) {
		if p.offers(o) && runs(o) {
			r := p.Rung(o, mode)
			list, singles = append(list, r), append(singles, &r.sum)
		}
	}
	for _, guess := range shortlist(combine(&p.Rung(Option{}, mode).sum, singles, p.offers)) {
		known := slices.ContainsFunc(list, func(r *Rung) bool { return r.Option == guess.Option })
		if !known && guess.Option != (Option{}) && runs(guess.Option) {
			list = append(list, p.Rung(guess.Option, mode))
		}
	}
	slices.SortStableFunc(list, func(a, b *Rung) int { return cmp.Compare(a.sum.Cost, b.sum.Cost) })
	return list
}
