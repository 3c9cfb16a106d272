package passes

import (
	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes/internal/lower"
	"github.com/pipec-dev/pipec/passes/internal/optim"
)

// shard adds what ZeRO 2 and 3 do for every micro-batch. From level 2 a unit's gradients
// are temporary, and are scattered once its backward ends. At level 3 its weights are
// too, and are gathered for each direction: with dp overlap, one unit ahead.
func shard(c *compilation, s *stage) {
	level := lower.ShardLevel(c.job)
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
			gather := gatherWeights(c.job, g, b, ir.Forward, overlap)
			readWeights(g.Ops[:forward], b, gather.Writes)
			early = append(early, insertion{unitStart(g, 0, first), gather})
			if at := unitStart(g, forward, b.Place); at < len(g.Ops) && c.reshards(b) {
				gather = gatherWeights(c.job, g, b, ir.Dx, overlap)
				back = append(back, insertion{min(at, unitStart(g, forward, last)), gather})
			}
			readWeights(g.Ops[forward:], b, gather.Writes)
		}
		if b.Trained() > 0 {
			back = append(back, scatterGradients(c.job, g, b, overlap)...)
		}
		late = append(back, late...)
	}
	insert(g, append(early, late...))
}

// reshards reports whether b's gathered weights are freed after the forward. PyTorch
// keeps the head's, since without a pipeline its backward follows at once.
func (c *compilation) reshards(b optim.Bucket) bool {
	keepsHead := c.job.Parallel.Reshard == "" && c.job.Software.Framework() == "torch"
	return c.job.Reshards() && (!keepsHead || b.Unit.Kind != ir.HeadUnit)
}

// gatherWeights returns the gather of b for one direction.
func gatherWeights(job *spec.Job, g *ir.Graph, b optim.Bucket, phase ir.Phase, overlap bool) ir.Op {
	gather := b.Gather(job)
	gather.Phase, gather.Async = phase, overlap
	gather.Writes = []ir.TensorID{g.NewTensor(ir.Tensor{Bytes: gather.Bytes, Class: ir.Weights})}
	return gather
}

// readWeights makes those of ops that need b's weights read them as they were gathered.
func readWeights(ops []ir.Op, b optim.Bucket, gathered []ir.TensorID) {
	for i := range ops {
		if op := &ops[i]; b.Holds(op) && op.Phase != ir.Dw {
			op.Reads = with(op.Reads, gathered...)
		}
	}
}

// scatterGradients gives b's gradients tensors of their own, and returns the transfers that sum them.
func scatterGradients(job *spec.Job, g *ir.Graph, b optim.Bucket, overlap bool) []insertion {
	reduce, end := b.Reduce(job), len(g.Ops)
	reduce.Phase, reduce.Async = ir.Dw, overlap
	width := reduce.Bytes / b.Trained()
	for i := range g.Ops {
		if op := &g.Ops[i]; b.Holds(op) && makesWeightGradient(op) {
			grad := g.NewTensor(ir.Tensor{Bytes: op.Params * width, Class: ir.Gradients})
			op.Writes, reduce.Reads, end = with(op.Writes, grad), append(reduce.Reads, grad), i+1
		}
	}
	across, ok := b.SumShards(job)
	if !ok || !b.SumsShardsAtOnce(job) {
		return []insertion{{end, reduce}}
	}
	reduce.Writes = []ir.TensorID{g.NewTensor(ir.Tensor{Bytes: across.Bytes, Class: ir.Gradients})}
	across.Phase, across.Async, across.Reads = ir.Dw, overlap, reduce.Writes
	return []insertion{{end, reduce}, {end, across}}
}

// makesWeightGradient tells a dw, and the backward of a norm, which does both gradients in one kernel.
func makesWeightGradient(op *ir.Op) bool {
	return !op.Weight.Frozen && (op.Phase == ir.Dw || op.Phase == ir.Dx && !op.MultipliesByWeight())
}
