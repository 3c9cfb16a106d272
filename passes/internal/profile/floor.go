package profile

import (
	"slices"
	"time"

	"github.com/pipec-dev/pipec/internal/model/graph"
	"github.com/pipec-dev/pipec/internal/model/layers"
	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/passes/internal/lower"
	"github.com/pipec-dev/pipec/passes/internal/optim"
)

// Floor is the least that a micro-batch can take in a unit, in any order of its ops.
type Floor struct {
	Woven, Apart time.Duration // with its forward beside another's backward, and without
	Buckets      []optim.Bucket
}

// Floor is that of the best dispatcher, and counts what ZeRO 2 and 3 send for every micro-batch.
func (p *Profile) Floor(c *Class) Floor {
	least := p.FloorUnder(c, layers.Dispatchers[0])
	if c.hasExperts() {
		for _, dispatch := range p.Dispatchers()[1:] {
			f := p.FloorUnder(c, dispatch)
			least.Woven, least.Apart = min(least.Woven, f.Woven), min(least.Apart, f.Apart)
		}
	}
	var sends time.Duration
	for _, b := range least.Buckets {
		level := lower.ShardLevel(p.Job)
		if op := b.Reduce(p.Job); level >= 2 && b.Copies(p.Job) > 1 && b.Trained() > 0 {
			sends += p.HW.Price(&op, 0).Time
		}
		if op := b.Gather(p.Job); level == 3 && b.Copies(p.Job) > 1 {
			sends += p.HW.Price(&op, 0).Time
		}
	}
	least.Woven, least.Apart = max(least.Woven, sends), max(least.Apart, sends)
	return least
}

// FloorUnder is that of a unit's own ops under one dispatcher. It needs them priced, but not ordered or replayed.
func (p *Profile) FloorUnder(c *Class, dispatch string) Floor {
	key := floorKey{c.key, dispatch}
	key.sizes = p.sizes(c.hasExperts(), 0) // it leaves out the weights' transfers, so any dp will do
	key.ZeRO = max(1, p.Job.Parallel.ZeRO) // but the stage decides how a dw adds to its sum, and when weights are cast
	if !c.hasExperts() {
		key.dispatch = ""
	}
	return p.tables.floors.Get(key, func() (f Floor) {
		config := lower.Config(p.Job, p.HW, dispatch)
		g := c.Unit.Alone(config)
		defer graph.Recycle(g)
		graph.Backward(config, g)
		f.Woven, f.Apart = p.leastTimes(g)
		f.Buckets = optim.Buckets(g)
		return f
	})
}

// leastTimes bounds a graph by its busiest lane, where a transfer also takes its drag from compute,
// and each direction by its longest path too. TP transfers are left off that, since tiles can hide them.
func (p *Profile) leastTimes(g *ir.Graph) (woven, apart time.Duration) {
	var lanes [2][ir.Lanes]time.Duration
	var path [2]time.Duration
	ready, made := make([]time.Duration, len(g.Tensors)), make([]int, len(g.Tensors))
	for i := range g.Ops {
		op := &g.Ops[i]
		if op.Group == ir.Pipeline {
			continue
		}
		cost, direction := p.HW.Price(op, 0), min(int(op.Phase), 1)
		lanes[direction][cost.Lane] += cost.Time
		lanes[direction][ir.ComputeLane] += time.Duration(min(cost.Drag, 1/float64(ir.Lanes)) * float64(cost.Time))
		var end time.Duration
		for _, t := range op.Reads {
			if made[t] == direction {
				end = max(end, ready[t])
			}
		}
		if op.Kind.Computes() || op.Group != ir.TP && op.Group != ir.ETP {
			end += cost.Time
		}
		for _, t := range op.Writes {
			ready[t], made[t] = end, direction
		}
		path[direction] = max(path[direction], end)
	}
	for lane := range ir.Lanes {
		woven = max(woven, lanes[0][lane]+lanes[1][lane])
	}
	return woven, max(path[0], slices.Max(lanes[0][:])) + max(path[1], slices.Max(lanes[1][:]))
}
