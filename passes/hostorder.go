package passes

import (
	"slices"

	"github.com/pipec-dev/pipec/ir"
)

// coverSyncs queues a matmul ahead of each host sync, where the layer has one that does
// not need the sync: a shared expert's. The device then has work while the host catches up.
func coverSyncs(c *compilation, s *stage) {
	if !c.plan.HostOrder {
		return
	}
	g := s.graph
	for i := 0; i < len(g.Ops); i++ {
		if g.Ops[i].Kind != ir.Sync {
			continue
		}
		for _, k := range independent(g, i) {
			op := g.Ops[k]
			copy(g.Ops[i+1:k+1], g.Ops[i:k])
			g.Ops[i] = op
			i++
		}
	}
}

// independent lists the ops of sync's unit that follow it and do not need it, up to the first matmul.
func independent(g *ir.Graph, sync int) []int {
	var found []int
	late := slices.Clone(g.Ops[sync].Writes)
	for k := sync + 1; k < len(g.Ops) && g.Ops[k].Place == g.Ops[sync].Place && g.Ops[k].Phase == ir.Forward; k++ {
		op := &g.Ops[k]
		if slices.ContainsFunc(op.Reads, func(t ir.TensorID) bool { return slices.Contains(late, t) }) {
			late = append(late, op.Writes...)
			continue
		}
		found = append(found, k)
		if op.Kind == ir.Matmul {
			return found
		}
	}
	return nil
}
