package choice

import (
	"strconv"

	"github.com/pipec-dev/pipec/ir/spec"
)

// settings are the rows that auto and search leave alone. None of them changes the precision of the work.
var settings = []*Choice{
	fusedKernels(),
	setting("training.flash_attention", nil, func(job *spec.Job) string { return strconv.FormatBool(job.Training.FlashAttention) },
		offer{"true", "Fused attention never writes out its matrix of scores."}),
	setting("parallel.sequence_parallel", func(job *spec.Job) bool { return job.Parallel.TP > 1 },
		func(job *spec.Job) string { return strconv.FormatBool(job.Parallel.SequenceParallel) },
		offer{"true", "The tp devices then share the norms and their activations, for the same traffic."}),
	{
		Key: "parallel.zero", Scope: Setting, applies: func(job *spec.Job) bool { return Hideable(job).DP },
		Value: func(job *spec.Job) string { return strconv.Itoa(job.Parallel.ZeRO) }, Neighbours: otherShardings,
	},
	{
		Key: "parallel.shard", Scope: Setting, applies: func(job *spec.Job) bool { return job.Parallel.ZeRO > 0 && job.Parallel.DP > 1 },
		Value: func(job *spec.Job) string { return pick(shardsAll(job), "all", strconv.Itoa(job.Parallel.Shard)) }, Neighbours: otherShards,
	},
	setting("parallel.cp_exchange", func(job *spec.Job) bool { return job.Parallel.CP > 1 }, func(job *spec.Job) string { return job.Parallel.CPExchange },
		offer{"ring", "Keys and values then travel round a ring, beside the attention that uses them."},
		offer{"alltoall", "Tokens are then traded for heads once, and attention runs on whole sequences."}),
	setting("training.optimizer.offload", nil, func(job *spec.Job) string { return strconv.FormatBool(job.Training.Optimizer.Offload) },
		offer{"true", "The optimizer's state then lives on the host, and each update waits for it."},
		offer{"false", "The update then no longer waits for the host, and its state takes room on the device."}),
	setting("training.packing", func(job *spec.Job) bool { return job.Training.Documents != nil }, func(job *spec.Job) string { return job.Training.Packing },
		offer{"balanced", "The same documents are then dealt so that micro-batches and replicas wait less for each other."}),
	setting("training.routing.placement", func(job *spec.Job) bool {
		return hasExperts(job) && (job.Training.Routing.Skew > 1 || len(job.Training.Routing.Counts) > 0)
	}, func(job *spec.Job) string { return job.Training.Routing.Placement },
		offer{"balanced", "Busy experts then share a device with idle ones, and every device waits less for the busiest."}),
	setting("software.loss", func(job *spec.Job) bool { return job.Software.Framework() != "torch" }, loss, fusedLoss),
	setting("software.loss", func(job *spec.Job) bool { return job.Software.Framework() == "torch" }, loss,
		fusedLoss, offer{"chunked", "A chunked loss never holds all of the logits."}),
	setting("software.graphs", func(job *spec.Job) bool {
		return job.Cluster.Device.Family != "ascend" && !job.Software.Graphs.Covers(spec.GraphLayer)
	}, graphs,
		offer{"layer", "A CUDA graph launches a layer's kernels at once, so the device no longer waits for its host."}),
}

var fusedLoss = offer{"fused", "A fused loss makes fewer passes over the logits, and fewer copies of them."}

func loss(job *spec.Job) string { return job.Software.Loss }

func graphs(job *spec.Job) string {
	switch g := job.Software.Graphs; {
	case g == 0:
		return "none"
	case g.Covers(spec.GraphLayer):
		return pick(g.Covers(spec.GraphStep), "step", "layer")
	}
	return "parts of a layer"
}

// offer is a value, and why it may pay.
type offer struct{ value, why string }

func setting(key string, applies func(*spec.Job) bool, value func(*spec.Job) string, offers ...offer) *Choice {
	return &Choice{Key: key, Scope: Setting, applies: applies, Value: value, Neighbours: func(plan *spec.Job) (list []Change) {
		for _, o := range offers {
			if o.value != value(plan) {
				list = append(list, Change{Set: []string{key + "=" + o.value}, Why: o.why})
			}
		}
		return list
	}}
}

func fusedKernels() *Choice {
	c := setting("training.fused_kernels", nil, func(job *spec.Job) string { return strconv.FormatBool(job.Training.FusedKernels) },
		offer{"true", "Fused kernels read and write the activations fewer times."})
	c.Step = "fused_kernels"
	c.Copy = func(to, from *spec.Job) { to.Training.FusedKernels = from.Training.FusedKernels }
	c.Off = func(job *spec.Job) { job.Training.FusedKernels = false }
	c.Words = func(plan *spec.Job) string {
		return pick(plan.Training.FusedKernels, "permute, unpermute, loss and gradient accumulation", "none")
	}
	return c
}

func otherShardings(plan *spec.Job) (list []Change) {
	shares := [...]string{1: "the optimizer's state", "the gradients too", "the gradients and the weights too"}
	for level, what := range shares {
		set := []string{"parallel.zero=" + strconv.Itoa(level)}
		switch now := plan.Parallel.ZeRO; {
		case level > now:
			list = append(list, Change{Set: set, Why: "The data-parallel ranks then share " + what + ", and each holds a part."})
		case level < now && level > 0:
			list = append(list, Change{Set: set, Why: "Each device then holds more, and less travels for every micro-batch."})
		}
	}
	return list
}

func shardsAll(job *spec.Job) bool {
	return job.Parallel.Shard == 0 || job.Parallel.Shard >= job.Parallel.DP
}

// NodeShard is the parallel.shard that keeps each copy inside a node, or 0 if that is no choice at these sizes.
func NodeShard(job *spec.Job) int {
	par := &job.Parallel
	n := max(job.Cluster.DevicesPerNode, job.Cluster.Device.Domain) / (par.TP * par.CP)
	return pick(par.ZeRO >= 2 && n > 1 && n < par.DP && par.DP%n == 0, n, 0)
}

func otherShards(plan *spec.Job) (list []Change) {
	if n := NodeShard(plan); n > 0 && n != plan.Parallel.Shard {
		list = append(list, Change{Set: []string{"parallel.shard=" + strconv.Itoa(n)}, Why: "Weights and gradients then travel inside a node for each micro-batch, and between nodes once a step."})
	}
	if !shardsAll(plan) {
		list = append(list, Change{Set: []string{"parallel.shard=null"}, Why: "All the data-parallel ranks then share one copy, and each holds less."})
	}
	return list
}
