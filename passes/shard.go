package passes

import (
	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/passes/internal/optim"
)

// shard adds what ZeRO 2 and 3 do for every micro-batch. From level 2 a unit's gradients
// are temporary, and are scattered once its backward ends. At level 3 its weights are
// too, and are gathered for each direction: with dp overlap, one unit ahead.
func shard(c *compilation, s *stage) {
	level := c.job.Parallel.ZeRO
	if level < 2 {
		return
	}
	g, overlap := s.graph, c.plan.Overlap.DP
	forward := forwardOps(g)
	var early, late []insertion // late ones keep backward's order, last unit first
	for _, b := range s.buckets {
		if b.Copies(c.job) == 1 {
			continue
		}
		var back []insertion
		if level == 3 {
			first, last := b.Place, b.Place
			if overlap {
				first, last = max(b.Place-1, 0), min(b.Place+1, len(s.units)-1)
			}
			early = append(early, insertion{unitStart(g, 0, first), gatherWeights(g, b, ir.Forward, overlap)})
			back = append(back, insertion{unitStart(g, forward, last), gatherWeights(g, b, ir.Dx, overlap)})
		}
		reduce, end := b.Reduce(c.job), 0
		reduce.Phase, reduce.Async = ir.Dw, overlap
		width := reduce.Bytes / b.Params
		for i := forward; i < len(g.Ops); i++ {
			if op := &g.Ops[i]; b.Holds(op) && makesWeightGradient(op) {
				grad := g.NewTensor(ir.Tensor{Bytes: op.Params * width, Class: ir.Gradients})
				op.Writes, reduce.Reads, end = with(op.Writes, grad), append(reduce.Reads, grad), i+1
			}
		}
		late = append(append(back, insertion{end, reduce}), late...)
	}
	insert(g, append(early, late...))
}

// gatherWeights returns the gather of b for one direction, whose ops it makes read the result.
func gatherWeights(g *ir.Graph, b optim.Bucket, phase ir.Phase, overlap bool) ir.Op {
	gather := b.Gather()
	gather.Phase, gather.Async = phase, overlap
	gather.Writes = []ir.TensorID{g.NewTensor(ir.Tensor{Bytes: gather.Bytes, Class: ir.Weights})}
	for i := range g.Ops {
		if op := &g.Ops[i]; b.Holds(op) && op.Phase != ir.Dw && (op.Phase == ir.Forward) == (phase == ir.Forward) {
			op.Reads = with(op.Reads, gather.Writes...)
		}
	}
	return gather
}

// makesWeightGradient tells a dw, and the backward of a norm, which does both gradients in one kernel.
func makesWeightGradient(op *ir.Op) bool {
	return op.Phase == ir.Dw || op.Phase == ir.Dx && !op.MultipliesByWeight()
}
