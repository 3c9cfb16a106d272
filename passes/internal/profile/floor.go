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
type floor struct {
	Woven, Apart time.Duration // with its forward beside another's backward, and without
	Buckets      []optim.Bucket
}

// Floor takes the best dispatcher's. It needs the unit's ops priced, but not ordered or replayed.
func (p *Profile) Floor(c *Class) floor {
	return p.tables.floors.Get(c.key, func() (least floor) {
		dispatchers := layers.Dispatchers[:1]
		if c.hasExperts() {
			dispatchers = p.Dispatchers()
		}
		for i, dispatch := range dispatchers {
			config := lower.Config(p.Job, p.HW, dispatch)
			g := c.Unit.Alone(config)
			graph.Backward(config, g)
			woven, apart := p.leastTimes(g)
			if i == 0 {
				least = floor{woven, apart, optim.Buckets(g)}
			}
			least.Woven, least.Apart = min(least.Woven, woven), min(least.Apart, apart)
		}
		return least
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
