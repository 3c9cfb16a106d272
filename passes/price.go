package passes

import "github.com/pipec-dev/pipec/ir"

// price gives each op its cost on the hardware.
func price(c *compilation, s *stage) {
	for i := range s.graph.Ops {
		op := &s.graph.Ops[i]
		if op.Kind == ir.Send && op.Peer == s.rank {
			op.Kind, op.Name, op.Bytes = ir.Receive, "pipeline/hand_over", 0 // the next stage is on this device
		}
		op.Cost = c.hw.Price(op, s.rank)
		if op.Kind == ir.Receive && len(op.Reads) == 0 && !c.plan.Overlap.P2P {
			op.Cost = c.hw.Price(&ir.Op{Kind: ir.Sync}, s.rank) // the host waits for it too, as under Megatron's batch_p2p_sync
		}
	}
}
