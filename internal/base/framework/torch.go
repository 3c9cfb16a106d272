package framework

import (
	"errors"

	"github.com/pipec-dev/pipec/schedule"
)

// torch is PyTorch's pipeline runtime, which loads any order from a CSV, under torchtitan.
func (c *review) torch() {
	c.common()
	c.noPlacement()
	if s := c.Passes.Schedule; s.Set && s.Value.Kind == schedule.DualPipe {
		c.pass("schedule", "keeps each stage on one rank, and dualpipe holds two copies")
	} else if s.Set && s.Value.Order != nil {
		if refusal, ok := errors.AsType[*schedule.Refusal](schedule.PyTorch.Runs(s.Value.Order)); ok {
			c.pass("schedule", "%s", refusal.Reason)
		}
	}
	if c.woven() {
		c.pass("overlap", "runs a paired forward and backward one after the other, unless the model brings its own overlap")
	}
	if d := c.dispatch(); d == "hierarchical" || d == "allgather" {
		c.pass("dispatch", "has no %s dispatcher", d)
	}
	if p := c.rules("recompute", c.Passes.Recompute, 0); p.Full > 0 {
		c.pass("recompute", "recomputes every layer or none")
	}
	c.rules("swap", c.Passes.Swap, 0)
}
