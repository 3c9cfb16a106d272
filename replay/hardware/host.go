package hardware

import (
	"time"

	"github.com/pipec-dev/pipec/internal/model/module"
	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/ir/spec"
)

const (
	// tilesInCall is how many tiles of a matmul that is pipelined with its collective share one call.
	tilesInCall = 4
	// nativeCall is the cost of a launch from a library's own loop, over that of one from the framework.
	nativeCall = 0.5
	// graphCall is the host's work to replay one scope's graph, in launches: it copies the inputs in and wraps the outputs for autograd.
	graphCall = 3
)

// launch returns the host's time to issue op.
func (m *Model) launch(op *ir.Op) time.Duration {
	n, pieces := op.Kind.Info().Launches, float64(max(op.Pieces, 1))
	switch op.Kind {
	case ir.GroupedMatmul:
		n += m.c[expertLaunch] * float64(op.Shape.Batch)
	case ir.Route, ir.Permute, ir.Unpermute:
		n *= m.c[routingLaunches]
	case ir.AllToAll:
		if op.Async && op.Group == ir.EPInner { // the second hop of a kernel that makes two
			n = 0
		}
	}
	if op.Kind.Info().Tiles && op.Pieces > 0 {
		n = max(n/tilesInCall, nativeCall)
	}
	if m.graphs != 0 && m.captured(op) {
		n, pieces = 0, 1
		if m.graphs&spec.GraphStep == 0 && op.Kind == ir.Norm && op.Modules&module.Norm != 0 {
			n = graphCall // each scope begins with its sublayer's norm
		}
	}
	return duration(pieces * n * m.c[launchMicros] * micro)
}

// captured reports whether op is in a CUDA graph. The scopes are Megatron's.
func (m *Model) captured(op *ir.Op) bool {
	switch {
	case op.Phase == ir.Update:
		return false
	case m.graphs&spec.GraphStep != 0:
		return true
	case op.Owner.Kind != ir.LayerUnit && op.Owner.Kind != ir.MTPUnit, op.Group == ir.DP, op.Group == ir.ExpertDP:
		return false
	}
	switch op.Scope {
	case ir.MLPScope:
		return m.graphs.Covers(spec.GraphMLP)
	case ir.MambaScope:
		return m.graphs.Covers(spec.GraphMamba)
	case ir.RouterScope, ir.SharedScope:
		return m.graphs.Covers(spec.GraphRouter)
	case ir.NoScope, ir.MixerScope, ir.VisionScope:
		return m.graphs.Covers(spec.GraphAttention)
	case ir.ExpertScope:
	}
	// A graph of the layer stops at a dropless dispatch, whose sizes the host must learn.
	return m.graphs&spec.GraphMoE != 0 || m.graphs&spec.GraphLayer != 0 && m.padded
}
