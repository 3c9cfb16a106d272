package optim

import (
	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes/internal/lower"
)

// WeightBytes is what a device keeps of b's weights all step: those in half precision, and
// the quantized copies beside them or, with quantized_params, in their place.
func (b Bucket) WeightBytes(job *spec.Job) int64 {
	q := lower.Numerics(job)
	wide, copies := b.Params*half, q.Copies*q.Size(b.Quantized)
	switch {
	case lower.ShardLevel(job) == 3 && job.Software.Name == "torchtitan" && masterBytes(job) == single && !job.Training.Optimizer.Offload:
		// FSDP2's shard of a trained weight is the optimizer's own, which it casts for each gather.
		return b.share(job, b.Params-b.Trained(), 3) * half
	case lower.ShardLevel(job) == 3: // a shard of what is gathered
		return (b.GatherBytes(job)*b.share(job, b.Params, 3) + b.Params - 1) / b.Params
	case job.Training.QuantizedParams:
		return wide - b.Quantized*half + copies
	case q.CastsWeights:
		return wide
	}
	return wide + copies
}

// GatherBytes is the size of b's weights as they travel.
func (b Bucket) GatherBytes(job *spec.Job) int64 {
	q := lower.Numerics(job)
	if !job.Training.QuantizedParams || q.WeightsGatherWide {
		return b.Params * half
	}
	return (b.Params-b.Quantized)*half + q.Size(b.Quantized)
}

// quantize is the cast that makes the copies of b's new weights, if it is made once a step.
func (b Bucket) quantize(job *spec.Job) []ir.Op {
	q := lower.Numerics(job)
	b.Quantized -= b.FrozenQuantized // those were cast once, when they were loaded
	if b.Quantized == 0 || q.CastsWeights || lower.ShardLevel(job) == 3 {
		return nil
	}
	op := b.op(ir.Cast, "weight_cast", q.CastBytes(b.Quantized))
	op.Shape = ir.Shape{M: 1, N: int(b.Quantized)}
	return []ir.Op{op}
}

// masterBytes is the size of the optimizer's own copy of a weight.
func masterBytes(job *spec.Job) int64 {
	if job.Training.Optimizer.Offload && job.StepsOnCPU() { // PyTorch's Adam for the CPU has no other
		return single
	}
	switch job.Training.Optimizer.Master {
	case "none":
		return 0
	case "remainder":
		return half
	}
	return single
}
