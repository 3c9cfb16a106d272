package search

import (
	"cmp"
	"slices"
)

// How many candidates are compiled in full beyond those that must be. They are counts, so that results repeat.
const (
	finalistWork  = 3_000_000 // ops replayed
	mostFinalists = 160
	batch         = 4
	margin        = 1.2 // how much slower or fuller than it must be a candidate may look, and still be compiled
	slowest       = 2   // how many times slower than the best a plan may be, and still be on the front
	frontSize     = 3   // plans compiled for the front alone
)

// finalists compiles the best by estimate, a few from the front, and then, while
// the budget lasts, any that a better layout could yet bring among the best.
func (s *searcher) finalists() (rows []*Row) {
	rest := s.sorted(func(e *entry) bool { return e.out == "" || e.out == doesNotFit && e.fullness <= margin },
		func(a, b *entry) int { return cmp.Compare(b.TokensPerS, a.TokensPerS) })
	fitting := slices.DeleteFunc(slices.Clone(rest), func(e *entry) bool { return !e.Fits })
	next := slices.Clone(s.distinct(fitting))
	next = slices.Clip(next[:min(len(next), s.Top)])
	edge := front(fitting, func(e *entry) int64 { return e.PeakMemoryBytes })
	edge = slices.DeleteFunc(edge, func(e *entry) bool { return s.plans != nil && e.TokensPerS*slowest < fitting[0].TokensPerS })
	for k := 1; k <= frontSize && len(edge) > 0; k++ {
		if e := edge[k*(len(edge)-1)/frontSize]; !slices.Contains(next, e) {
			next = append(next, e)
		}
	}
	for work := 0; ; next = slices.Clone(rest[:min(batch, len(rest))]) {
		extra := len(rows) > 0
		for _, row := range s.compileAll(next) {
			if extra {
				work += row.work
			}
			rows = append(rows, row)
		}
		best := s.best(rows)
		enough := len(best) >= s.Top
		rest = slices.DeleteFunc(rest, func(e *entry) bool {
			return slices.Contains(next, e) || enough && e.TokensPerS*margin < best[s.Top-1].TokensPerS
		})
		spent := len(rows) >= s.Top+mostFinalists || work >= finalistWork && (enough || len(rows) >= 2*s.Top+frontSize+2*batch)
		if len(rest) == 0 || spent || s.ctx.Err() != nil {
			return rows
		}
	}
}

// best returns the rows that may be results, fastest first and folded. Those with no room for uneven routing count only if all are such.
func (s *searcher) best(rows []*Row) []*Row {
	rows = slices.DeleteFunc(slices.Clone(rows), func(row *Row) bool { return !s.passes(row) })
	if s.plans != nil && slices.ContainsFunc(rows, func(row *Row) bool { return !row.cramped }) {
		rows = slices.DeleteFunc(rows, func(row *Row) bool { return row.cramped })
	}
	slices.SortStableFunc(rows, func(a, b *Row) int { return compare(&a.Figures, &b.Figures) })
	return s.distinctRows(rows)
}

// compileAll gives each entry a row, unless the compiler refuses it after all.
func (s *searcher) compileAll(entries []*entry) (rows []*Row) {
	for _, e := range entries {
		e.row = s.estimatedRow(e)
	}
	total := s.done + len(entries)
	s.each(len(entries), func(i int) {
		if s.compile(entries[i].row) != nil && s.ctx.Err() == nil {
			entries[i].row = nil
		}
		s.tick("compiling", total)
	})
	for _, e := range entries {
		if e.row != nil {
			rows = append(rows, e.row)
		}
	}
	return rows
}
