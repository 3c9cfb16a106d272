package schedule

import (
	"fmt"
	"slices"
	"strings"
)

// family is one row of the table of kinds.
type family struct {
	kind      Kind
	placement Placement
	chunks    int // the stages a rank must hold, or 0 for any number
	splits    bool
	pairs     bool
	grouped   bool // takes a group size
	// A kind has a fixed order for each rank, or else a search that looks at the costs.
	order  func(sh Shape, rank int) []Action
	search func(sh Shape, c *Costs) (*Schedule, error)
}

var families = []family{
	{kind: GPipe, placement: Loop, chunks: 1, order: gpipe},
	{kind: OneFOneB, placement: Loop, chunks: 1, order: oneFOneB},
	{kind: Interleaved, placement: Loop, grouped: true, order: interleaved},
	{kind: InterleavedFB, placement: Loop, grouped: true, pairs: true, order: interleavedFB},
	{kind: LoopedBFS, placement: Loop, order: loopedBFS},
	{kind: InterleavedZB, placement: Loop, grouped: true, splits: true, order: interleavedZB},
	{kind: ZBH1, placement: Loop, chunks: 1, splits: true, order: interleavedZB},
	{kind: ZBH2, placement: Loop, chunks: 1, splits: true, order: zbH2},
	{kind: ZB1P, placement: Loop, chunks: 1, splits: true, search: zeroBubble(1)},
	{kind: ZB2P, placement: Loop, chunks: 1, splits: true, search: zeroBubble(2)},
	{kind: ZBV, placement: V, chunks: 2, splits: true, order: zbV},
	{kind: VHalf, placement: V, chunks: 2, splits: true, search: vHalf},
	{kind: VMin, placement: V, chunks: 2, splits: true, search: vMin},
	{kind: DualPipe, placement: Mirror, chunks: 1, splits: true, pairs: true, order: dualPipe},
	{kind: DualPipeV, placement: V, chunks: 2, splits: true, pairs: true, order: dualPipeV},
	{kind: Auto, placement: Loop, splits: true, search: auto},
}

// Kinds lists the kinds that Build knows.
func Kinds() []Kind {
	kinds := make([]Kind, len(families))
	for i, f := range families {
		kinds[i] = f.kind
	}
	return kinds
}

func (k Kind) family() family {
	if i := slices.IndexFunc(families, func(f family) bool { return f.kind == k }); i >= 0 {
		return families[i]
	}
	return family{}
}

// Placement returns where the kind puts its stages: Custom for an unknown kind.
// Build gives Auto a Loop; Optimize can also give it a V.
func (k Kind) Placement() Placement { return k.family().placement }

// Chunks returns the stages that a rank must hold: 1, 2, or 0 for any number.
func (k Kind) Chunks() int { return k.family().chunks }

// Splits reports whether the kind has dx and dw actions.
func (k Kind) Splits() bool { return k.family().splits }

// Pairs reports whether the kind overlaps forwards with backwards.
func (k Kind) Pairs() bool { return k.family().pairs }

// Grouped reports whether the kind's order depends on Shape.Group.
func (k Kind) Grouped() bool { return k.family().grouped }

// Searches reports whether the kind's order depends on the costs.
func (k Kind) Searches() bool { return k.family().search != nil }

// Resolve checks that the kind can have a shape, and returns it with the Chunks and Group that Build would use.
func (k Kind) Resolve(shape Shape) (Shape, error) { return k.family().resolve(k, shape) }

// Build returns the order of a kind at a size. It is sound at every size that Build accepts,
// which includes many that frameworks refuse. A Chunks of 0 is the fewest that the kind allows.
// Only kinds that search read the costs; nil stands for unit costs and no memory limit.
func Build(kind Kind, shape Shape, costs *Costs) (*Schedule, error) {
	f := kind.family()
	shape, err := f.resolve(kind, shape)
	if err != nil {
		return nil, err
	}
	if f.search != nil {
		c, err := costs.complete(f.placement.Stages(shape.Ranks, shape.Chunks), shape.Ranks)
		if err != nil {
			return nil, err
		}
		s, err := f.search(shape, c)
		if err != nil {
			return nil, err
		}
		s.Kind = kind
		return s, nil
	}
	s := f.fixed(shape)
	if f.grouped && !fullGroups(shape) {
		if _, err := NewTimer(s); err != nil {
			return nil, fmt.Errorf("%s cannot run %d micro-batches on %d ranks in groups of %d; %s\n%w",
				kind, shape.Microbatches, shape.Ranks, shape.Group, nearestGroups(shape), err)
		}
	}
	return s, nil
}

