package passes

import (
	"slices"

	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/schedule"
)

// part is one phase of a stage.
type part struct {
	stage *stage
	phase schedule.Phase
}

// blockKey is what a block holds. Its second part has no stage unless it is a weave.
type blockKey [2]part

// weaveBlocks builds a block for each distinct action of the schedule.
func weaveBlocks(c *compilation) {
	for rank, actions := range c.plan.Schedule.Ranks {
		for i := range actions {
			for _, a := range c.issued(&actions[i]) {
				c.block(c.key(rank, a))
			}
		}
	}
}

// issued is a, or its halves in turn if it is a pair that is not to be woven or cannot be.
func (c *compilation) issued(a *schedule.Action) []*schedule.Action {
	chained := a.Microbatch == a.With.Microbatch
	if !a.Paired || c.plan.Overlap.FB && !chained {
		return []*schedule.Action{a}
	}
	return []*schedule.Action{{Work: a.Work}, {Work: a.With}}
}

func (c *compilation) key(rank int, a *schedule.Action) blockKey {
	key := blockKey{{c.orderedLike(rank, a.Work), a.Phase}}
	if a.Paired {
		key[1] = part{c.orderedLike(rank, a.With), a.With.Phase}
	}
	return key
}

func (c *compilation) stageOn(rank int, index int32) *stage {
	i, _ := slices.BinarySearchFunc(c.stages, [2]int{rank, int(index)}, func(s *stage, want [2]int) int {
		if s.rank != want[0] {
			return s.rank - want[0]
		}
		return s.index - want[1]
	})
	return c.stages[i]
}

// block returns the order in which the ops of key are issued.
func (c *compilation) block(key blockKey) *ir.Block {
	if b := c.blocks[key]; b != nil {
		return b
	}
	b, free := &ir.Block{}, key[1].stage != nil
	for k, p := range key {
		if p.stage == nil {
			continue
		}
		for _, i := range p.stage.phases[p.phase] {
			op := &p.stage.graph.Ops[i]
			hides := c.mayHide(op, key) && !c.replaysExchange(p.stage, op)
			b.Slots = append(b.Slots, ir.Slot{Op: i, Part: uint8(k), Async: op.Async || hides})
			free = free || hides && (op.Kind != ir.Send || c.plan.Split && p.phase == schedule.Backward)
		}
	}
	if free {
		b.Slots = c.reorder(key, b.Slots)
	}
	if c.blocks == nil {
		c.blocks = map[blockKey]*ir.Block{}
	}
	c.blocks[key] = b
	return b
}

// mayHide reports whether the plan lets compute run beside op, in a block that holds key.
func (c *compilation) mayHide(op *ir.Op, key blockKey) bool {
	if !op.Kind.Transfers() {
		return false
	}
	overlap, woven := c.plan.Overlap, key[1].stage != nil
	underDw := c.plan.Split && key[0].phase == schedule.Backward && (overlap.TP || overlap.P2P || overlap.DP)
	switch op.Group {
	case ir.Pipeline:
		return overlap.P2P
	case ir.TP, ir.ETP:
		return overlap.TP || woven
	case ir.CP, ir.EP, ir.EPInner, ir.EPOuter:
		return overlap.FB || underDw
	}
	return false
}

// replaysExchange reports whether op takes tokens to or from their experts for a checkpoint. A framework
// runs that as one call, and so puts no other kernel beside it (Megatron-LM, pull request 6429).
func (c *compilation) replaysExchange(s *stage, op *ir.Op) bool {
	exchange := op.Group == ir.EP || op.Group == ir.EPInner || op.Group == ir.EPOuter
	return exchange && op.Phase == ir.Recompute && s.modules(c.plan.Recompute, op.Place)&(spec.Full|spec.Experts) != 0
}
