package lower

import (
	"github.com/pipec-dev/pipec/internal/model/graph"
	"github.com/pipec-dev/pipec/internal/model/layers"
	"github.com/pipec-dev/pipec/ir"
)

// libraryWorkspace is what cuBLAS is given for one stream on Hopper and later, by PyTorch and by Transformer Engine.
const libraryWorkspace = 32 << 20

// Workspace is what every device holds all step beside its weights.
//
// The matmul library has a workspace for the forward's thread, one for the backward's and one of Transformer
// Engine's, and grouped matmuls run on four more streams. A fused dw adds straight to the sum of gradients
// but must still hand autograd a tensor, so Transformer Engine keeps one of each shape.
func Workspace(c *graph.Config, units []layers.Unit) int64 {
	streams, bodies, shapes := int64(3), map[layers.Body]bool{}, map[[2]int32]bool{}
	var standIns int64
	for _, u := range units {
		if u.Kind != ir.LayerUnit || bodies[u.Body] {
			continue
		}
		bodies[u.Body] = true
		for _, op := range u.Alone(c).Ops {
			if op.Kind == ir.GroupedMatmul {
				streams = 3 + 4
			}
			if shape := [2]int32{op.Weight.Rows, op.Weight.Cols}; c.FusedSums && op.MultipliesByWeight() && !op.Weight.Frozen && !shapes[shape] {
				shapes[shape] = true
				standIns += graph.Bytes(int64(shape[0])*int64(shape[1]), graph.Half)
			}
		}
	}
	return streams*libraryWorkspace + standIns
}
