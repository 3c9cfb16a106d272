package hardware

import "github.com/pipec-dev/pipec/ir"

const (
	scanChunk  = 64 // tokens in one step of a scan's recurrence
	sparseRows = 64 // heads that sparse attention multiplies at once: fewer are padded
)

// scan returns the time of a chunked recurrence. All chunks are worked on at once, in small
// matmuls; but then the state passes from each to the next, which no more cores can shorten.
func (m *Model) scan(op *ir.Op, flops, stream float64) float64 {
	rate := m.Peak(2) * m.c[scanEfficiency] * m.clock
	switch op.Kind {
	case ir.ChannelDeltaRule:
		rate *= m.c[channelScanRate]
	case ir.StateScan:
		rate *= m.c[stateScanRate]
	}
	steps := float64(op.Shape.M) / scanChunk
	if op.Phase == ir.Dx || op.Phase == ir.Backward { // it rebuilds the states, and then passes their gradients back
		steps *= 2
		if op.Kind == ir.StateScan {
			rate *= m.c[scanBackwardRate]
		}
	}
	return max(flops/rate, stream/m.c[memoryEfficiency]) + steps*m.c[scanStepMicros]*micro
}

// sparse returns the time of an indexer's scores, or of attention over the keys that it picks.
func (m *Model) sparse(op *ir.Op, flops, stream float64) float64 {
	rate := m.Peak(max(op.Width, 1)) * m.c[indexEfficiency]
	if op.Kind == ir.SparseAttention {
		rate = m.Peak(2) * m.c[sparseEfficiency] * min(1, float64(op.Shape.M)/sparseRows)
	}
	return max(flops/(rate*m.clock), stream/m.c[memoryEfficiency])
}

// tuned returns the share of the memory's bandwidth that a kernel reaches which is written for one purpose.
func (m *Model) tuned(kind ir.Kind) float64 {
	switch kind {
	case ir.Conv:
		return m.c[convEfficiency]
	case ir.TopK:
		return m.c[topKEfficiency]
	}
	return m.c[memoryEfficiency]
}
