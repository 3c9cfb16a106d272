package passes

import (
	"slices"

	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/ir/spec"
)

// keptByOp says what PyTorch's selective checkpointing keeps of a layer, under torchtitan's policy: the results of
// fused attention, of reduce-scatters and all-to-alls, and of every other matmul. It returns the share of each op's
// result that is kept. A matmul here may be several of PyTorch's side by side, as q, k and v are, and so be kept in part.
func keptByOp(g *ir.Graph, layer []int) []float64 {
	kept, matmuls := make([]float64, len(layer)), 0
	for k, i := range layer {
		switch op := &g.Ops[i]; {
		case op.Kind == ir.Attention, op.Kind == ir.ReduceScatter, op.Kind == ir.AllToAll, op.Kind == ir.Sync:
			kept[k] = 1
		case op.Kind == ir.Matmul && op.Scope != ir.RouterScope: // the policy names the router, to run it again
			for _, share := range sideBySide(g, layer[k:]) {
				matmuls++
				kept[k] += share * float64(matmuls%2)
			}
		}
	}
	return kept
}

// sideBySide returns the share of each of the matrices that the first of ops, a matmul, multiplies by at once.
func sideBySide(g *ir.Graph, ops []int) (shares []float64) {
	matmul := &g.Ops[ops[0]]
	all := bytesOf(g, matmul.Writes)
	for _, i := range ops[1:] {
		op := &g.Ops[i]
		if gated := op.Kind == ir.Activation && slices.Equal(op.Reads, matmul.Writes) && 2*bytesOf(g, op.Writes[:1]) == all; gated {
			return []float64{0.5, 0.5}
		}
	}
	for _, t := range matmul.Writes {
		shares = append(shares, float64(g.Tensors[t].Bytes)/float64(max(all, 1)))
	}
	return shares
}

// replayByOp runs a layer again up to the last result that its backward reads, but for what was kept.
// A compiled layer also leaves out whatever does not lead to such a result.
func (r *rebuilder) replayByOp(place int, compiled bool) {
	g := r.g
	var layer []int
	for i := range r.forward {
		if op := &g.Ops[i]; op.Place == place && spec.Modules(op.Modules)&spec.Full != 0 {
			layer = append(layer, i)
		}
	}
	kept, needed := keptByOp(g, layer), map[ir.TensorID]bool{}
	for i := r.before; i < len(g.Ops) && g.Ops[i].Place == place; i++ {
		for _, t := range g.Ops[i].Reads {
			needed[t] = true
		}
	}
	again, reached := make([]bool, len(layer)), false
	for k, i := range slices.Backward(layer) {
		op := &g.Ops[i]
		reached = reached && !compiled || slices.ContainsFunc(op.Writes, func(t ir.TensorID) bool { return needed[t] })
		again[k] = reached && kept[k] < 1
		for _, t := range op.Reads {
			needed[t] = needed[t] || again[k]
		}
	}
	first := len(r.added)
	var unread []ir.TensorID // kept all the same, until the layer runs again
	for k, i := range layer {
		switch {
		case again[k] && kept[k] > 0:
			r.copyRest(i, kept[k])
		case again[k]:
			r.copy(i)
		case kept[k] == 1 && !compiled:
			unread = append(unread, g.Ops[i].Writes...)
		}
	}
	if len(r.added) > first {
		last := &r.added[len(r.added)-1].op
		last.Reads = with(last.Reads, unread...)
	}
}

// copyRest recomputes matmul i but for a share of its columns, which its forward keeps.
func (r *rebuilder) copyRest(i int, share float64) {
	r.copy(i)
	forward, rest := &r.g.Ops[i], &r.added[len(r.added)-1].op
	kept := r.g.NewTensor(ir.Tensor{Bytes: int64(share * float64(bytesOf(r.g, forward.Writes)))})
	forward.Writes, rest.Reads = with(forward.Writes, kept), with(rest.Reads, kept)
	rest.Shape.N = max(1, int((1-share)*float64(rest.Shape.N)+0.5))
	rest.FLOPs, rest.Bytes = int64((1-share)*float64(rest.FLOPs)), int64((1-share)*float64(rest.Bytes))
}

func bytesOf(g *ir.Graph, tensors []ir.TensorID) (sum int64) {
	for _, t := range tensors {
		sum += g.Tensors[t].Bytes
	}
	return sum
}
