// Package optim writes the work that is done on weights once a step: summing their gradients, the optimizer, and gathering them.
package optim

import (
	"github.com/pipec-dev/pipec/internal/model/graph"
	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes/internal/lower"
)

// Bytes in a number.
const (
	half   = 2
	single = 4
)

func gradBytes(job *spec.Job) int64 { return graph.Bytes(1, graph.BitsOf(job.Training.GradDType)) }

// Bucket is the weights of one unit, on one device, that the same devices have copies of.
type Bucket struct {
	Unit                    ir.UnitID
	Place                   int
	Group                   ir.Group // DP or ExpertDP
	Params                  int64
	Quantized               int64 // of them, those that are multiplied in a narrower type
	Frozen, FrozenQuantized int64 // of each, those that are not trained

	matrices []matrices
	padding  float64 // once Muon's matrices are dealt, the fullest device's share of them over the mean
}

// Trained is the parameters of b that have a gradient.
func (b Bucket) Trained() int64 { return b.Params - b.Frozen }

// Add gives b more parameters.
func (b *Bucket) Add(params int64, frozen bool) {
	b.Params += params
	if frozen {
		b.Frozen += params
	}
}

func (b *Bucket) addOp(op *ir.Op) {
	w := op.Weight
	b.Add(op.Params, w.Frozen)
	if !op.MultipliesByWeight() {
		return
	}
	if op.Bits < graph.Half {
		b.Quantized += w.Size()
	}
	if op.Bits < graph.Half && w.Frozen {
		b.FrozenQuantized += w.Size()
	}
	if !w.Frozen && !w.Vocabulary {
		b.matrices = append(b.matrices, matrices{Weight: w})
	}
}

// Table is the bucket of an embedding table alone.
func Table(job *spec.Job) Bucket {
	b := Bucket{Group: ir.DP}
	b.Add(int64(job.PaddedVocab()/job.Parallel.TP)*int64(job.Model.Hidden), job.Tuning().Freezes(ir.EmbeddingUnit))
	return b
}

// Name is the module path of b's weights.
func (b Bucket) Name() string {
	if b.Group == ir.ExpertDP {
		return b.Unit.String() + "/moe/experts"
	}
	return b.Unit.String()
}

// Holds reports whether op uses weights of b.
func (b Bucket) Holds(op *ir.Op) bool {
	return op.Params > 0 && op.Place == b.Place && op.Weight.Group == b.Group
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
			buckets = append(buckets, Bucket{Unit: op.Owner, Place: op.Place, Group: op.Weight.Group})
		}
		buckets[k].addOp(op)
	}
	return buckets
}

// Copies is how many devices of a pipeline rank share one copy of what ZeRO shards of b. Without HSDP that is all that hold it.
func (b Bucket) Copies(job *spec.Job) int {
	p := &job.Parallel
	if b.Group == ir.ExpertDP {
		return p.ExpertDP() / p.Replicas()
	}
	return p.DP * p.CP / p.Replicas()
}

// share is how many of some parameters of b a device keeps, of something that ZeRO shards from the given level on.
func (b Bucket) share(job *spec.Job, params int64, level int) int64 {
	if lower.ShardLevel(job) < level {
		return params
	}
	n := int64(b.Copies(job))
	return (params + n - 1) / n
}

func (b Bucket) op(kind ir.Kind, name string, bytes int64) ir.Op {
	op := ir.Op{Kind: kind, Phase: ir.Update, Unit: b.Unit.String(), Owner: b.Unit, Place: b.Place, Name: name, Width: half, Bytes: bytes}
	if b.Group == ir.ExpertDP {
		op.Name = "moe/experts/" + name
	}
	return op
}

// Reduce is the transfer that sums b's gradients over its copies.
func (b Bucket) Reduce(job *spec.Job) ir.Op {
	params, scatters := b.padded(job)
	op := b.op(ir.AllReduce, "grad_sync", params*gradBytes(job))
	op.Group = b.Group
	if scatters {
		op.Kind = ir.ReduceScatter
	}
	return op
}

// Sums is the transfers that sum b's gradients once a step: over its copies, unless every
// micro-batch has done that, and then under HSDP over the replicas.
func (b Bucket) Sums(job *spec.Job) (ops []ir.Op) {
	if b.Trained() > 0 && b.Copies(job) > 1 && lower.ShardLevel(job) < 2 {
		ops = append(ops, b.Reduce(job))
	}
	if op, ok := b.SumShards(job); ok && !b.SumsShardsAtOnce(job) {
		ops = append(ops, op)
	}
	return ops
}

// SumShards is HSDP's sum of a shard of b's gradients over the devices that hold the same one, if there is such a sum.
func (b Bucket) SumShards(job *spec.Job) (ir.Op, bool) {
	op := b.op(ir.AllReduce, "replica_grad_sync", b.TwinBytes(job))
	op.Group = ir.Replicas
	return op, b.Trained() > 0 && job.Parallel.Replicas() > 1
}

// SumsShardsAtOnce reports whether that sum follows every micro-batch's scatter, as in PyTorch. Megatron makes it once a step.
func (b Bucket) SumsShardsAtOnce(job *spec.Job) bool {
	return lower.ShardLevel(job) >= 2 && b.Copies(job) > 1 && job.Software.Framework() == "torch"
}

// Regather is the transfer that makes b's new weights whole once a step, if there is one.
func (b Bucket) Regather(job *spec.Job) (ir.Op, bool) {
	level := lower.ShardLevel(job)
	if job.Parallel.ZeRO < 3 { // frozen weights are whole all along
		b.Params, _ = b.padded(job)
		b.Quantized -= b.FrozenQuantized
	}
	return b.Gather(job), b.Params > 0 && b.Copies(job) > 1 && (level == 1 || level == 2)
}

// Gather is the transfer that makes b's weights whole from their shards.
func (b Bucket) Gather(job *spec.Job) ir.Op {
	op := b.op(ir.AllGather, "weight_gather", b.GatherBytes(job))
	op.Group = b.Group
	return op
}

// TwinBytes is the size of b's gradients once they have been summed over its copies.
func (b Bucket) TwinBytes(job *spec.Job) int64 {
	return b.share(job, b.Trained(), 1) * gradBytes(job)
}

// GradNorm is the all-reduce in which every device waits for every other before it steps.
func GradNorm() ir.Op {
	return ir.Op{Kind: ir.AllReduce, Phase: ir.Update, Name: "grad_norm", Group: ir.World, Width: single, Bytes: single}
}

// HostTurn is the host's wait for the gradient norm. It then logs the step and fetches the next batch.
func HostTurn() ir.Op { return ir.Op{Kind: ir.Sync, Phase: ir.Update, Name: "read_grad_norm"} }

// Twin is the all-reduce of gradients that this rank and peer both have.
func Twin(bytes int64, peer int) ir.Op {
	return ir.Op{Kind: ir.AllReduce, Phase: ir.Update, Name: "shared_grad_sync", Group: ir.Twin, Peer: peer, Width: half, Bytes: bytes}
}
