package decode

import (
	"slices"

	"github.com/pipec-dev/pipec/internal/model/graph"
	"github.com/pipec-dev/pipec/ir"
)

// elementwise lists the kinds of op that a server runs as one kernel where they follow each other: the residual's sum
// with the next norm, either of those or an activation with its cast, and the rotation with the write to the cache.
var elementwise = []ir.Kind{ir.Add, ir.Norm, ir.Cast, ir.Rope, ir.Activation}

// fuse joins each run of elementwise ops into one. On so few tokens, starting a kernel is most of its time.
func fuse(c *compilation) {
	for _, g := range c.graphs {
		kept := g.Ops[:0]
		for _, op := range g.Ops {
			n := len(kept)
			if n > 0 && slices.Contains(elementwise, op.Kind) && slices.Contains(elementwise, kept[n-1].Kind) {
				kept[n-1] = joined(g, kept[n-1], op)
			} else {
				kept = append(kept, op)
			}
		}
		g.Ops = kept
	}
}

// joined is one kernel that does first and then second, under the name of second unless that is only a cast.
func joined(g *ir.Graph, first, second ir.Op) ir.Op {
	op := second
	if second.Kind == ir.Cast {
		op = first
	}
	op.FLOPs, op.Bytes, op.Params = first.FLOPs+second.FLOPs, first.Bytes+second.Bytes, first.Params+second.Params
	op.Reads, op.Writes = slices.Clone(first.Reads), slices.Concat(first.Writes, second.Writes)
	for _, x := range second.Reads {
		if slices.Contains(first.Writes, x) {
			op.Bytes = max(op.Bytes-g.Tensors[x].Bytes, first.Bytes) // it is still in registers
		} else {
			op.Reads = append(op.Reads, x)
		}
	}
	return op
}

// split cuts the long side of each matmul and attention into as many parts as make it quickest, as split-K and
// flash decoding do. A few tokens make few tiles, which would leave most cores idle.
func split(c *compilation) {
	type key struct {
		ir.Shape
		ir.Kind
		bytes int64
	}
	best := map[key]ir.Shape{}
	for _, op := range c.ops {
		if op.Kind != ir.Attention && op.Kind != ir.Matmul {
			continue
		}
		k := key{op.Shape, op.Kind, op.Bytes}
		if _, ok := best[k]; !ok {
			best[k] = c.quickestSplit(*op)
		}
		op.Shape = best[k]
	}
}

// headBlock is the heads that FlashMLA gives one core, of those that share a key.
const headBlock = 64

func (c *compilation) quickestSplit(op ir.Op) ir.Shape {
	whole, best, least := op.Shape, op.Shape, c.hw.Price(&op, 0).Time
	long, mostGroups := &op.Shape.K, 1
	if op.Kind == ir.Attention {
		long, mostGroups = &op.Shape.N, max(whole.M/headBlock, 1)
	}
	length := *long
	for groups := 1; groups <= mostGroups; groups *= 2 {
		for parts := 1; parts <= length && groups*parts <= c.job.Cluster.Device.Cores; parts *= 2 {
			op.Shape.Batch, op.Shape.M, *long = whole.Batch*groups*parts, graph.Ceil(whole.M, groups), graph.Ceil(length, parts)
			if t := c.hw.Price(&op, 0).Time; t < least {
				best, least = op.Shape, t
			}
		}
	}
	return best
}
