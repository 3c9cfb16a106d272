package passes_test

import (
	"strings"
	"testing"

	"github.com/pipec-dev/pipec/internal/show/report"
	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/passes"
	"github.com/pipec-dev/pipec/traces"
)

// dispatched is what a device sends between nodes in one forward dispatch of layer 10.
func dispatched(r *passes.Result) float64 {
	return total(r, func(op *ir.Op) float64 {
		if op.Unit == "layer10" && op.Phase == ir.Forward && strings.HasPrefix(op.Name, "moe/dispatch") {
			return float64(op.Cost.InterNodeBytes)
		}
		return 0
	}) / float64(r.Job.Microbatches())
}

// The figures are those of arXiv 2505.04519, or follow from its dimensions by hand.
func TestPangu(t *testing.T) {
	t.Parallel()
	job := panguJob(t)
	r := compile(t, job)
	rep := report.New(job, r)
	if !r.Fits || rep.Params.Total != 719_093_767_680 || rep.Microbatches != 64 || rep.Devices != 6144 {
		t.Errorf("fits %t, %d parameters, %d micro-batches, %d devices", r.Fits, rep.Params.Total, rep.Microbatches, rep.Devices)
	}
	near(t, "FLOPs a token", r.ModelFLOPs/(6144*4096), 277.9e9, 5e-4)
	near(t, "a hierarchical dispatch", dispatched(r), 47.2e6, 1e-3)
	if rep.SteadyOverlap < 0.90 || rep.OverlapRatio < 0.75 {
		t.Errorf("overlap hides %.3f in the steady state and %.3f in all, want 0.90 and 0.75", rep.SteadyOverlap, rep.OverlapRatio)
	}

	// What the report says recompute and swap free is what the replay finds without them.
	without := func(sets ...string) float64 {
		sets = append(sets, "passes.balance="+rep.Plan.Layout, "passes.overlap=["+strings.Join(rep.Plan.Overlap, ",")+"]")
		return float64(compile(t, panguJob(t, sets...)).Summary.Ranks[rep.Memory.Rank].PeakMemory)
	}
	unswapped := without("passes.swap=none")
	near(t, "what swap frees", float64(r.SwapFrees), unswapped-float64(rep.PeakMemoryBytes), 0.05)
	near(t, "what recompute frees", float64(r.RecomputeFrees), without("passes.swap=none", "passes.recompute=none")-unswapped, 0.05)
}

func TestDispatchers(t *testing.T) {
	t.Parallel()
	short := func(sets ...string) *passes.Result {
		return compile(t, panguJob(t, append(sets, "model.layers=14", "parallel.pp=2", "cluster.devices=768", "training.global_batch=384")...))
	}
	const tokens = 1024 * 7680 * 2 // bytes on a device
	for dispatch, want := range map[string]float64{
		"alltoall":     94.4e6,
		"hierarchical": 47.2e6,
		"allgather":    3 * tokens,                // each of 8 NICs takes its share of the other three nodes' tokens
		"deepep":       3 * (1 - 0.0965) * tokens, // top-8 misses a given node with probability C(192,8)/C(256,8)
	} {
		if got := dispatched(short("passes.dispatch=" + dispatch)); dispatch == "allgather" {
			if got < want {
				t.Errorf("an all-gather sends %.3g bytes between nodes, less than the %.3g that must cross", got, want)
			}
		} else {
			near(t, dispatch, got, want, 2e-3)
		}
	}
	// Gathering between nodes sends nodes-1 copies of a token, and an all-to-all nearly top_k.
	if got := short("passes.dispatch=auto").Job.Passes.Dispatch.Value; got != "hierarchical" {
		t.Errorf("on 4 nodes auto chose %s", got)
	}
	if got := short("passes.dispatch=auto", "parallel.ep=16").Job.Passes.Dispatch.Value; got != "alltoall" {
		t.Errorf("on 16 nodes, twice top_k, auto chose %s", got)
	}
}

func TestRecomputingPermuteRepeatsItsTransfers(t *testing.T) {
	count := func(recompute string) float64 {
		r := compile(t, parse(t, plain, moe, "parallel.dp=2", "parallel.ep=2", "passes.recompute="+recompute))
		return total(r, func(op *ir.Op) float64 {
			if op.Kind == ir.AllToAll {
				return 1
			}
			return 0
		}) / (5 * 4) // MoE layers × micro-batches
	}
	if kept, rebuilt := count("none"), count("[permute]"); kept != 4 || rebuilt != 5 {
		t.Errorf("a layer has %v all-to-alls, and %v with permute recomputed; want 4 and 5", kept, rebuilt)
	}
}

