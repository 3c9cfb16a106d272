package passes

import (
	"slices"

	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/passes/internal/weave"
	"github.com/pipec-dev/pipec/schedule"
)

// part is one phase of a stage.
type part struct {
	stage *stage
	phase schedule.Phase
}

// blockKey is what a block holds. Its second part has no stage unless it is a weave.
type blockKey [2]part

// wovenBlock is an order that has been found, for reuse by stages whose ops are the same.
type wovenBlock struct {
	nodes []weave.Node
	order []int32
}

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
	key := blockKey{{c.stageOn(rank, a.Stage), a.Phase}}
	if a.Paired {
		key[1] = part{c.stageOn(rank, a.With.Stage), a.With.Phase}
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
			hides := c.mayHide(op, key)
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

// reorder hands slots to the list scheduler.
func (c *compilation) reorder(key blockKey, slots []ir.Slot) []ir.Slot {
	nodes, first := make([]weave.Node, 0, len(slots)), len(key[0].stage.phases[key[0].phase])
	var pace []int32
	if key[1].stage != nil { // the backward is listed first, as the forward keeps pace with it
		slots = slices.Concat(slots[first:], slots[:first])
		nodes, pace = c.appendNodes(nodes, key[1].stage, slots[:len(slots)-first], nil)
	}
	nodes, _ = c.appendNodes(nodes, key[0].stage, slots[len(nodes):], pace)
	known := slices.IndexFunc(c.woven, func(w wovenBlock) bool { return slices.EqualFunc(w.nodes, nodes, weave.Node.Equal) })
	if known < 0 {
		order, _ := weave.Order(nodes, c.effort)
		known, c.woven = len(c.woven), append(c.woven, wovenBlock{nodes, order})
	}
	// A receive is put off until its part's next op, so that the other part need not wait for it.
	ordered := make([]ir.Slot, 0, len(slots))
	var receives [2][]ir.Slot
	for _, n := range c.woven[known].order {
		s := slots[n]
		if op := &key[s.Part].stage.graph.Ops[s.Op]; op.Kind == ir.Receive && len(op.Reads) == 0 {
			receives[s.Part] = append(receives[s.Part], s)
			continue
		}
		ordered = append(append(ordered, receives[s.Part]...), s)
		receives[s.Part] = nil
	}
	return ordered
}

// dwWindow is how many units backward may go on before a unit's dw ops have run. What they
// read stays in memory until then, so a long stage cannot leave them all for its end.
const dwWindow = 2

// appendNodes adds one part's slots, with their dependencies and what else holds them in place, and
// returns the node at which each unit begins. A forward is given its backward's as pace, and gets
// at most two units ahead of that, so that the one frees memory about as fast as the other fills it.
func (c *compilation) appendNodes(nodes []weave.Node, st *stage, slots []ir.Slot, pace []int32) (_ []weave.Node, begins []int32) {
	g := st.graph
	writers, nodeOf := g.Writers(), make([]int32, len(g.Ops)) // 1 + a node's index
	latest, gate := int32(-1), int32(-1)                      // the last node on the way to the output, and the last before this unit
	var dws []int32                                           // that nothing waits for yet
	first, place, begun := int32(len(nodes)), -1, -1
	for _, s := range slots {
		op, n := &g.Ops[s.Op], int32(len(nodes))
		node := weave.Node{Time: op.Cost.Time, Lane: op.Cost.Lane, Async: s.Async, Output: op.Kind == ir.Send}
		for _, t := range op.Reads {
			if w := nodeOf[writers[t]]; w > 0 {
				node.Deps = append(node.Deps, w-1)
			}
		}
		ahead := op.Kind == ir.Prefetch || op.Kind == ir.Offload || op.Cost.Lane == ir.SyncLane
		if ahead { // its pass has put it where it is to start
			gate = latest
		} else if op.Place != place && op.Kind != ir.Receive {
			place, gate = op.Place, latest
		}
		if len(node.Deps) == 0 && gate >= 0 { // or it would run first, and hold its memory throughout
			node.Deps = append(node.Deps, gate)
		}
		if op.Kind == ir.Sync {
			node.Latency, node.Eager = 2*op.Cost.Launch, !c.plan.HostOrder
		}
		if op.Phase == ir.Dw && op.Kind.Computes() {
			node.Filler, dws = c.plan.Split, append(dws, n)
		} else if !ahead && (op.Phase == ir.Forward || op.Phase == ir.Dx) {
			for len(dws) > 0 && c.waitsForDw(op, &g.Ops[slots[dws[0]-first].Op]) {
				node.Deps, dws = append(node.Deps, dws[0]), dws[1:]
			}
			if latest = n; op.Kind != ir.Receive && op.Place != begun {
				if k := len(begins)*len(pace)/max(len(st.units), 1) - 1; k >= 0 {
					node.Deps = append(node.Deps, pace[k])
				}
				begins, begun = append(begins, n), op.Place
			}
		}
		nodeOf[s.Op] = n + 1
		nodes = append(nodes, node)
	}
	return nodes, begins
}

// waitsForDw reports whether op must follow an earlier dw. Unsplit, a dw is part of
// its dx, and only that matmul's own collective can run beside it.
func (c *compilation) waitsForDw(op, dw *ir.Op) bool {
	if c.plan.Split {
		return dw.Place-op.Place >= dwWindow
	}
	return op.Group != ir.TP && op.Group != ir.ETP
}
