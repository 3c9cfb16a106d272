package lower

import (
	"github.com/pipec-dev/pipec/internal/model/graph"
	"github.com/pipec-dev/pipec/ir/spec"
)

// lossKernel describes the cross-entropy that a job's software runs.
func lossKernel(s *spec.Software) graph.LossKernel {
	// One pass finds the maximum and the sum, one leaves the softmax, and backward scales that.
	fused := graph.LossKernel{Kept: graph.Half, Forward: 2 + 2 + 2, Backward: 2 + 2}
	switch {
	case s.Loss == "chunked": // torchtitan's recipes and FLA's kernel both take 8 chunks
		fused.Chunks = 8
		return fused
	case s.Loss == "fused" && s.LossDType == "bf16":
		return fused
	case s.Loss == "fused": // Megatron's compiled one makes an fp32 copy, and then the fp32 softmax
		return graph.LossKernel{Kept: graph.Single, Scratch: graph.Single, Forward: 6 + 8 + 8, Backward: 4 + 2}
	case s.Framework() == "torch":
		// PyTorch's casts to fp32 and keeps the log-softmax. Its backward fills one
		// fp32 gradient with zeros, makes another from it, and casts that.
		return graph.LossKernel{Kept: graph.Single, Scratch: 2 * graph.Single, Forward: 6 + 12, Backward: 4 + 16 + 6}
	}
	// Megatron's casts to fp32 and makes five passes in place (maximum, subtract, exp, sum, divide), and two on the way back.
	return graph.LossKernel{Kept: graph.Single, Forward: 6 + 4 + 8 + 8 + 4 + 8, Backward: 8 + 6}
}
