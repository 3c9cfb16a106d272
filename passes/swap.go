package passes

import (
	"slices"

	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/ir/spec"
)

// swap moves the saved inputs of the chosen modules to the host. The copy out runs beside
// the op that reads them, and the copy back beside the backward of the unit after.
func swap(c *compilation, s *stage) {
	g := s.graph
	forward := forwardOps(g)
	var added []insertion
	for i := range forward {
		op := &g.Ops[i]
		if spec.Modules(op.Modules)&s.modules(c.plan.Swap, op.Place) == 0 || !op.Kind.Computes() {
			continue
		}
		saved := savedInputs(g, op, forward)
		if len(saved) == 0 {
			continue
		}
		out := ir.Op{Kind: ir.Offload, Unit: op.Unit, Owner: op.Owner, Place: op.Place, Scope: op.Scope, Name: op.Name + "_offload", Async: true, Reads: saved}
		in := ir.Op{Kind: ir.Prefetch, Phase: ir.Dx, Unit: op.Unit, Owner: op.Owner, Place: op.Place, Scope: op.Scope, Name: op.Name + "_prefetch", Async: true}
		for _, t := range saved {
			back := g.NewTensor(g.Tensors[t])
			in.Writes = append(in.Writes, back)
			out.Bytes += g.Tensors[t].Bytes
			for k := forward; k < len(g.Ops); k++ {
				redirect(&g.Ops[k], t, back)
			}
		}
		out.Writes = []ir.TensorID{g.NewTensor(ir.Tensor{Bytes: out.Bytes, Class: ir.HostCopy})}
		in.Reads, in.Bytes = out.Writes, out.Bytes
		ahead := forward // the stage's last unit has none after it, so the order pass starts it earlier
		if op.Place+1 < len(s.units) {
			ahead = unitStart(g, forward, op.Place+1)
		}
		// Of two fetches in one place, backward needs the later op's first.
		added = append(slices.Insert(added, 0, insertion{ahead, in}), insertion{i, out})
	}
	insert(g, added)
}

// savedInputs lists what op reads that backward reads too, but for what is too small to be worth a copy,
// and for what other layers share, such as an indexer's picks.
func savedInputs(g *ir.Graph, op *ir.Op, forward int) []ir.TensorID {
	const smallShare = 64
	var largest int64
	for _, t := range op.Reads {
		largest = max(largest, g.Tensors[t].Bytes)
	}
	var saved []ir.TensorID
	for _, t := range op.Reads {
		if x := g.Tensors[t]; x.Bytes*smallShare <= largest || slices.Contains(saved, t) {
			continue
		}
		own, others := false, false
		for k := forward; k < len(g.Ops); k++ {
			if reader := &g.Ops[k]; slices.Contains(reader.Reads, t) {
				own, others = own || reader.Place == op.Place, others || reader.Place != op.Place
			}
		}
		if own && !others {
			saved = append(saved, t)
		}
	}
	return saved
}
