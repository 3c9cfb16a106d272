package framework

import (
	"slices"
	"strconv"

	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/schedule"
)

func (c *review) mindspeed() {
	kind, shape := Kind(c.Job)
	swap := c.rules("swap", c.Passes.Swap, spec.Attention|spec.Probs)
	recompute := c.rules("recompute", c.Passes.Recompute, spec.Attention|spec.MLAQKV|spec.Norm|spec.Activation|spec.Permute|spec.MLP|spec.Experts)
	if recompute.Full != 0 && recompute.Modules&(spec.Attention|spec.MLP|spec.Experts) != 0 {
		c.pass("recompute", "cannot checkpoint both whole layers and %s", recompute.Modules&(spec.Attention|spec.MLP|spec.Experts))
	}
	if kind == schedule.DualPipeV {
		c.dualPipeV(shape)
	} else {
		c.ownSchedule(kind, shape)
		if c.splitAlone(kind) {
			c.pass("split_backward", "delays weight gradients only with the fb overlap or dualpipe-v")
		}
	}
	c.mindspeedAttention(recompute)
	c.mindspeedDispatch(recompute)
	if o := c.Passes.Overlap; o.Set && o.Value.TP && c.Parallel.TP > 1 && c.Training.DType == "fp8" {
		c.pass("overlap", "has the tp overlap only without Transformer Engine, which fp8 needs")
	}
	woven := c.weaving(kind)
	if woven {
		c.fbOverlap(kind)
	}
	if swap.Modules&spec.Probs != 0 && c.Passes.Overlap.Set && !woven {
		c.pass("swap", "swaps probs only with the fb overlap")
	}
	// Where --swap-attention is refused, MLA has a flag of its own, which needs both.
	both := c.Model.MLA != nil && (kind == schedule.DualPipeV || !c.Passes.Schedule.Set) && (woven || !c.Passes.Overlap.Set)
	if swap.Modules&spec.Attention != 0 && (woven || kind == schedule.DualPipeV) && !both {
		c.pass("swap", "swaps attention with dualpipe-v or the fb overlap only for MLA, and with both")
	}
}

func (c *review) dualPipeV(shape schedule.Shape) {
	switch {
	case shape.Ranks == 1:
		c.pass("schedule", "needs two or more ranks for dualpipe-v")
	case shape.Microbatches < 2*shape.Ranks:
		c.pass("schedule", "needs at least %d micro-batches for dualpipe-v on %d ranks, not %d", 2*shape.Ranks, shape.Ranks, shape.Microbatches)
	case c.Parallel.CP > 1 || c.Model.TiedEmbeddings:
		c.pass("schedule", "has no dualpipe-v with context parallelism or tied embeddings")
	case c.Passes.Overlap.Set && !c.Passes.Overlap.Value.P2P:
		c.pass("overlap", "always overlaps pipeline sends in dualpipe-v")
	case c.Passes.Overlap.Set && c.Passes.Overlap.Value.DP:
		c.pass("overlap", "cannot combine dualpipe-v and the dp overlap")
	}
	if _, _, ok := Slots(Layout(c.Job)); !ok {
		c.pass("balance", "keeps MTP on the last stage in dualpipe-v")
	}
}

func (c *review) mindspeedAttention(recompute Pattern) {
	m, p := &c.Model, &c.Parallel
	if recompute.Modules&spec.MLAQKV != 0 && p.TP > 1 && !p.SequenceParallel {
		c.pass("recompute", "needs sequence parallelism to recompute mla_qkv with tp above 1")
	}
	if p.CP > 1 && !c.Training.FlashAttention {
		c.object("training.flash_attention", "true", "always uses flash attention with cp above 1")
	}
	if p.CP > 1 && m.Window > 1 && m.Window < c.Training.Seq && !m.WindowChunked { // another cp is another cluster or batch, and so no fix
		c.object("parallel.cp", strconv.Itoa(p.CP), "has no sliding window with cp above 1")
	}
}

func (c *review) mindspeedDispatch(recompute Pattern) {
	p := &c.Parallel
	if d := c.dispatch(); (d == "allgather" || d == "hierarchical") && c.Training.Routing.Capacity > 0 {
		c.pass("dispatch", "has no capacity factor with the %s dispatcher", d)
	}
	if recompute.Modules&spec.Permute != 0 && p.ExpertRanks() == 1 {
		c.pass("recompute", "recomputes permute only with ep above 1")
	}
	switch node := c.Cluster.DevicesPerNode; c.dispatch() {
	case "deepep":
		c.pass("dispatch", "has no deepep dispatcher")
	case "allgather":
		if recompute.Modules&spec.Permute != 0 {
			c.pass("recompute", "recomputes permute only with an all-to-all dispatcher")
		}
	case "hierarchical":
		if p.ETP != 1 || p.ExpertRanks()%p.TP != 0 || p.TP == 1 || p.TP > node || p.ExpertRanks() <= node {
			c.pass("dispatch", "has the hierarchical dispatcher only with tp_extend_ep and 1 < tp ≤ node size < tp × ep")
		}
	}
}

func (c *review) fbOverlap(kind schedule.Kind) {
	if d := c.dispatch(); d == "allgather" || d == "hierarchical" {
		c.pass("dispatch", "needs the alltoall dispatcher for the fb overlap")
	}
	if c.hasExperts() && c.Parallel.ETP != 1 {
		c.pass(c.weavingKey(kind), "needs etp 1 for the fb overlap")
	}
	if pp := c.Parallel.PP; kind == schedule.InterleavedFB && pp > 1 && c.Microbatches() < 2*pp {
		c.pass("schedule", "needs at least %d micro-batches for interleaved-fb on %d ranks, not %d", 2*pp, pp, c.Microbatches())
	}
	if c.Passes.Overlap.Set && c.Passes.Overlap.Value.DP {
		c.pass("overlap", "cannot combine the fb and dp overlaps")
	}
	if split := c.Passes.SplitBackward; split.Set && !split.Value {
		c.pass("split_backward", "always splits dw from dx in the fb overlap")
	}
	layout := Layout(c.Job)
	if kind == schedule.InterleavedFB && !PadsWithEmptyLayers(c.Job) && slices.ContainsFunc(layout, func(s spec.Stage) bool { return s.Layers == 0 }) {
		c.pass("balance", "needs a decoder layer in every stage for the fb overlap")
	}
}

// PadsWithEmptyLayers reports whether MindSpeed takes a job's layout as --noop-layers.
// Otherwise it needs a layout string.
func PadsWithEmptyLayers(job *spec.Job) bool {
	layout := Layout(job)
	each, empty, ok := Slots(layout)
	if kind, _ := Kind(job); kind == schedule.InterleavedFB && len(layout) > 0 {
		return ok && empty == each-layout[len(layout)-1].Layers // all in the last stage
	}
	return ok
}
