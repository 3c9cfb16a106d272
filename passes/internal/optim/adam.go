package optim

import (
	"github.com/pipec-dev/pipec/internal/model/graph"
	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/ir/spec"
)

// stateWidth is the optimizer's bytes for a parameter: an fp32 master copy and two moments.
func stateWidth(job *spec.Job) int64 {
	if job.Training.Optimizer.StateDType == "" {
		return 3 * single
	}
	return single + graph.Bytes(2, graph.BitsOf(job.Training.Optimizer.StateDType))
}

// Resident is the memory that b takes for the whole step.
func (b Bucket) Resident(job *spec.Job) [3]ir.Tensor {
	state := ir.Tensor{Bytes: b.share(job, 1) * stateWidth(job), Class: ir.Optimizer}
	if job.Training.Optimizer.Offload {
		state.Class = ir.HostCopy
	}
	return [3]ir.Tensor{
		{Bytes: b.share(job, 3) * half, Class: ir.Weights},
		{Bytes: b.share(job, 2) * gradBytes(job), Class: ir.Gradients},
		state,
	}
}

// Widen is the copy of b's 16-bit gradients to fp32, and its size, which is 0 if none is made.
// Megatron copies all of them before it steps any, and they live until the step is over.
func (b Bucket) Widen(job *spec.Job) (ir.Op, int64) {
	if gradBytes(job) == single || job.Training.Optimizer.Offload {
		return ir.Op{}, 0
	}
	n := b.share(job, 1)
	op := b.op(ir.Cast, "grad_cast", n*(half+single))
	op.Shape = ir.Shape{M: 1, N: int(n)}
	return op, n * single
}

// Step is the optimizer's work on b, with its tensors in g. Offloaded state comes from the host and goes back.
func (b Bucket) Step(job *spec.Job, g *ir.Graph) []ir.Op {
	n, grad := b.share(job, 1), gradBytes(job)
	// It reads the gradients for their norm, to clip them and to step; reads and writes
	// the state; writes the new weights; and zeroes all the gradients that the device holds.
	adam := b.op(ir.Adam, "optimizer", n*(4*grad+2*stateWidth(job)+half)+b.share(job, 2)*grad)
	adam.Shape, adam.FLOPs, adam.Width = ir.Shape{M: 1, N: int(n)}, ir.Adam.Info().Work*n, single
	if !job.Training.Optimizer.Offload {
		return []ir.Op{adam}
	}
	state := ir.Tensor{Bytes: n * stateWidth(job), Class: ir.Optimizer}
	in, out := b.op(ir.Prefetch, "optimizer_prefetch", state.Bytes), b.op(ir.Offload, "optimizer_offload", state.Bytes)
	in.Writes, adam.Writes = []ir.TensorID{g.NewTensor(state)}, []ir.TensorID{g.NewTensor(ir.Tensor{})}
	adam.Reads = in.Writes
	out.Reads, out.Async = []ir.TensorID{in.Writes[0], adam.Writes[0]}, true
	return []ir.Op{in, adam, out}
}
