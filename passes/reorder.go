package passes

import (
	"slices"

	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/passes/internal/weave"
)

// wovenBlock is an order that has been found, for reuse by stages whose ops are the same.
type wovenBlock struct {
	nodes []weave.Node
	order []int32
}

// reorder has the list scheduler order the slots of a block.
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

// appendNodes adds one part's slots to nodes, and returns too the node at which each of its units
// begins. A forward is given its backward's as pace. The scheduler sees time alone, so beside
// what an op reads, its node depends on whatever keeps the block's memory within bounds.
func (c *compilation) appendNodes(nodes []weave.Node, s *stage, slots []ir.Slot, pace []int32) ([]weave.Node, []int32) {
	g := s.graph
	writers, nodeOf := g.Writers(), make([]int32, len(g.Ops)) // 1 + a node's index
	t := tether{split: c.plan.Split, units: len(s.units), pace: pace, latest: -1, gate: -1, place: -1, begun: -1}
	t.read = make([]bool, len(g.Tensors))
	for i := range g.Ops {
		for _, x := range g.Ops[i].Reads {
			t.read[x] = true
		}
	}
	for _, slot := range slots {
		op := &g.Ops[slot.Op]
		node := weave.Node{Time: op.Cost.Time, Lane: op.Cost.Lane, Async: slot.Async, Output: op.Kind == ir.Send}
		free := true // it waits for nothing in the block, or only for weights, which are fetched ahead
		for _, x := range op.Reads {
			if w := nodeOf[writers[x]]; w > 0 {
				node.Deps, free = append(node.Deps, w-1), free && g.Tensors[x].Class == ir.Weights
			}
		}
		if op.Kind == ir.Sync { // the next launch must follow the host's wait too
			node.Latency, node.Eager = 2*op.Cost.Launch, !c.plan.HostOrder
		}
		t.tie(&node, int32(len(nodes)), op, free)
		nodes = append(nodes, node)
		nodeOf[slot.Op] = int32(len(nodes))
	}
	return nodes, t.begins
}

// dwWindow is how many units backward may go on before a unit's dw ops have run. What they
// read stays in memory until then, so a long stage cannot leave them all for its end.
const dwWindow = 2

// tether follows one part's ops in the graph's order, and ties each to the path that leads to its output.
type tether struct {
	split        bool
	units        int
	pace, begins []int32
	latest, gate int32 // the path's last node so far, and its last before the present unit
	place, begun int   // of the present unit, and of the last that the path has entered
	dws          []pending
	// Nothing in a block reads a sum of gradients, or the last results of a recomputed module. Left loose, those
	// would run at its end and hold their inputs until then, so each must end before backward leaves its place.
	loose []pending
	read  []bool // for each tensor, whether an op reads it
}

// pending is an op that nothing waits for yet.
type pending struct {
	node  int32
	place int
}

func (t *tether) tie(node *weave.Node, n int32, op *ir.Op, free bool) {
	placed := op.Kind == ir.Prefetch || op.Kind == ir.Offload || op.Cost.Lane == ir.SyncLane
	if placed { // its pass has put it where it is to start
		t.gate = t.latest
	} else if op.Place != t.place && op.Kind != ir.Receive {
		t.place, t.gate = op.Place, t.latest
	}
	if free && t.gate >= 0 { // or it would run first, and hold its memory throughout
		node.Deps = append(node.Deps, t.gate)
	}
	if op.Phase == ir.Dw && op.Kind.Computes() {
		node.Filler, t.dws = t.split, append(t.dws, pending{n, op.Place})
	}
	if op.Phase == ir.Dw && op.Cost.Lane == ir.SyncLane { // a sum of gradients may run beside the next unit
		t.loose = append(t.loose, pending{n, op.Place - 1})
	} else if op.Phase == ir.Recompute && !slices.ContainsFunc(op.Writes, func(x ir.TensorID) bool { return t.read[x] }) {
		t.loose = append(t.loose, pending{n, op.Place})
	}
	if placed || op.Phase != ir.Forward && op.Phase != ir.Dx {
		return
	}
	for len(t.dws) > 0 && t.waitsForDw(op) {
		node.Deps, t.dws = append(node.Deps, t.dws[0].node), t.dws[1:]
	}
	t.loose = slices.DeleteFunc(t.loose, func(p pending) bool {
		if p.place > op.Place {
			node.Deps = append(node.Deps, p.node)
		}
		return p.place > op.Place
	})
	t.latest = n
	if op.Kind != ir.Receive && op.Place != t.begun {
		// A forward gets at most two units ahead, so its backward frees memory about as fast as it fills it.
		if k := len(t.begins)*len(t.pace)/max(t.units, 1) - 1; k >= 0 {
			node.Deps = append(node.Deps, t.pace[k])
		}
		t.begins, t.begun = append(t.begins, n), op.Place
	}
}

// waitsForDw reports whether op must follow the oldest pending dw. Unsplit, a dw is
// part of its dx, and only that matmul's own collective can run beside it.
func (t *tether) waitsForDw(op *ir.Op) bool {
	if t.split {
		return t.dws[0].place-op.Place >= dwWindow
	}
	return op.Group != ir.TP && op.Group != ir.ETP
}
