package plan

import (
	"errors"
	"slices"
	"time"

	"github.com/pipec-dev/pipec/internal/model/graph"
	"github.com/pipec-dev/pipec/internal/model/layers"
	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/passes/internal/lower"
	"github.com/pipec-dev/pipec/passes/internal/optim"
	"github.com/pipec-dev/pipec/schedule"
)

// ErrTooSlow is returned for a plan that takes longer than its cutoff.
var ErrTooSlow = errors.New("the plan is slower than the cutoff")

// floor is the least that a micro-batch can take in a unit, in any order of its ops.
type floor struct {
	woven, apart time.Duration // with its forward beside another's backward, and without
	buckets      []optim.Bucket
}

// floor takes the best dispatcher's. It needs the unit's ops priced, but not ordered or replayed.
func (p *Planner) floor(c *class) floor {
	return p.tables.floors.get(c.key, func() (least floor) {
		dispatchers := layers.Dispatchers[:1]
		if c.hasExperts() {
			dispatchers = Dispatchers(p.job, p.epNodes())
		}
		for i, dispatch := range dispatchers {
			config := lower.Config(p.job, p.hw, dispatch)
			g := c.unit.Alone(config)
			graph.Backward(config, g)
			woven, apart := p.leastTimes(g)
			if i == 0 {
				least = floor{woven, apart, optim.Buckets(g)}
			}
			least.woven, least.apart = min(least.woven, woven), min(least.apart, apart)
		}
		return least
	})
}

// leastTimes bounds a graph by its busiest lane, where a transfer also takes its drag from compute,
// and each direction by its longest path too. TP transfers are left off that, since tiles can hide them.
func (p *Planner) leastTimes(g *ir.Graph) (woven, apart time.Duration) {
	var lanes [2][ir.Lanes]time.Duration
	var path [2]time.Duration
	ready, made := make([]time.Duration, len(g.Tensors)), make([]int, len(g.Tensors))
	for i := range g.Ops {
		op := &g.Ops[i]
		if op.Group == ir.Pipeline {
			continue
		}
		cost, direction := p.hw.Price(op, 0), min(int(op.Phase), 1)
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

// Bound returns a step time and a peak below which the job cannot go, whatever auto chooses: those
// of the busiest rank with no bubble and nothing recomputed, and of the weights and their state.
func (p *Planner) Bound() (step time.Duration, peak int64) {
	s := p.job.Passes.Schedule
	_, pairs := Traits(s.Value)
	var all weights
	step = p.busiest(func(c *class) time.Duration {
		f := p.floor(c)
		all.add(p.update(f.buckets...), c.count)
		if pairs || !s.Set {
			return f.woven
		}
		return f.apart
	})
	if p.job.Model.TiedEmbeddings {
		all.add(p.update(optim.Table(p.job)), -1)
	}
	if s.Value.Kind == schedule.DualPipe {
		all.resident *= 2
	}
	return step, p.workspace + all.resident/int64(p.job.Parallel.PP)
}

// busiest is the least work that the busiest rank can have: the mean, and whole layers.
func (p *Planner) busiest(work func(c *class) time.Duration) time.Duration {
	var all, lightest time.Duration
	for i := range p.classes {
		c := &p.classes[i]
		each := work(c)
		all += each * time.Duration(c.count)
		if c.unit.Kind == ir.LayerUnit && (lightest == 0 || each < lightest) {
			lightest = each
		}
	}
	ranks := p.job.Parallel.PP
	layers := (p.job.Model.Layers + ranks - 1) / ranks
	if p.job.Passes.Schedule.Value.Kind == schedule.DualPipe { // a rank has half of each of two stages
		layers = 0
	}
	return max(all/time.Duration(ranks), lightest*time.Duration(layers)) * time.Duration(p.job.Microbatches())
}

// unhindered is the busiest rank's time in a mode, as measured, if every forward were woven.
func (p *Planner) unhindered(mode Mode) time.Duration {
	return p.busiest(func(c *class) time.Duration {
		price := p.price(c, c.fixed, mode)
		return price.cost - time.Duration((1-steadyShare)*float64(price.saved[0]+price.saved[1]))
	})
}

// unfitted is the time of a layout if memory were no object. Recompute and swap only add to it.
func (t *trial) unfitted(c cuts) time.Duration {
	unbound := *t
	unbound.unbound = true
	return unbound.try(c).Time
}
