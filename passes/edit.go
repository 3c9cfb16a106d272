package passes

import (
	"slices"

	"github.com/pipec-dev/pipec/ir"
)

// insertion is an op to be put before the op that now has an index.
type insertion struct {
	before int
	op     ir.Op
}

// insert adds ops to g, keeping the order of those that go in one place.
func insert(g *ir.Graph, added []insertion) {
	slices.SortStableFunc(added, func(a, b insertion) int { return a.before - b.before })
	from := len(g.Ops)
	g.Ops = slices.Grow(g.Ops, len(added))[:from+len(added)]
	for k := len(added) - 1; k >= 0; k-- {
		at := added[k].before
		copy(g.Ops[at+k+1:], g.Ops[at:from])
		g.Ops[at+k], from = added[k].op, at
	}
}

// forwardOps is how many ops of g are forward ones. They come first.
func forwardOps(g *ir.Graph) int {
	for i := range g.Ops {
		if g.Ops[i].Phase != ir.Forward {
			return i
		}
	}
	return len(g.Ops)
}

// unitStart is the index of the first op, from the given one on, that is the work of the unit at place.
func unitStart(g *ir.Graph, from, place int) int {
	for i := from; i < len(g.Ops); i++ {
		if op := &g.Ops[i]; op.Place == place && op.Kind != ir.Receive && op.Kind != ir.Prefetch {
			return i
		}
	}
	return len(g.Ops)
}

// redirect makes op read to in place of from. Ops share their lists, so it changes a copy.
func redirect(op *ir.Op, from, to ir.TensorID) {
	if from == to || !slices.Contains(op.Reads, from) {
		return
	}
	op.Reads = slices.Clone(op.Reads)
	for i, t := range op.Reads {
		if t == from {
			op.Reads[i] = to
		}
	}
}

// with returns ids and more, in a list of its own.
func with(ids []ir.TensorID, more ...ir.TensorID) []ir.TensorID { return slices.Concat(ids, more) }
