package passes

import (
	"fmt"
	"io"
	"slices"

	"github.com/pipec-dev/pipec/internal/model/graph"
	"github.com/pipec-dev/pipec/internal/model/layers"
	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes/internal/lower"
	"github.com/pipec-dev/pipec/passes/internal/optim"
	"github.com/pipec-dev/pipec/passes/internal/plan"
	"github.com/pipec-dev/pipec/replay/hardware"
)

// pass is one step from a job and a plan to a program. It has one of its two functions.
type pass struct {
	name           string
	each           func(*compilation, *stage) // rewrites one stage
	whole          func(*compilation)
	after, because string
}

// pipeline lists the passes in the order they run. The IR is checked after each.
var pipeline = []pass{
	{name: "place", whole: place},
	{name: "lower", each: lowerStage, after: "place", because: "a stage's ends decide what it sends and receives"},
	{name: "backward", each: deriveBackward},
	{name: "hostorder", each: coverSyncs, after: "backward", because: "gradients are derived in the model's own order"},
	{name: "recompute", each: recompute, after: "hostorder", because: "a recomputed layer repeats its syncs, and what covers them"},
	{name: "swap", each: swap, after: "recompute", because: "what is rebuilt need not be swapped"},
	{name: "shard", each: shard, after: "recompute", because: "recomputed ops need their weights too"},
	{name: "tile", each: tile, after: "recompute", because: "recomputed matmuls are tiled too"},
	{name: "price", each: price, after: "tile", because: "a tile has a cost of its own"},
	{name: "split", each: splitBackward},
	{name: "weave", whole: weaveBlocks, after: "split", because: "dw ops fill the gaps under transfers"},
	{name: "order", whole: order},
}

// A pass that is listed before one that it must follow is a bug, and stops every program and test.
func init() {
	if err := checkOrder(pipeline); err != nil {
		panic(err)
	}
}

func checkOrder(passes []pass) error {
	for i, p := range passes {
		if p.after != "" && !slices.ContainsFunc(passes[:i], func(q pass) bool { return q.name == p.after }) {
			return fmt.Errorf("the %s pass must follow %s: %s", p.name, p.after, p.because)
		}
	}
	return nil
}

// Names lists the passes in the order they run.
func Names() []string {
	names := make([]string, len(pipeline))
	for i, p := range pipeline {
		names[i] = p.name
	}
	return names
}

// compilation is what the passes read and write.
type compilation struct {
	job    *spec.Job
	hw     *hardware.Model
	config *graph.Config
	plan   *plan.Plan
	effort int // of the weave, for each block
	// unchecked says that the IR is not checked after each pass, as only a winner's need be.
	unchecked bool

	stages []*stage // by rank, then by number
	// Where micro-batches differ: each one's class, and the compilations of the classes after the first, which is this.
	classOf []int
	others  []*compilation

	blocks  map[blockKey]*ir.Block
	woven   []wovenBlock
	program *ir.Program
}

// stage is a rank's copy of a stage.
type stage struct {
	index, rank int
	prev, next  int // the ranks of the stages on either side
	in          layers.Stream
	units       []layers.Unit
	graph       *ir.Graph
	buckets     []optim.Bucket
	// The ops of each phase, as indices into the graph. Those that are
	// early fetch what its backward needs first, during the action before.
	phases [4][]int32
	early  []int32
	like   *stage // see orderedLike
}

// modules returns what rules choose for the unit at a place in s.
func (s *stage) modules(rules spec.Rules, place int) spec.Modules {
	if place >= len(s.units) {
		return 0
	}
	return lower.Rule(rules, s.units[place])
}

func newCompilation(job *spec.Job, hw *hardware.Model, p *plan.Plan, effort int) *compilation {
	return &compilation{job: job, hw: hw, plan: p, effort: effort, config: lower.Config(job, hw, p.Dispatch)}
}

// run takes c through the passes. If last names one, it stops there and writes the IR to dump, if that is not nil.
func (c *compilation) run(last string, dump io.Writer) error {
	for _, p := range pipeline {
		if p.whole != nil {
			p.whole(c)
		} else {
			for _, s := range c.stages {
				p.each(c, s)
			}
		}
		if err := c.check(); err != nil {
			return fmt.Errorf("the %s pass left the IR broken, which is a bug in pipec: %w", p.name, err)
		}
		if p.name == last && dump == nil {
			return nil
		}
		if p.name == last {
			return c.dump(dump)
		}
	}
	return nil
}

func (c *compilation) check() error {
	if c.unchecked {
		return nil
	}
	if c.program != nil {
		return c.program.Check()
	}
	for _, s := range c.stages {
		if s.graph == nil {
			continue
		}
		if err := s.graph.Check(); err != nil {
			return err
		}
	}
	return nil
}
