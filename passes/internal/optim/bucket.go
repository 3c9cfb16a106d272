// Package optim writes the work that is done on weights once a step: summing their gradients, the optimizer, and gathering them.
package optim

import (
	"github.com/pipec-dev/pipec/internal/model/graph"
	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/ir/spec"
)

// Bytes in a number.
const (
	half   = 2
	single = 4
)

func gradBytes(job *spec.Job) int64 { return graph.Bytes(1, graph.BitsOf(job.Training.GradDType)) }

// Bucket is the weights of one unit, on one device, that the same devices have copies of.
type Bucket struct {
	Unit      ir.UnitID
	Place     int
	Group     ir.Group // DP or ExpertDP
	Params    int64
	Quantized int64 // of them, those that are multiplied in a narrower type
}

// Table is the bucket of an embedding table alone.
func Table(job *spec.Job) Bucket {
	return Bucket{Group: ir.DP, Params: int64(job.PaddedVocab()/job.Parallel.TP) * int64(job.Model.Hidden)}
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
		buckets[k].Params += op.Params
		if op.MultipliesByWeight() && op.Bits < graph.Half {
			buckets[k].Quantized += op.Weight.Size()
		}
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

func (b Bucket) op(kind ir.Kind, name string, bytes int64) ir.Op {
	op := ir.Op{Kind: kind, Phase: ir.Update, Unit: b.Unit.String(), Owner: b.Unit, Place: b.Place, Name: name, Width: half, Bytes: bytes}
	if b.Group == ir.ExpertDP {
		op.Name = "moe/experts/" + name
	}
	return op
}

// Reduce is the transfer that sums b's gradients over its copies.
func (b Bucket) Reduce(job *spec.Job) ir.Op {
	op := b.op(ir.ReduceScatter, "grad_sync", b.Params*gradBytes(job))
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
	return b.share(job, 1) * gradBytes(job)
}

// GradNorm is the all-reduce in which every device waits for every other before it steps.
func GradNorm() ir.Op {
	return ir.Op{Kind: ir.AllReduce, Phase: ir.Update, Name: "grad_norm", Group: ir.World, Width: single, Bytes: single}
}

// Twin is the all-reduce of gradients that this rank and peer both have.
func Twin(bytes int64, peer int) ir.Op {
	return ir.Op{Kind: ir.AllReduce, Phase: ir.Update, Name: "shared_grad_sync", Group: ir.Twin, Peer: peer, Width: half, Bytes: bytes}
}
