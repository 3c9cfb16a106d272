package decode

import (
	"time"

	"github.com/pipec-dev/pipec/internal/model/graph"
	"github.com/pipec-dev/pipec/internal/model/layers"
	"github.com/pipec-dev/pipec/internal/model/opinfo"
	"github.com/pipec-dev/pipec/ir"
)

// pipeline lists the passes in the order they run.
var pipeline = []func(*compilation){lowerUnits, pickExperts, fuse, split, price, order}

// compilation is what the passes read and write.
type compilation struct {
	*server
	units    []layers.Unit
	requests []int       // of each micro-batch
	graphs   []*ir.Graph // the same
	program  *ir.Program
}

// compile takes some units through the passes.
func (s *server) compile(units []layers.Unit, batch int) *compilation {
	c := &compilation{server: s, units: units, requests: s.microbatches(batch)}
	for _, pass := range pipeline {
		pass(c)
	}
	return c
}

// ops yields every op, after the requests in its micro-batch.
func (c *compilation) ops(yield func(int, *ir.Op) bool) {
	for k, g := range c.graphs {
		for i := range g.Ops {
			if !yield(c.requests[k], &g.Ops[i]) {
				return
			}
		}
	}
}

func lowerUnits(c *compilation) {
	for _, requests := range c.requests {
		g := layers.Stage(c.config(requests), 0, c.units[0].In, c.units, 0, 0)
		if c.job.Model.TiedEmbeddings {
			layers.ShareTable(g, ir.HeadUnit)
		}
		c.graphs = append(c.graphs, g)
	}
}

// price gives each op its cost.
func price(c *compilation) {
	for _, op := range c.ops {
		if op.Kind == ir.Send { // the end of some units that are measured alone
			op.Kind, op.Bytes = ir.Receive, 0
		}
		op.Cost = c.hw.Price(op, 0)
	}
}

// weights is the bytes in the weights of the units.
func (c *compilation) weights() (bytes int64) {
	q := c.config(1).Quantized
	for i := range c.graphs[0].Ops {
		op := &c.graphs[0].Ops[i]
		narrow := int64(0)
		if op.MultipliesByWeight() && op.OperandBits() < graph.Half {
			narrow = min(op.Weight.Size(), op.Params)
		}
		bytes += q.Size(narrow) + graph.Bytes(op.Params-narrow, graph.Half)
	}
	return bytes
}

// costs divides a step that took so long.
func (c *compilation) costs(step time.Duration) Costs {
	costs := Costs{Transfers: step}
	for _, op := range c.ops {
		if !op.Kind.Computes() {
			continue
		}
		reading := *op
		reading.FLOPs = 0
		part := &costs.Small
		switch {
		case op.Kind == ir.StateStep:
			part = &costs.Cache
		case op.Kind.Info().Class == opinfo.Vector:
		case c.hw.Price(&reading, 0).Time < op.Cost.Time:
			part = &costs.Cores
		case op.MultipliesByWeight():
			part = &costs.Weights
		default:
			part = &costs.Cache
		}
		*part += op.Cost.Time
		costs.Transfers -= op.Cost.Time
	}
	return costs
}
