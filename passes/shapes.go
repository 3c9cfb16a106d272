package passes

import (
	"slices"

	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes/internal/plan"
	"github.com/pipec-dev/pipec/passes/internal/weave"
	"github.com/pipec-dev/pipec/replay/hardware"
	"github.com/pipec-dev/pipec/schedule"
)

// shapes is the classes of a replica's micro-batches. Each class has a job whose micro-batches all have its shape.
type shapes struct {
	jobs    []*spec.Job // the commonest first
	classOf []int       // for each micro-batch
}

// compilation returns that of the commonest shape. It has taken every other shape's stages through their passes.
func (s *shapes) compilation(hw *hardware.Model, p *plan.Plan) (*compilation, error) {
	c := newCompilation(s.jobs[0], hw, p, weave.Effort)
	c.classOf = s.classOf
	for _, job := range s.jobs[1:] {
		other := newCompilation(job, hw, p, 0)
		other.unchecked = true // the program's check covers its graphs
		if err := other.run("split", nil); err != nil {
			return nil, err
		}
		c.others = append(c.others, other)
	}
	return c, nil
}

// replay runs the passes and the replay on a plan.
func (s *shapes) replay(hw *hardware.Model, p *plan.Plan) (*Result, error) {
	c, err := s.compilation(hw, p)
	if err == nil {
		err = c.run("", nil)
	}
	if err != nil {
		return nil, err
	}
	r, err := c.result()
	if err != nil {
		return nil, err
	}
	r.shapes, r.Packing.Classes = s, len(s.jobs)
	return r, nil
}

// stageFor returns a rank's copy of the stage of some work, in the shape of its micro-batch.
func (c *compilation) stageFor(rank int, w schedule.Work) *stage {
	if c.others == nil || c.classOf[w.Microbatch] == 0 {
		return c.stageOn(rank, w.Stage)
	}
	return c.others[c.classOf[w.Microbatch]-1].stageOn(rank, w.Stage)
}

// orderedLike returns the stage whose blocks some work runs. A framework issues a stage's ops in one order,
// whatever their sizes, so that is the commonest shape's, unless the passes gave the two different ops.
func (c *compilation) orderedLike(rank int, w schedule.Work) *stage {
	s := c.stageFor(rank, w)
	if s.like != nil {
		return s.like
	}
	s.like = c.stageOn(rank, w.Stage)
	sameOp := func(a, b ir.Op) bool { return a.Kind == b.Kind && a.Async == b.Async && slices.Equal(a.Reads, b.Reads) }
	if s.like != s && (!slices.EqualFunc(s.graph.Ops, s.like.graph.Ops, sameOp) || !slices.Equal(s.phases[schedule.Dw], s.like.phases[schedule.Dw])) {
		s.like = s
	}
	return s.like
}
