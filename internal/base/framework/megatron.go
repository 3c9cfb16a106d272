package framework

import (
	"errors"
	"slices"

	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/schedule"
)

// megatronFamily holds the rules that MindSpeed inherits from Megatron.
func (c *review) megatronFamily() {
	c.common()
	p := &c.Parallel
	if p.ZeRO > 1 && p.PP > 1 {
		c.object("parallel.zero", "1", "shards gradients and weights only without a pipeline")
	}
	if o := c.Training.Optimizer; p.ZeRO == 0 && (o.Offload || o.StateDType != "fp32") {
		c.object("parallel.zero", "1", "offloads or narrows the optimizer's state only where it is sharded")
	}
	if c.hasExperts() && p.TP > 1 && !p.SequenceParallel {
		c.object("parallel.sequence_parallel", "true", "needs sequence parallelism for experts with tp above 1")
	}
	switch order := c.Cluster.Placement.Order; order {
	case "", "auto", "tp-cp-ep-dp-pp":
	case "tp-cp-ep-pp-dp":
		if c.hasExperts() && p.PP > 1 && p.ExpertDP() != p.DP {
			c.object("cluster.placement.order", "auto", "maps pp before dp only where ep × etp equals tp × cp")
		}
	default:
		c.object("cluster.placement.order", "auto", "maps ranks as tp-cp-ep-dp-pp or tp-cp-ep-pp-dp, and not as %s", order)
	}
	if layout := Layout(c.Job); len(layout) > p.PP {
		if i := slices.IndexFunc(layout, func(s spec.Stage) bool { return s.MTP > 0 }); i >= 0 && i < len(layout)-p.PP {
			c.pass("balance", "needs MTP in a stage that is its rank's last")
		}
	}
}

// ownSchedule applies the rules of Megatron's three schedules.
func (c *review) ownSchedule(kind schedule.Kind, shape schedule.Shape) {
	if !c.Passes.Schedule.Set {
		return
	}
	if kind == "" {
		c.pass("schedule", "runs only its own kinds of schedule, and this order is none of them")
		return
	}
	if err := schedule.Megatron.Accepts(kind, shape); err != nil {
		reason := "refuses the schedule: " + err.Error()
		if refusal, ok := errors.AsType[*schedule.Refusal](err); ok {
			reason = refusal.Error()[len(refusal.Framework)+1:]
		}
		c.pass("schedule", "%s", reason)
		return
	}
	overlap := c.Passes.Overlap
	if !overlap.Set {
		return
	}
	switch paired := kind == schedule.InterleavedFB; {
	case overlap.Value.FB && !paired:
		c.pass("overlap", "overlaps a forward with a backward only on a schedule that pairs them")
	case !overlap.Value.FB && paired:
		c.pass("overlap", "has interleaved-fb only with the fb overlap")
	}
	switch {
	case kind == schedule.OneFOneB && shape.Ranks > 1 && overlap.Value.P2P:
		c.pass("overlap", "overlaps pipeline sends only when it interleaves")
	case kind != schedule.OneFOneB && shape.Ranks == 2 && !overlap.Value.P2P:
		c.pass("overlap", "interleaves on two ranks only with the p2p overlap")
	}
}

// weaving reports whether the job overlaps forwards with backwards, and objects if it has no all-to-all to hide.
func (c *review) weaving(kind schedule.Kind) bool {
	if !c.woven() && kind != schedule.InterleavedFB {
		return false
	}
	if !c.hasExperts() || c.Parallel.ExpertRanks() == 1 {
		c.pass(c.weavingKey(kind), "overlaps a forward with a backward only with ep above 1")
	}
	return true
}

func (c *review) weavingKey(kind schedule.Kind) string {
	if kind == schedule.InterleavedFB {
		return "schedule"
	}
	return "overlap"
}

// splitAlone reports whether the job splits the backward, and is known not to weave.
func (c *review) splitAlone(kind schedule.Kind) bool {
	split := c.Passes.SplitBackward
	return split.Set && split.Value && (c.Passes.Overlap.Set && !c.woven() || kind != "" && !kind.Pairs())
}

func (c *review) megatron() {
	kind, shape := Kind(c.Job)
	c.ownSchedule(kind, shape)
	c.noPlacement()
	// A job with experts is told to turn sequence parallelism on.
	if p, o := &c.Parallel, c.Passes.Overlap; o.Set && o.Value.TP && p.TP > 1 && !p.SequenceParallel && !c.hasExperts() {
		c.pass("overlap", "overlaps tp transfers only with sequence parallelism")
	}
	if c.dispatch() == "hierarchical" {
		c.pass("dispatch", "has no hierarchical dispatcher")
	}
	if c.dispatch() == "deepep" && c.Training.Routing.Capacity > 0 {
		c.pass("dispatch", "cannot pad to a capacity with the deepep dispatcher")
	}
	if c.hasExperts() && c.Model.MLPBias && c.Parallel.ETP > 1 {
		c.object("parallel.etp", "1", "has experts with biases only at etp 1")
	}
	allowed, swappable := spec.Attention|spec.MLAQKV|spec.Norm|spec.MLP|spec.Experts, spec.Attention
	if c.hasExperts() { // its flags for the activation reach only the experts'
		allowed, swappable = allowed|spec.Activation, swappable|spec.Activation
	}
	recompute := c.rules("recompute", c.Passes.Recompute, allowed)
	if recompute.Full != 0 && recompute.Modules != 0 {
		c.pass("recompute", "recomputes either whole layers or modules, not both")
	}
	c.rules("swap", c.Passes.Swap, swappable)
	if c.splitAlone(kind) {
		c.pass("split_backward", "delays weight gradients only inside the fb overlap")
	}
	if !c.weaving(kind) {
		return
	}
	if c.Model.MTPLayers > 1 {
		c.pass(c.weavingKey(kind), "takes at most one MTP layer with the fb overlap")
	}
	if c.dispatch() == "allgather" {
		c.pass("dispatch", "needs the alltoall or deepep dispatcher for the fb overlap")
	}
	if recompute.Full != 0 || recompute.Modules&spec.Experts != 0 {
		c.pass("recompute", "cannot recompute whole layers or moe with the fb overlap")
	}
}
