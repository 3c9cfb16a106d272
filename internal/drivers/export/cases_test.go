package export

import (
	"flag"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/pipec-dev/pipec/internal/base/framework"
	"github.com/pipec-dev/pipec/internal/drivers"
	"github.com/pipec-dev/pipec/internal/tools/testenv"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes"
)

var every = flag.Bool("every", false, "plan every model preset and every example, and not only some")

// mismatches gives what each case's export, or its refusal, must say. A leading ! is for what its flags must lack.
var mismatches = map[string]string{
	"megatron-a2a-kv-heads":      "key heads divide by cp|--cp-comm-type p2p",
	"megatron-a2a-seq":           "seq to divide by 2 × cp|!--seq-length",
	"megatron-cp-unfused":        "only with flash attention|!--attention-backend unfused",
	"megatron-deepep-ep1":        "ep × etp above 1|!--moe-flex-dispatcher-backend",
	"megatron-mla-hidden":        "--kv-channels",
	"megatron-mtp-kind":          "gives MTP experts",
	"megatron-ring-sinks":        "sinks in a ring|--cp-comm-type a2a",
	"megatron-ring-window":       "sliding window|--cp-comm-type a2a",
	"megatron-v100-moe":          "--num-experts|!--moe-grouped-gemm",
	"mindspeed-allgather-fusion": "no fused permute|--moe-token-dispatcher-type alltoall",
	"mindspeed-alternating-moe":  "never changes the model|!--num-layers",
	"mindspeed-first-k":          "fewer leading dense layers|--noop-layers",
	"mindspeed-fp16-moe":         "--fp16|!--moe-grouped-gemm",
	"mindspeed-kv-below-tp":      "key heads to divide by tp|!--num-layers",
	"mindspeed-layout-dense":     "builds others",
	"mindspeed-mtp-stage":        "MTP on the last stage|!--pipeline-model-parallel-layout",
	"mindspeed-norm-layout":      "cannot recompute norm|!--pipeline-model-parallel-layout",
	"mindspeed-placement":        "does not move experts|!--enable-expert-placement",
	"mindspeed-qk-norm":          "qwen3_spec",
	"mindspeed-shared-gate":      "qwen2_moe_spec",
	"mindspeed-sinks":            "no attention sinks|!--num-layers",
	"mindspeed-state-bf16":       "no optimizer state in bf16|!--exp-avg-dtype",
	"mindspeed-swap-probs":       "the backward then fails|!--moe-unperm2-mem-optim-swap",
	"mindspeed-zero3":            "--use-custom-fsdp|--no-gradient-accumulation-fusion",
	"mindspeed-zero3-fb":         "--use-custom-fsdp|!--moe-fb-overlap",
	"torch-ep-cuda-graphs":       "key heads to divide by tp",
}

func TestKnownMismatches(t *testing.T) {
	for name, wants := range mismatches {
		job, err := drivers.Load(testenv.Shared(t, "cases", "export", name+".yaml"))
		if err != nil {
			t.Fatal(err)
		}
		plan, err := For(t.Context(), job, Target{Framework: job.Framework})
		said := fmt.Sprint(err)
		if err == nil {
			said = write(t, job.Framework, plan).String()
		}
		for _, want := range split(wants) {
			if unwanted, not := strings.CutPrefix(want, "!"); not && strings.Contains(said, "\n"+unwanted) || !not && !strings.Contains(said, want) {
				t.Errorf("%s: want %s in\n%s", name, want, said)
			}
		}
	}
}

// Megatron's builder has 926,686,208 more parameters on MTP's rank than a model without its table and norm.
func TestMTPHasATableOfItsOwn(t *testing.T) {
	path := testenv.Shared(t, "cases", "export", "megatron-mtp-table.yaml")
	if got := compile(t, path, "passes.recompute=none", "passes.swap=none").Params[2]; got != 2_671_744_000 {
		t.Errorf("rank 2 has %d parameters", got)
	}
}

// minimal returns a job that says no more than it must, on enough devices for its model.
func minimal(t *testing.T, model, device string) *spec.Job {
	t.Helper()
	job, err := spec.Parse("job", []byte("training: {seq: 1024, global_batch: 256}"), "model="+model, "cluster.device="+device)
	if err != nil {
		t.Fatal(err)
	}
	m, pp, ep := &job.Model, 1, 1
	for m.MoE != nil && ep < 32 && m.MoE.Experts%(2*ep) == 0 {
		ep *= 2
	}
	const perDevice = 3e9 // parameters that leave room for activations
	for float64(m.Params().Total)/float64(pp*ep) > perDevice && 2*pp <= min(m.Layers, 32) {
		pp *= 2
	}
	job, err = job.With(fmt.Sprintf("parallel={pp: %d, ep: %d, dp: %d}", pp, ep, max(ep, 8)))
	if err != nil {
		t.Fatal(err)
	}
	return job
}

func TestAMinimalJobRunsOnItsFrameworkOrSaysWhyNot(t *testing.T) {
	tally := map[string]int{}
	for _, preset := range spec.Presets() {
		if preset.Kind != "model" || !*every && !slices.Contains([]string{"llama-3-8b", "deepseek-v2-lite"}, preset.Name) {
			continue
		}
		for device, name := range map[string]string{"h100": "megatron", "ascend-910b3": "mindspeed"} {
			job := minimal(t, preset.Name, device)
			plan, err := new(passes.Planner).Decide(t.Context(), job)
			if err != nil {
				t.Fatal(preset.Name, err)
			}
			given, left := framework.Objections(name, job), framework.Objections(name, plan.Job)
			switch {
			case plan.Job.Framework == name && len(left) == 0:
				tally[name+" runs"]++
				if out := write(t, name, &Plan{Outcome: plan}); out.Inexact {
					t.Errorf("%s on %s: %v", preset.Name, device, out.Warnings)
				}
			case len(given) > 0 && strings.HasPrefix(given[0].Key, "model."):
				tally[name+" lacks a part of the model"]++
			case !plan.Fits:
				tally[name+" has no room"]++
			default:
				t.Errorf("%s on %s is planned for %s, with %v", preset.Name, device, plan.Job.Framework, left)
			}
		}
	}
	t.Log(tally)
}

func TestEveryExampleExportsToItsFramework(t *testing.T) {
	paths, _ := filepath.Glob(testenv.Root("examples", "*.yaml"))
	for _, path := range paths {
		if !*every && !slices.Contains([]string{"small.yaml", "lora.yaml"}, filepath.Base(path)) {
			continue
		}
		job, err := drivers.Load(path)
		if err != nil {
			t.Fatal(err)
		}
		to := drivers.Usual(job)
		plan := planFor(t, to, job)
		back := compile(t, save(t, "flags.txt", write(t, to, plan).String()))
		if back.Timeline.Step != plan.StepTime || !plan.Fits {
			t.Errorf("%s to %s: %v became %v; fits: %v", path, to, plan.StepTime, back.Timeline.Step, plan.Fits)
		}
	}
}
