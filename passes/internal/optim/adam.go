package optim

import (
	"cmp"
	"slices"

	"github.com/pipec-dev/pipec/internal/model/graph"
	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/ir/spec"
)

// momentsWidth is the bytes of Adam's two moments for a parameter.
func momentsWidth(job *spec.Job) int64 {
	return graph.Bytes(2, graph.BitsOf(cmp.Or(job.Training.Optimizer.StateDType, "fp32")))
}

// stateWidth is Adam's bytes for a parameter: the master copy and two moments.
func stateWidth(job *spec.Job) int64 { return masterBytes(job) + momentsWidth(job) }

// adamShare is the parameters of b that one device steps with Adam, and those of them whose state is on its host.
func (b Bucket) adamShare(job *spec.Job) (all, offloaded int64) {
	all = b.share(job, b.Trained()-b.orthogonal(job), 1)
	return all, int64(float64(all) * job.Training.Optimizer.Offloaded())
}

// Resident is the memory that b takes for the whole step.
func (b Bucket) Resident(job *spec.Job) [4]ir.Tensor {
	n, offloaded := b.adamShare(job)
	state, host := (n-offloaded)*stateWidth(job), offloaded*stateWidth(job)
	if job.StepsOnCPU() {
		// The host needs all in fp32, with a copy of the gradients. Measured runs of Megatron
		// free 8 bytes a parameter, not 12, so a master copy stays on the device too.
		state, host = state+offloaded*masterBytes(job), offloaded*4*single
	}
	return [4]ir.Tensor{
		{Bytes: b.WeightBytes(job), Class: ir.Weights},
		{Bytes: b.share(job, b.Trained(), 2) * gradBytes(job), Class: ir.Gradients},
		{Bytes: state + b.muonShare(job)*muonState, Class: ir.Optimizer},
		{Bytes: host, Class: ir.HostCopy},
	}
}

// Staged is the offloaded state of b that comes back to the device for its step.
func (b Bucket) Staged(job *spec.Job) int64 {
	if job.StepsOnCPU() {
		return 0
	}
	_, offloaded := b.adamShare(job)
	return offloaded * stateWidth(job)
}

// Widen is the copy of b's 16-bit gradients to fp32, and its size, which is 0 if none is made.
// Megatron copies all of them before it steps any, and they live until the step is over.
// Its precision-aware optimizer, which is the one with no fp32 master, reads them as they are.
func (b Bucket) Widen(job *spec.Job) (ir.Op, int64) {
	if gradBytes(job) == single || job.Training.Optimizer.Offload || masterBytes(job) < single {
		return ir.Op{}, 0
	}
	n, _ := b.adamShare(job)
	n += b.muonShare(job)
	op := b.op(ir.Cast, "grad_cast", n*(half+single))
	op.Shape = ir.Shape{M: 1, N: int(n)}
	if job.Software.Buckets == "flat" { // the last step's fp32 copies are still there when the flat one is made
		return op, n*single + b.Trained()*half
	}
	return op, n * single
}

// stream is a kernel of the optimizer, which moves so many bytes for n parameters.
func (b Bucket) stream(name string, n, bytes int64) ir.Op {
	op := b.op(ir.Adam, name, bytes)
	op.Shape, op.FLOPs, op.Width = ir.Shape{M: 1, N: int(n)}, ir.Adam.Info().Work*n, single
	return op
}

// Step is the optimizer's work on b, with its tensors in g.
func (b Bucket) Step(job *spec.Job, g *ir.Graph) []ir.Op {
	if b.Trained() == 0 {
		return nil
	}
	return slices.Concat(b.muon(job), b.adam(job, g), b.quantize(job))
}

func (b Bucket) adam(job *spec.Job, g *ir.Graph) []ir.Op {
	n, offloaded := b.adamShare(job)
	grad, onDevice := gradBytes(job), n
	if job.StepsOnCPU() {
		onDevice -= offloaded
	}
	// It reads the gradients for their norm, to clip them and to step; reads and writes
	// the state; writes the new weights; and zeroes all the gradients that the device holds.
	adam := b.stream("optimizer", n, n*4*grad+onDevice*(2*stateWidth(job)+half)+b.share(job, b.Trained(), 2)*grad)
	switch {
	case offloaded == 0:
		return []ir.Op{adam}
	case job.StepsOnCPU(): // the gradients go to the host, and the new weights come back in fp32
		cpu := b.op(ir.HostAdam, "optimizer_cpu", 0)
		cpu.Shape = ir.Shape{M: 1, N: int(offloaded)}
		return []ir.Op{adam, b.op(ir.Offload, "optimizer_offload", offloaded*grad), cpu, b.op(ir.Prefetch, "optimizer_prefetch", offloaded*single)}
	}
	state := ir.Tensor{Bytes: b.Staged(job), Class: ir.Optimizer}
	in, out := b.op(ir.Prefetch, "optimizer_prefetch", state.Bytes), b.op(ir.Offload, "optimizer_offload", state.Bytes)
	in.Writes, adam.Writes = []ir.TensorID{g.NewTensor(state)}, []ir.TensorID{g.NewTensor(ir.Tensor{})}
	adam.Reads = in.Writes
	out.Reads, out.Async = []ir.TensorID{in.Writes[0], adam.Writes[0]}, true
	return []ir.Op{in, adam, out}
}