func TestEachModuleFreesMemory(t *testing.T) {
	run := func(sets ...string) *passes.Result {
		return compile(t, parse(t, plain, append(sets, moe, mla, "passes.schedule=gpipe", "training.flash_attention=false", "software.routing_weights=output")...))
	}
	for _, dtype := range []string{"training.dtype=bf16", "training.dtype=fp8"} {
		base := run(dtype)
		for _, module := range []string{"attention", "mla_kv", "mla_qkv", "norm", "activation", "permute", "mlp", "moe"} {
			r := run(dtype, "passes.recompute=["+module+"]")
			if r.Summary.Ranks[0].PeakMemory >= base.Summary.Ranks[0].PeakMemory || r.Summary.Mean.Recompute == 0 || r.Timeline.Step <= base.Timeline.Step {
				t.Errorf("with %s, recomputing %s does not trade time for memory", dtype, module)
			}
		}
	}
	base := run()
	for _, module := range []string{"attention", "activation", "probs"} {
		r := run("passes.swap=[" + module + "]")
		if r.Summary.Ranks[0].PeakMemory >= base.Summary.Ranks[0].PeakMemory || r.HostMemory == 0 || r.Summary.Comm[traces.Swap].Total == 0 {
			t.Errorf("swapping %s does not move memory to the host", module)
		}
	}
	if r := run("passes.swap=[probs]", "cluster.device={from: a100-80g, host_memory: 1MiB}"); r.Fits {
		t.Errorf("a job fits that keeps %d bytes on a host with room for 1 MiB", r.HostMemory)
	}
	// A host that steps Adam holds the weights, both moments and the gradients, all in fp32.
	if r := run("training.optimizer.offload=true"); r.HostMemory != 16*max(r.Params[0], r.Params[1]) || r.Timeline.Step <= base.Timeline.Step {
		t.Errorf("offloaded, the optimizer keeps %d bytes on the host, for %v parameters", r.HostMemory, r.Params)
	}
}

func TestEachOverlapHidesItsTraffic(t *testing.T) {
	run := func(overlap string) *traces.Summary {
		return compile(t, parse(t, plain, moe, "model.layers=8", "training.seq=8192", "training.global_batch=16", "parallel.tp=2", "parallel.dp=2", "parallel.ep=2",
			"parallel.vpp=2", "cluster.devices_per_node=2", "passes.schedule=interleaved-fb", "passes.overlap="+overlap)).Summary
	}
	none := run("none")
	if hidden := none.Comm[traces.EP].Hidden + none.Comm[traces.DP].Hidden; hidden != 0 {
		t.Errorf("with no overlap, compute hides %v", hidden)
	}
	for overlap, kind := range map[string]traces.Traffic{"[fb]": traces.EP, "[tp]": traces.TP, "[dp]": traces.DP, "[p2p]": traces.PP} {
		if s := run(overlap); s.Comm[kind].Hidden <= none.Comm[kind].Hidden || s.Step >= none.Step {
			t.Errorf("overlap %s hides %v of %v traffic, in a step of %v against %v", overlap, s.Comm[kind].Hidden, kind, s.Step, none.Step)
		}
	}
}

func TestUnevenRouting(t *testing.T) {
	run := func(routing string) *passes.Result {
		return compile(t, parse(t, plain, moe, "parallel.dp=4", "parallel.ep=4", "training.routing="+routing))
	}
	expertFLOPs := func(r *passes.Result) float64 {
		return total(r, func(op *ir.Op) float64 {
			if op.Kind == ir.GroupedMatmul {
				return float64(op.FLOPs)
			}
			return 0
		})
	}
	// The first device's four experts get 16 of 28 tokens. Dealt out, each device gets 4+1+1+1.
	const counts = "counts: [4, 4, 4, 4, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1]"
	even := run("{skew: 1}")
	for routing, load := range map[string]float64{
		"{skew: 1.5}": 1.5, "{" + counts + "}": 16.0 / 7, "{" + counts + ", placement: balanced}": 1, "{" + counts + ", capacity: 2}": 2,
	} {
		r := run(routing)
		near(t, routing+": the busiest device's work", expertFLOPs(r)/expertFLOPs(even), load, 1e-3)
		if load > 1 && r.Summary.Mean.Compute <= even.Summary.Mean.Compute {
			t.Errorf("%s is no slower than even routing", routing)
		}
	}
	// At twice the mean of 1.75, each of the four busy experts drops half a token.
	near(t, "the share dropped", run("{"+counts+", capacity: 2}").Routing.Dropped, 2.0/28, 1e-9)
	if r := run("{skew: 1.5, placement: balanced}").Routing; !r.Assumed || r.Placed >= 1.25 {
		t.Errorf("placement leaves a skew of 1.5 at %+v", r)
	}
}

// What a late dw reads is the same tensor whether it was kept or rebuilt, so rebuilding it cannot add to the peak.
func TestRecomputeAddsNoMemoryUnderALateDw(t *testing.T) {
	for _, zero := range []string{"1", "3"} {
		peak := func(recompute string) int64 {
			return compile(t, parse(t, plain, "parallel={pp: 4, dp: 2, zero: "+zero+"}", "model.layers=16", "training.global_batch=16",
				"passes.schedule=zb-h1", "passes.split_backward=true", "passes.recompute="+recompute)).Summary.PeakMemory
		}
		for _, module := range []string{"[norm]", "[activation]"} {
			if with, without := peak(module), peak("none"); with > without {
				t.Errorf("under ZeRO %s the peak is %d bytes with %s recomputed, and %d without", zero, with, module, without)
			}
		}
	}
}
