package passes

import (
	"slices"

	"github.com/pipec-dev/pipec/internal/model/module"
	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/ir/spec"
)

var checkpointed = spec.Modules(module.Checkpointed)

// recompute makes backward ops read copies of forward tensors, so that the originals die
// sooner. It also repeats each gather of a sequence for the dw that reads it, as Megatron
// does: only a rank's own share of a matmul's input is ever saved.
func recompute(c *compilation, s *stage) {
	g := s.graph
	r := rebuilder{g: g, forward: forwardOps(g), writers: g.Writers(), copies: make([]ir.TensorID, len(g.Tensors))}
	r.done = make([]bool, r.forward)
	var replayed spec.Modules
	for i := r.forward; i < len(g.Ops); i++ {
		op := &g.Ops[i]
		if i == r.forward || op.Place != g.Ops[i-1].Place {
			r.chosen, replayed = s.modules(c.plan.Recompute, op.Place), 0
			r.byOp = r.chosen&(spec.ByOp|spec.Full) == spec.ByOp
		}
		// A dw's inputs are rebuilt before its dx, so that a gather can run beside that.
		r.before = i
		if op.Phase == ir.Dw && op.MultipliesByWeight() {
			r.before = dxOf(g, i)
		}
		if r.byOp && replayed == 0 && spec.Modules(op.Modules)&spec.Full != 0 {
			r.chosen, replayed = 0, spec.ByOp
			r.replayByOp(op.Place, c.job.Software.Compile)
		}
		if due := spec.Modules(op.Modules) & r.chosen & checkpointed &^ replayed; due != 0 {
			r.replay(op.Place, due)
			replayed |= due
		}
		r.rebuildInputs(op)
	}
	insert(g, r.added)
}

// dxOf is the index of the dx of the dw at i, or i if its input needs no gradient.
func dxOf(g *ir.Graph, i int) int {
	k := i - 1
	for !g.Ops[k].MultipliesByWeight() && k > 0 {
		k--
	}
	if g.Ops[k].Phase == ir.Dx && g.Ops[k].Name == g.Ops[i].Name {
		return k
	}
	return i
}

type rebuilder struct {
	g       *ir.Graph
	forward int
	writers []int32
	chosen  spec.Modules  // for the unit that backward has reached
	byOp    bool          // that unit is checkpointed by op
	before  int           // the backward op that the next copies precede
	done    []bool        // for each forward op, whether it has been copied
	copies  []ir.TensorID // of the tensors that those write
	added   []insertion
}

// replay copies all of a unit's forward ops that are in modules.
func (r *rebuilder) replay(place int, modules spec.Modules) {
	for i := range r.forward {
		if op := &r.g.Ops[i]; op.Place == place && spec.Modules(op.Modules)&modules != 0 {
			r.copy(i)
		}
	}
}

func (r *rebuilder) rebuildInputs(reader *ir.Op) {
	for _, t := range reader.Reads {
		if int(t) >= len(r.writers) || int(r.writers[t]) >= r.forward {
			continue
		}
		w := int(r.writers[t])
		writer := &r.g.Ops[w]
		modules := spec.Modules(writer.Modules) & r.chosen
		switch {
		case writer.Place != reader.Place:
		case writer.Kind == ir.AllGather && writer.Group == ir.TP && reader.Kind == ir.Matmul && reader.Phase == ir.Dw:
			redirect(reader, t, r.clone(w, ir.Dw)[0]) // its own, even if the layer has just been run again
		case r.byOp && r.done[w] && int(t) < len(r.copies):
			redirect(reader, t, r.copies[t])
		case modules&^checkpointed != 0, modules&spec.Modules(reader.Modules) != 0:
			r.copy(w)
			redirect(reader, t, r.copies[t])
		}
	}
}

// copy recomputes forward op i, once.
func (r *rebuilder) copy(i int) {
	if r.done[i] {
		return
	}
	r.done[i] = true
	for k, t := range r.clone(i, ir.Recompute) {
		r.copies[r.g.Ops[i].Writes[k]] = t
	}
}

// clone adds another op like forward op i, and returns what it writes.
func (r *rebuilder) clone(i int, phase ir.Phase) []ir.TensorID {
	op := r.g.Ops[i]
	op.Phase, op.ModelFLOPs, op.Writes = phase, 0, slices.Clone(op.Writes)
	r.rebuildInputs(&op)
	for k, t := range op.Writes {
		op.Writes[k] = r.g.NewTensor(r.g.Tensors[t])
	}
	r.added = append(r.added, insertion{r.before, op})
	return op.Writes
}
