package lower

import (
	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/ir/spec"
)

// Bucket is the weights of one unit, on one device, that the same devices have copies of.
type Bucket struct {
	Unit   string
	Place  int
	Group  ir.Group // DP or ExpertDP
	Params int64
}

// Table is the bucket of an embedding table alone.
func Table(job *spec.Job) Bucket { return Bucket{Group: ir.DP, Params: tableParams(job)} }

// Name is the module path of b's weights.
func (b Bucket) Name() string {
	if b.Group == ir.ExpertDP {
		return b.Unit + "/moe/experts"
	}
	return b.Unit
}

// Holds reports whether op uses weights of b.
func (b Bucket) Holds(op *ir.Op) bool {
	return op.Params > 0 && op.Place == b.Place && groupOf(op) == b.Group
}

func groupOf(op *ir.Op) ir.Group {
	if op.Kind == ir.GroupedMatmul {
		return ir.ExpertDP
	}
	return ir.DP
}

// Buckets lists the weights of g's units, in forward order.
func Buckets(g *ir.Graph) []Bucket {
	var buckets []Bucket
	for i := range g.Ops {
		op := &g.Ops[i]
		if op.Phase != ir.Forward || op.Params == 0 {
			continue
		}
		k := len(buckets) - 1
		for k >= 0 && buckets[k].Place == op.Place && !buckets[k].Holds(op) {
			k--
		}
		if k < 0 || !buckets[k].Holds(op) {
			k = len(buckets)
			buckets = append(buckets, Bucket{Unit: op.Unit, Place: op.Place, Group: groupOf(op)})
		}
		buckets[k].Params += op.Params
	}
	return buckets
}

// Copies is how many devices of a pipeline rank hold b.
func (b Bucket) Copies(job *spec.Job) int {
	if b.Group == ir.ExpertDP {
		return job.Parallel.ExpertDP()
	}
	return job.Parallel.DP * job.Parallel.CP
}

// share is the parameters of b that a device keeps of something that ZeRO shards from the given level on.
func (b Bucket) share(job *spec.Job, level int) int64 {
	if job.Parallel.ZeRO < level {
		return b.Params
	}
	n := int64(b.Copies(job))
	return (b.Params + n - 1) / n
}

// stateWidth is the optimizer's bytes for a parameter: an fp32 master copy and two moments.
func stateWidth(job *spec.Job) int64 {
	if job.Training.Optimizer.StateDType == "" {
		return 3 * single
	}
	return int64(single + 2*Width(job.Training.Optimizer.StateDType))
}

// Resident is the memory that b takes for the whole step.
func (b Bucket) Resident(job *spec.Job) [3]ir.Tensor {
	state := ir.Tensor{Bytes: b.share(job, 1) * stateWidth(job), Class: ir.Optimizer}
	if job.Training.Optimizer.Offload {
		state.Class = ir.HostCopy
	}
	return [3]ir.Tensor{
		{Bytes: b.share(job, 3) * half, Class: ir.Weights},
		{Bytes: b.share(job, 2) * int64(Width(job.Training.GradDType)), Class: ir.Gradients},
		state,
	}
}

// Workspace is what every device holds all step beside its weights. A fused dw adds straight to the
// sum of gradients but must still hand autograd a tensor, so Transformer Engine keeps one of each shape.
func Workspace(job *spec.Job) (bytes int64) {
	if !fusesSums(job) {
		return 0
	}
	t := Target{Job: job, Dispatch: "alltoall", EPNodes: 1, Routing: Routing{Load: 1}}
	g := t.Stage(0, []Unit{{Layer, 0}, {Layer, job.Model.Layers - 1}}, 0, 0)
	seen := map[[2]int]bool{}
	for i := range g.Ops {
		op := &g.Ops[i]
		if shape := [2]int{op.Shape.N, op.Shape.K}; (op.Kind == ir.Matmul || op.Kind == ir.GroupedMatmul) && !seen[shape] {
			seen[shape] = true
			bytes += int64(shape[0]) * int64(shape[1]) * half
		}
	}
	return bytes
}

func (b Bucket) op(kind ir.Kind, name string, bytes int64) ir.Op {
	op := ir.Op{Kind: kind, Phase: ir.Update, Unit: b.Unit, Place: b.Place, Name: name, Width: half, Bytes: bytes}
	if b.Group == ir.ExpertDP {
		op.Name = "moe/experts/" + name
	}
	return op
}

// Reduce is the transfer that sums b's gradients over its copies.
func (b Bucket) Reduce(job *spec.Job) ir.Op {
	op := b.op(ir.ReduceScatter, "grad_sync", b.Params*int64(Width(job.Training.GradDType)))
	if op.Group = b.Group; job.Parallel.ZeRO == 0 {
		op.Kind = ir.AllReduce
	}
	return op
}

// Gather is the transfer that makes b's weights whole from their shards.
func (b Bucket) Gather() ir.Op {
	op := b.op(ir.AllGather, "weight_gather", b.Params*half)
	op.Group = b.Group
	return op
}

// TwinBytes is the size of b's gradients once they have been summed over its copies.
func (b Bucket) TwinBytes(job *spec.Job) int64 {
	return b.share(job, 1) * int64(Width(job.Training.GradDType))
}

// Step is the optimizer's work on b, with its tensors in g. Offloaded state comes from the host and goes back.
func (b Bucket) Step(job *spec.Job, g *ir.Graph) []ir.Op {
	n, grad := b.share(job, 1), int64(Width(job.Training.GradDType))
	// It reads the gradients for their norm, to clip them and to step; reads and writes
	// the state; writes the new weights; and zeroes all the gradients that the device holds.
	adam := b.op(ir.Adam, "optimizer", n*(4*grad+2*stateWidth(job)+half)+b.share(job, 2)*grad)
	adam.Shape, adam.FLOPs, adam.Width = ir.Shape{M: 1, N: int(n)}, 12*n, single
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

// GradNorm is the all-reduce in which every device waits for every other before it steps.
func GradNorm() ir.Op {
	return ir.Op{Kind: ir.AllReduce, Phase: ir.Update, Name: "grad_norm", Group: ir.World, Width: single, Bytes: single}
}

// Twin is the all-reduce of gradients that this rank and peer both have.
func Twin(bytes int64, peer int) ir.Op {
	return ir.Op{Kind: ir.AllReduce, Phase: ir.Update, Name: "shared_grad_sync", Group: ir.Twin, Peer: peer, Width: half, Bytes: bytes}
}
