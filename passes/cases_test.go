package passes_test

import (
	"math/rand/v2"
	"testing"

	"github.com/pipec-dev/pipec/internal/tools/testenv"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes"
)

func plannerCase(t *testing.T, name string, sets ...string) *passes.Result {
	t.Helper()
	job, err := spec.Load(testenv.Shared(t, "cases", "planner", name), sets...)
	if err != nil {
		t.Fatal(err)
	}
	return compile(t, job)
}

func TestAutoOnTheHardCases(t *testing.T) {
	t.Parallel()
	// Two of them were sized without the loss's softmax and the matmul library's workspaces, and get room for those.
	for name, sets := range map[string][]string{
		"dense-and-moe.yaml":     {"passes.dispatch=deepep"},
		"p2p.json":               {"passes.overlap=[p2p]"},
		"runner-up.json":         {"passes.schedule=1f1b"},
		"v-min.json":             {"passes.schedule=v-min"},
		"tp-overlap-memory.yaml": {"passes.overlap=[dp]", "cluster.device={from: h100, memory: 92GiB}"},
		"full-recompute.json":    {"passes.recompute=full", "cluster.device.memory=3153MiB"},
	} {
		t.Run(name, func(t *testing.T) {
			fixed := plannerCase(t, name, sets...)
			if !fixed.Fits {
				t.Errorf("with %s it does not fit", sets[0])
			}
			noSlower(t, plannerCase(t, name, sets[1:]...), fixed)
		})
	}
}

func TestTPOverlapCostsLittleMemory(t *testing.T) {
	for _, name := range []string{"tp-overlap-memory.yaml", "zero3-tp-overlap.yaml"} {
		with, without := plannerCase(t, name, "passes.overlap=[tp, dp]"), plannerCase(t, name, "passes.overlap=[dp]")
		near(t, name, float64(with.Summary.PeakMemory), float64(without.Summary.PeakMemory), 0.03)
	}
}

// Where links are saturated, a shorter op can put the transfers in a worse order. That must stay rare and small.
func TestAFasterDeviceIsNoSlowerOnAFixedPlan(t *testing.T) {
	t.Parallel()
	slower := map[string]bool{}
	count := eachJob(3, 60, func(name string, random *rand.Rand) {
		planned := compile(t, parse(t, plain, append(smallJob(random), "framework=auto")...))
		for _, faster := range []func(*spec.Device){
			func(d *spec.Device) { d.TFLOPS *= 1.5 },
			func(d *spec.Device) { d.MemoryBandwidth *= 2 },
			func(d *spec.Device) { d.ScaleUp *= 2 },
		} {
			job := *planned.Job
			faster(&job.Cluster.Device)
			ratio := compile(t, &job).Timeline.Step.Seconds() / planned.Timeline.Step.Seconds()
			if ratio > 1.005 {
				slower[name] = true
			}
			if ratio > 1.04 {
				t.Errorf("%s takes %.3f times as long as\n%s", name, ratio, job.YAML())
			}
		}
	})
	if len(slower) > 1+count/50 {
		t.Errorf("of %d jobs, these are over 0.5%% slower: %v", count, slower)
	}
}
