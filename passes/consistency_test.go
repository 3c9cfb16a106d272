package passes_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/pipec-dev/pipec/internal/tools/testenv"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes"
)

var (
	firstJob = flag.Int("first", 0, "the number of the first seeded job")
	jobCount = flag.Int("jobs", 0, "how many seeded jobs to try, in place of the usual few")
)

// eachJob calls try for each seeded job: a few, more in a thorough run, or as many as -jobs says.
func eachJob(few, thorough int, try func(name string, random *rand.Rand)) int {
	count := few
	if *jobCount > 0 {
		count = *jobCount
	} else if testenv.Thorough() {
		count = thorough
	}
	for n := *firstJob; n < *firstJob+count; n++ {
		try(fmt.Sprint("job ", n), rand.New(rand.NewPCG(uint64(n), 18)))
	}
	return count
}

// smallJob draws a job whose passes are all on auto. Half have the less usual options.
func smallJob(r *rand.Rand) (sets []string) {
	set := func(format string, args ...any) { sets = append(sets, fmt.Sprintf(format, args...)) }
	wide := r.IntN(2) == 0
	pp, dp, vpp, hidden, mb := pick(r, 1, 2, 2, 4, 4), pick(r, 1, 2, 4), pick(r, 1, 1, 2), pick(r, 1024, 2048, 4096), pick(r, 1, 1, 2)
	if pp == 1 {
		vpp = 1
	}
	layers, experts := pp*vpp*(1+r.IntN(3))+pick(r, 0, 0, 1), r.IntN(2) == 0
	set("model={layers: %d, hidden: %d, heads: %d, kv_heads: %d, ffn: %d, vocab: %d, tied_embeddings: %t}",
		layers, hidden, hidden/128, pick(r, 4, hidden/128), hidden*pick(r, 3, 4), pick(r, 8192, 32000, 128000), r.IntN(5) == 0)
	ep := min(dp, pick(r, 1, 2, 4))
	if wide {
		dp *= 2
	}
	set("parallel={tp: %d, pp: %d, vpp: %d, dp: %d, cp: %d}", pick(r, 1, 1, 2, 4), pp, vpp, dp, pick(r, 1, 1, 1, 2))
	set("training={seq: %d, micro_batch: %d, global_batch: %d}", pick(r, 2048, 4096, 8192), mb, dp*mb*pp*pick(r, 1, 2, 2, 3))
	set("cluster={device: {from: %s, memory: 1024GiB, reserve: 1GiB}, devices_per_node: %d, nic: %dGb/s}",
		pick(r, "a100-80g", "h100", "h800", "ascend-910b3"), pick(r, 4, 8), pick(r, 50, 100, 200, 400))
	if experts {
		set("model.moe={experts: %d, top_k: %d, ffn: %d, shared_experts: %d, dense_layers: %d}",
			pick(r, 8, 16), pick(r, 1, 2, 4), pick(r, 512, 1024, 2048), r.IntN(2), r.IntN(min(2, layers)))
		set("parallel.ep=%d", ep)
	}
	if experts && r.IntN(3) == 0 {
		sets = append(sets, mla, "model.kv_heads=null", fmt.Sprint("model.mtp_layers=", r.IntN(2)))
	}
	if wide {
		set("parallel.zero=%d", pick(r, 0, 1, 2, 3, 3))
		for _, rare := range []string{
			"training.flash_attention=false", "training.optimizer.offload=true", "training.optimizer_sync=post-validate",
			"training.routing.skew=1.3", "cluster.fabric=" + pick(r, "fat-tree", "dcn-plus", "hpn"),
		} {
			if r.IntN(5) == 0 {
				sets = append(sets, rare)
			}
		}
	}
	return append(sets, "passes=null", "framework=any")
}

// fixedChoices draws settings that each put a value in place of one auto.
func fixedChoices(r *rand.Rand, job *spec.Job) []string {
	list := []string{
		"passes.recompute=" + pick(r, "none", "full"), "passes.recompute=" + pick(r, "[activation]", "[norm, activation]", "[mlp]", "[moe]"),
		"passes.overlap=" + pick(r, "none", "[dp]", "[p2p]", "[dp, p2p]", "[tp, dp, p2p]"),
		pick(r, "passes.swap=none", "passes.split_backward=false", "passes.split_backward=true"),
	}
	if job.Model.MoE != nil {
		list = append(list, "passes.dispatch="+pick(r, "alltoall", "allgather", "hierarchical"))
	}
	stages := job.Stages()
	if stages == 1 {
		return list
	}
	kinds := []string{"gpipe", "1f1b", "zb-h1", "zb-h2", "zb-1p", "zb-2p"}
	if job.Parallel.VPP > 1 {
		kinds = []string{"interleaved", "interleaved-fb", "interleaved-zb", "looped-bfs", "zb-v", "v-half", "dualpipe-v"}
	}
	layout := make([]int, stages)
	for s := range layout {
		layout[s] = (job.Model.Layers + stages - 1 - s) / stages
	}
	if r.IntN(2) == 0 {
		layout[stages-1]--
		layout[r.IntN(stages-1)]++
	}
	return append(list, "passes.schedule="+pick(r, kinds...), "passes.schedule="+pick(r, kinds...),
		"passes.balance="+strings.ReplaceAll(fmt.Sprint(layout), " ", ","))
}

// On a device that is short of memory, auto fits whenever a fixed choice does. It is seldom slower than one, or than with less memory.
// Run it with -jobs 300 -v for the rates.
func TestAutoIsConsistent(t *testing.T) {
	const worst, usual = 0.07, 0.01
	t.Parallel()
	overUsual := 0
	count := eachJob(3, 30, func(name string, random *rand.Rand) {
		var planner passes.Planner
		try := func(job *spec.Job, sets ...string) *passes.Outcome {
			job, err := job.With(sets...)
			if err != nil {
				return nil
			}
			o, _ := planner.Decide(t.Context(), job) // a choice may not go with the job
			return o
		}
		sets := smallJob(random)
		roomy := try(parse(t, plain, sets...))
		bytes := float64(roomy.PeakMemory) * (0.5 + 0.65*random.Float64())
		memory := func(scale float64) string {
			return fmt.Sprintf("cluster.device.memory=%.0fMiB", (1024+bytes/(1<<20))*scale)
		}
		job := parse(t, plain, append(sets, memory(1))...)
		auto, behind := try(job), 0.0
		noWorse := func(what string, better, worse *passes.Outcome) {
			if worse == nil || !worse.Fits {
				return
			}
			gap := better.StepTime.Seconds()/worse.StepTime.Seconds() - 1
			behind = max(behind, gap)
			if !better.Fits || gap > worst {
				t.Errorf("%s: %s: %+.1f%%, fits: %t\n%s", name, what, 100*gap, better.Fits, job.YAML())
			} else if gap > usual {
				t.Logf("%s: %s: %+.1f%%", name, what, 100*gap)
			}
		}
		noWorse("ample memory", roomy, auto)
		if more := memory(pick(random, 1.02, 1.1, 1.3)); auto.Fits {
			noWorse(more, try(job, more), auto)
		}
		for _, fixed := range fixedChoices(random, job) {
			noWorse(fixed, auto, try(job, fixed))
		}
		if behind > usual {
			overUsual++
		}
	})
	t.Logf("%d of %d jobs are behind by over 1%%", overUsual, count)
	if overUsual > 1+count/20 {
		t.Error("that is over 5% of them")
	}
}
