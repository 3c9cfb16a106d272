package passes_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes"
)

// realisticJob draws a published model on a cluster and under sizes that an engineer might try.
// It returns nil if those do not go together.
func realisticJob(r *rand.Rand) *spec.Job {
	model := pick(r, "llama-3-8b", "llama-3-70b", "llama-3-70b", "mixtral-8x7b", "qwen2-57b-a14b", "qwen3-235b-a22b", "deepseek-v3")
	pp, dp, mb := pick(r, 1, 2, 4, 4, 8, 16), pick(r, 4, 8, 16, 32, 64), pick(r, 1, 1, 2)
	kind := pick(r, "1f1b", "1f1b", "interleaved", "interleaved", "interleaved-fb", "zb-h1", "zb-v", "dualpipe-v")
	sets := []string{
		"model=" + model, "passes.schedule=" + kind, "framework=any",
		fmt.Sprintf("parallel={tp: %d, pp: %d, dp: %d, cp: %d}", pick(r, 1, 2, 4, 8), pp, dp, pick(r, 1, 1, 1, 2)),
		fmt.Sprintf("training={seq: %d, micro_batch: %d, global_batch: %d}", pick(r, 4096, 4096, 8192), mb, dp*mb*max(pp, 2)*pick(r, 2, 2, 4, 8)),
		"cluster={device: " + pick(r, "a100-80g", "h100", "h100", "h800", "b200", "ascend-910b3") + "}",
	}
	if pp == 1 {
		sets = append(sets, "parallel.zero="+pick(r, "1", "2", "3"))
	} else if kind == "interleaved" || kind == "interleaved-fb" {
		sets = append(sets, "parallel.vpp="+pick(r, "2", "2", "4"))
	}
	job, err := spec.Parse("job.yaml", nil, sets...)
	if err == nil && job.Model.MoE != nil {
		job, err = job.With("parallel.etp=1", "parallel.ep="+pick(r, "4", "8", "8", "16", "32", "64"))
	}
	if err != nil || job.Stages() > job.Model.Layers {
		return nil
	}
	return job
}

// The fast path and the replay agree on the plan that auto chooses. The search's margins rest on this.
// Run it with -jobs 200 -v for the errors.
func TestFastPathError(t *testing.T) {
	const usual, far = 0.02, 0.05
	t.Parallel()
	var errors []float64
	eachJob(3, 40, func(name string, random *rand.Rand) {
		var planner passes.Planner
		var replayed *passes.Outcome
		for replayed == nil || !replayed.Fits {
			if job := realisticJob(random); job != nil {
				if e, err := planner.Estimate(job); err == nil && e.Fits {
					replayed, _ = planner.Decide(t.Context(), job) // the sizes may not go with the schedule
				}
			}
		}
		e, err := planner.Estimate(replayed.Job)
		if err != nil {
			t.Fatal(err)
		}
		step, peak := e.StepTime.Seconds()/replayed.StepTime.Seconds()-1, float64(e.PeakMemory)/float64(replayed.PeakMemory)-1
		off := max(math.Abs(step), math.Abs(peak))
		errors = append(errors, off)
		if off > usual {
			t.Logf("%s: step %+.1f%%, peak %+.1f%%", name, 100*step, 100*peak)
		}
	})
	slices.Sort(errors)
	t.Logf("the median is %.2f%%, and the worst %.1f%%", 100*errors[len(errors)/2], 100*slices.Max(errors))
	for bound, share := range map[float64]float64{usual: 0.75, far: 0.92} {
		within, _ := slices.BinarySearch(errors, bound)
		t.Logf("%d of %d jobs are within %.0f%%", within, len(errors), 100*bound)
		if float64(within+1) < share*float64(len(errors)) {
			t.Errorf("that is under %.0f%% of them", 100*share)
		}
	}
}
