package input

import (
	"cmp"
	"maps"
	"slices"

	"github.com/pipec-dev/pipec/traces/measured"
)

// Steps returns each step of a measured trace, from its start on the first rank to its end on the last, in order.
func (in *Input) Steps() []measured.Step {
	extents := map[int]measured.Step{}
	for _, rank := range in.steps {
		for _, s := range rank {
			if other, ok := extents[s.Number]; ok {
				s.Start, s.End = min(s.Start, other.Start), max(s.End, other.End)
			}
			extents[s.Number] = s
		}
	}
	return slices.SortedFunc(maps.Values(extents), func(a, b measured.Step) int { return cmp.Compare(a.Number, b.Number) })
}
