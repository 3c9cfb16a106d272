package lower

import (
	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/ir/spec"
)

// Widen is the copy of b's 16-bit gradients to fp32, and its size, which is 0 if none is made.
// Megatron copies all of them before it steps any, and they live until the step is over.
func (b Bucket) Widen(job *spec.Job) (ir.Op, int64) {
	if Width(job.Training.GradDType) == single || job.Training.Optimizer.Offload {
		return ir.Op{}, 0
	}
	n := b.share(job, 1)
	op := b.op(ir.Cast, "grad_cast", n*(half+single))
	op.Shape = ir.Shape{M: 1, N: int(n)}
	return op, n * single
}
