package passes

import (
	"slices"

	"github.com/pipec-dev/pipec/internal/model/graph"
	"github.com/pipec-dev/pipec/ir"
)

// tiles is how many pieces a matmul and its collective are cut into. Pangu Ultra MoE uses four.
const tiles = 4

// tile pipelines each TP collective with the matmul that it feeds or that feeds it,
// where that is faster. Each is cut into two ops, one tile and the rest: they end when
// a pipeline of single tiles would, and the replay has half as many ops to run.
func tile(c *compilation, s *stage) {
	if !c.plan.Overlap.TP || c.job.Parallel.TP == 1 && c.job.Parallel.ETP <= 1 {
		return
	}
	g := s.graph
	writers := g.Writers()
	cut := make([]bool, len(g.Ops))
	var added []insertion
	for i := range g.Ops {
		second := &g.Ops[i]
		if len(second.Reads) == 0 || int(second.Reads[0]) >= len(writers) {
			continue
		}
		w := int(writers[second.Reads[0]])
		first := &g.Ops[w]
		if cut[w] || !c.pipelines(first, second) {
			continue
		}
		// The one tile that cannot overlap is the collective's, at whichever end that is.
		firstHead, firstRest := piece(first, 1), piece(first, tiles-1)
		secondHead, secondRest := piece(second, tiles-1), piece(second, 1)
		time := func(op *ir.Op) float64 { return float64(c.hw.Price(op, s.rank).Time) }
		if time(&firstHead)+max(time(&firstRest), time(&secondHead))+time(&secondRest) >= time(first)+time(second) {
			continue
		}
		link(g, &firstHead, &firstRest, &secondHead, &secondRest)
		*first, *second, cut[w], cut[i] = firstRest, secondRest, true, true
		added = append(added, insertion{w, firstHead}, insertion{i, secondHead})
		if secondHead.Kind.Transfers() {
			added[len(added)-1].before = w // it is issued before the matmul that it runs beside
		}
	}
	insert(g, added)
}

// pipelines reports whether second can start on the first rows that first gives it.
func (c *compilation) pipelines(first, second *ir.Op) bool {
	tp := func(op *ir.Op) bool { return op.Group == ir.TP || op.Group == ir.ETP }
	if first.Phase != second.Phase || first.Phase == ir.Dw {
		return false
	}
	if first.Kind == ir.AllGather {
		return tp(first) && second.MultipliesByWeight()
	}
	// A dx is followed by its dw, which hides the collective whole, unless that is an action of its own.
	return (second.Kind == ir.ReduceScatter || second.Kind == ir.AllReduce) && tp(second) && first.MultipliesByWeight() &&
		(first.Phase != ir.Dx || c.plan.Splits)
}

// piece is op for count of its tiles.
func piece(op *ir.Op, count int) ir.Op {
	p, n := *op, int64(count)
	p.Pieces, p.Bytes, p.FLOPs = count, op.Bytes*n/tiles, op.FLOPs*n/tiles
	p.ModelFLOPs = op.ModelFLOPs * float64(count) / tiles
	if op.Kind.Computes() {
		p.Shape.M = (op.Shape.M + tiles - 1) / tiles
		weights := graph.Bytes(op.Weight.Size(), op.OperandBits())
		p.Bytes += weights*n - weights*n/tiles // every tile reads all of them
	}
	return p
}

// link makes the second op's head wait for the first's head alone, and its rest for everything.
func link(g *ir.Graph, firstHead, firstRest, secondHead, secondRest *ir.Op) {
	part, done := g.NewTensor(ir.Tensor{}), g.NewTensor(ir.Tensor{})
	firstHead.Writes, firstRest.Reads = []ir.TensorID{part}, with(firstRest.Reads, part)
	secondHead.Reads = slices.Clone(secondHead.Reads)
	secondHead.Reads[0] = part
	secondHead.Writes, secondRest.Reads = []ir.TensorID{done}, with(secondRest.Reads, done)
	firstRest.Async, secondHead.Async = firstRest.Kind.Transfers(), secondHead.Kind.Transfers()
}