// fixed builds the order of a kind that does not search.
func (f family) fixed(sh Shape) *Schedule {
	s := &Schedule{
		Kind: f.kind, Placement: f.placement, Stages: f.placement.Stages(sh.Ranks, sh.Chunks),
		Microbatches: sh.Microbatches, Group: sh.Group, Ranks: make([][]Action, sh.Ranks),
	}
	for r := range s.Ranks {
		s.Ranks[r] = f.order(sh, r)
	}
	return s
}

// resolve checks a shape against the family and fills in its defaults.
func (f family) resolve(kind Kind, sh Shape) (Shape, error) {
	if f.kind == "" {
		var names []string
		for _, k := range families {
			names = append(names, string(k.kind))
		}
		return sh, fmt.Errorf("there is no schedule kind %q; the kinds are %s", kind, strings.Join(names, ", "))
	}
	// DeepSeek counts the two copies on a DualPipe rank as two stages.
	if sh.Chunks == 0 || kind == DualPipe && sh.Chunks == 2 {
		sh.Chunks = max(f.chunks, 1)
	}
	switch err := sh.check(); {
	case err != nil:
		return sh, err
	case f.chunks != 0 && sh.Chunks != f.chunks:
		return sh, fmt.Errorf("%s puts %s on each rank, not %d; interleaved, interleaved-zb, looped-bfs and auto take any number",
			kind, count(f.chunks, "stage"), sh.Chunks)
	case kind == DualPipe && sh.Ranks%2 == 1:
		return sh, fmt.Errorf("dualpipe feeds the pipeline from both ends, so it needs an even number of ranks, not %d; use %s, or dualpipe-v, which takes any",
			sh.Ranks, either(nearest(sh.Ranks, MaxRanks, func(p int) bool { return p%2 == 0 })))
	case !f.grouped:
		sh.Group = 0
	case sh.Group == 0:
		sh.Group = usualGroup(sh)
	default:
		sh.Group = min(sh.Group, sh.Microbatches)
	}
	return sh, nil
}

func (sh Shape) check() error {
	switch {
	case sh.Ranks < 1 || sh.Ranks > MaxRanks:
		return fmt.Errorf("a pipeline has from 1 to %d ranks, not %d", MaxRanks, sh.Ranks)
	case sh.Chunks < 1:
		return fmt.Errorf("a rank holds at least 1 stage, not %d", sh.Chunks)
	case sh.Microbatches < 1:
		return fmt.Errorf("a step has at least 1 micro-batch, not %d", sh.Microbatches)
	case sh.Group < 0:
		return fmt.Errorf("a group has at least 1 micro-batch, not %d", sh.Group)
	case sh.Chunks > MaxForwards/sh.Ranks/sh.Microbatches:
		return fmt.Errorf("%d ranks × %d stages a rank × %d micro-batches is past the limit of %d forwards in a step",
			sh.Ranks, sh.Chunks, sh.Microbatches, MaxForwards)
	}
	return nil
}

// fullGroups reports whether every group, the last included, has a micro-batch for each rank,
// or there is only one group. An interleaved order is then free of deadlock.
func fullGroups(sh Shape) bool {
	last := sh.Microbatches % sh.Group
	return sh.Group == sh.Microbatches || sh.Group >= sh.Ranks && (last == 0 || last >= sh.Ranks)
}

// usualGroup returns the smallest size that gives full groups. Where PyTorch accepts the
// shape, this is the size that it derives; where Megatron accepts its default, it is that.
func usualGroup(sh Shape) int {
	for sh.Group = min(sh.Ranks, sh.Microbatches); !fullGroups(sh); sh.Group++ {
	}
	return sh.Group
}

func nearestGroups(sh Shape) string {
	return "use groups of " + either(nearest(sh.Group, sh.Microbatches, func(g int) bool {
		sh.Group = g
		return fullGroups(sh)
	}))
}

// nearest returns the closest numbers below and above n, from 1 to limit, that pass a test.
func nearest(n, limit int, ok func(int) bool) []int {
	var found []int
	for _, step := range []int{-1, 1} {
		for i := min(n+step, limit); i >= 1 && i <= limit && (i-n)*step > 0; i += step {
			if ok(i) {
				found = append(found, i)
				break
			}
		}
	}
	return found
}

// either writes numbers as "4 or 6".
func either(ns []int) string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(ns), "[]"), " ", " or ")
}

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
