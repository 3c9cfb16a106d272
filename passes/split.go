package passes

import (
	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/schedule"
)

// splitBackward sorts a stage's ops into phases. The dw phase has the weight gradients, and
// whatever is rebuilt or gathered for them alone and is cheaper to keep unbuilt; the rest of backward is dx.
func splitBackward(_ *compilation, s *stage) {
	g := s.graph
	forward, writers := forwardOps(g), g.Writers()
	forDx, forDw := make([]bool, len(g.Ops)), make([]bool, len(g.Ops))
	for i := len(g.Ops) - 1; i >= forward; i-- {
		op := &g.Ops[i]
		forDw[i] = !forDx[i] && (op.Phase == ir.Dw || op.Phase == ir.Recompute && forDw[i] && !shrinks(g, op))
		for _, t := range op.Reads {
			if forDw[i] {
				forDw[writers[t]] = true
			} else {
				forDx[writers[t]] = true
			}
		}
	}
	add := func(phase schedule.Phase, i int) { s.phases[phase] = append(s.phases[phase], int32(i)) }
	for i := range g.Ops {
		switch {
		case i < forward:
			add(schedule.Forward, i)
		case g.Ops[i].Kind == ir.Prefetch && len(s.phases[schedule.Backward]) == 0:
			s.early = append(s.early, int32(i))
		case forDw[i]:
			add(schedule.Backward, i)
			add(schedule.Dw, i)
		default:
			add(schedule.Backward, i)
			add(schedule.Dx, i)
		}
	}
}

// shrinks reports whether op reads much more than it writes, as a gated activation does, or a
// norm whose weights ZeRO 3 gathers with the rest of its layer's.
func shrinks(g *ir.Graph, op *ir.Op) bool {
	return bytesOf(g, op.Reads) > bytesOf(g, op.Writes)*9/8
}
