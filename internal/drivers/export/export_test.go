package export

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/pipec-dev/pipec/internal/base/framework"
	"github.com/pipec-dev/pipec/internal/drivers"
	"github.com/pipec-dev/pipec/internal/drivers/launch"
	"github.com/pipec-dev/pipec/internal/tools/testenv"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes"
)

var (
	jobs = flag.Int("jobs", 12, "how many random jobs to export")
	seed = flag.Uint64("seed", 7, "of those jobs")
)

const small = `
name: "it's $(a) name\n--fp16"
model: {layers: 9, hidden: 1024, heads: 16, ffn: 4096, vocab: 32000}
training: {seq: 2048, global_batch: 72}
parallel: {tp: 2, pp: 4, dp: 8}
cluster: {device: {from: h100, memory: 40GiB}}
`

// choices are the settings that a random job picks one of each from.
var choices = [][]string{
	{"", "model.kv_heads=4", "model.mla={q_rank: 256, kv_rank: 128, nope_dim: 64, rope_dim: 32, v_dim: 64}", "model.window=512|model.window_layers=0-/2", "model.qk_norm=true"},
	{"", "model.moe={experts: 16, top_k: 2, ffn: 512, shared_experts: 1, dense_layers: 1}|parallel.ep=4|parallel.tp_extend_ep=true",
		"model.moe={experts: 16, top_k: 2, ffn: 512, also_dense: 0-/2}|parallel.ep=4|training.routing.skew=1.3",
		"model.moe={experts: 16, top_k: 2, ffn: 512}|parallel.ep=4|parallel.etp=1|passes.dispatch=hybridep|training.routing.loss_scope=dp_group",
		"model.moe={experts: 16, top_k: 1, ffn: 512}|parallel.ep=2|training.routing={capacity: 1.5, loss_scope: sequence}"},
	{"", "", "model.mtp_layers=1", "model.sandwich_norm=true", "model.tied_embeddings=true|model.mlp=gelu|model.norm=layer|model.positions=2048"},
	{"", "training.dtype=fp8", "training.dtype=fp8|training.recipe=blockwise|training.quantized_params=true", "training.dtype=fp4", "training.dtype=fp16",
		"training.grad_dtype=bf16|training.fused_kernels=false", "training.dropout=true|training.flash_attention=false"},
	{"", "", "training.optimizer={offload_share: 0.5, state_dtype: bf16}", "training.optimizer=muon", "training.optimizer.master=remainder|training.dtype=bf16|training.recipe=null|training.quantized_params=null", "training.lora=16"},
	{"", "", "software.graphs=[attention]", "software.graphs=step", "software.deterministic=true", "software.loss=unfused", "training.documents=512"},
	{"", "", "parallel.zero=0", "parallel.zero=2", "parallel.cp=2", "parallel.shard=4", "training.optimizer_sync=post-validate"},
	{"", "parallel.vpp=2", "parallel.vpp=2|passes.schedule=interleaved-fb", "passes.schedule=dualpipe-v", "passes.schedule=zb-h1", "parallel.pp=1"},
	{"", "", "passes.recompute=full", "passes.recompute=by_op", "passes.recompute=[norm, activation]", "passes.swap=[attention]", "passes.recompute=[{layers: 0-2, modules: full}]"},
}

func split(sets string) []string {
	return strings.FieldsFunc(sets, func(r rune) bool { return r == '|' })
}

// A random job is either refused for a key that no setting mends, or exported as flags that the
// framework's parser has, and that import reads as a job of the same step with no new objection.
func TestExportThenImportGivesTheSameStep(t *testing.T) {
	rng, targets, exported := rand.New(rand.NewPCG(*seed, 7)), drivers.Targets(), 0
	for i := range *jobs {
		var picked []string
		for _, options := range choices {
			picked = append(picked, options[rng.IntN(len(options))])
		}
		sets, to := split(strings.Join(picked, "|")), targets[i%len(targets)]
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			t.Logf("%s: %q", to, sets)
			job, rules := parse(t, sets...), drivers.Rules(to)
			plan, err := For(t.Context(), job, Target{Framework: rules})
			if err != nil {
				if !slices.ContainsFunc(framework.Objections(rules, job), func(o framework.Objection) bool { return o.Blocks() && o.Fix == "" }) {
					t.Error(err)
				}
				return
			}
			exported++
			out := write(t, to, plan)
			for _, words := range out.Flags {
				if fault := framework.FlagFault(to, words); fault != "" && (to == "megatron" || to == "mindspeed") {
					t.Errorf("it %s", fault)
				}
			}
			back := compile(t, save(t, map[string]string{"mindformers": "config.yaml", "torch": "plan.py"}[to], out.String()))
			if back.Timeline.Step != plan.StepTime || back.Job.Name != job.Name || !slices.Equal(framework.Objections(rules, back.Job), plan.Standing) {
				t.Errorf("%v became %v with %v, from\n%s\nby\n%s\nto\n%s", plan.StepTime, back.Timeline.Step, framework.Objections(rules, back.Job), plan.Job.YAML(), out, back.Job.YAML())
			}
		})
	}
	t.Logf("%d of %d were exported", exported, *jobs)
}

// Each expected flag or variable is one that the framework's argument checks ask for beside the others.
func TestFlagsComeWithWhatTheyNeed(t *testing.T) {
	const (
		moe = "model.moe={experts: 16, top_k: 1, ffn: 512}|parallel.ep=8|parallel.etp=1|"
		mla = "model.mla={kv_rank: 128, nope_dim: 64, rope_dim: 32, v_dim: 64}|"
	)
	for _, c := range [][3]string{
		{"megatron", moe + "model.mlp_bias=true", "--moe-router-pre-softmax|--no-bias-dropout-fusion|CUDA_DEVICE_MAX_CONNECTIONS=1 torchrun"},
		{"megatron", "training.dtype=fp8|training.recipe=tensorwise|passes.recompute=[norm]", "--fp8-recipe tensorwise|--recompute-modules layernorm"},
		{"megatron", "parallel.pp=1|parallel.zero=3", "--ckpt-format fsdp_dtensor|--megatron-fsdp-main-grads-dtype fp32|: torchrun"},
		{"megatron", "passes.swap=[attention]", "NVTE_CPU_OFFLOAD_V1=1"},
		{"megatron", "parallel.cp=2|cluster.placement.order=tp-cp-ep-pp-dp", "--use-tp-pp-dp-mapping|--expert-tensor-parallel-size 4"},
		{"megatron", "software.graphs=step", "--cuda-graph-impl full_iteration|--no-check-for-nan-in-loss-and-grad"},
		{"megatron", "training.optimizer.offload_share=0.25", "--use-precision-aware-optimizer|--optimizer-offload-fraction 0.25"},
		{"megatron", "training.lora=8", "these train every weight"},
		{"mindspeed", "passes.overlap=[tp]", "--use-ascend-coc|--transformer-impl local"},
		{"mindspeed", mla + "passes.recompute=[mla_qkv]", "deepseek_spec layer_spec|--mla-mm-split|--mla-up-proj-tp-overlap"},
		{"mindspeed", moe + "training.lora=8", "--lora-r 8|--moe-token-dispatcher-type alltoall_seq"},
	} {
		out := write(t, c[0], planFor(t, c[0], parse(t, split(c[1])...)))
		for _, want := range split(c[2]) {
			if !strings.Contains(out.String(), want) {
				t.Errorf("%s lacks %s:\n%s", c[1], want, out)
			}
		}
	}
}

// Megatron interleaves only on two or more ranks, and with as many micro-batches.
func TestOneStageARankWhereNothingInterleaves(t *testing.T) {
	for _, set := range []string{"parallel.pp=1", "training.global_batch=16"} {
		if plan := planFor(t, "megatron", parse(t, "parallel.vpp=2", set)); plan.Job.Parallel.VPP != 1 || plan.Exact() {
			t.Errorf("%s gives vpp %d, with the objections %v", set, plan.Job.Parallel.VPP, plan.Mended)
		}
	}
}

func TestAFlagThatThePlanRulesOutIsLeftOut(t *testing.T) {
	flags := write(t, "megatron", planFor(t, "megatron", parse(t, "model.moe={experts: 16, top_k: 2, ffn: 512, shared_experts: 1}", "parallel.ep=8", "passes.dispatch=alltoall")))
	path := save(t, "flags.txt", flags.String()+"--moe-shared-expert-overlap\n")
	for sets, kept := range map[string]bool{"passes.recompute=full": true, "passes=null|parallel.vpp=2|passes.schedule=interleaved-fb": false} {
		job, err := drivers.Load(path, split(sets)...)
		if err != nil {
			t.Fatal(err)
		}
		out := write(t, "megatron", planFor(t, "megatron", job))
		if strings.Contains(out.String(), "\n--moe-shared-expert-overlap") != kept || strings.Contains(out.String(), "It is left out") == kept {
			t.Errorf("%s:\n%s", sets, out)
		}
	}
}

func TestAConfigGivesTheWholeArchitecture(t *testing.T) {
	config := save(t, "config.json", `{"model_type": "llama", "num_hidden_layers": 4, "hidden_size": 1024, "num_attention_heads": 16, "intermediate_size": 4096,
		"vocab_size": 32000, "rope_theta": 500000.0, "rms_norm_eps": 1e-06, "hidden_act": "silu", "rope_scaling": {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 2.0}}`)
	result := compile(t, save(t, "job.yaml", small), "model="+config, "parallel.pp=1")
	job, err := drivers.Load(save(t, "resolved.yaml", string(result.Job.YAML())))
	if err != nil {
		t.Fatal(err)
	}
	for to, c := range map[string]struct {
		want    string
		inexact bool
	}{
		"megatron":  {"--rotary-base 500000|--norm-epsilon 1e-06|--use-rope-scaling|has no such flag: the config's rope.low_freq_factor 2", true},
		"mindspeed": {"--rotary-base 500000|--norm-epsilon 1e-06|--rope-scaling-type llama3|--low-freq-factor 2", false},
	} {
		job.Framework = to
		out := write(t, to, planFor(t, to, job))
		for _, want := range split(c.want) {
			if !strings.Contains(out.String(), want) || out.Inexact != c.inexact || out.Left != nil {
				t.Errorf("want %s and inexact %v:\n%s", want, c.inexact, out)
			}
		}
	}
	if out := write(t, "megatron", planFor(t, "megatron", parse(t))); !strings.Contains(strings.Join(out.Left, " "), "RoPE") {
		t.Errorf("a job with no config leaves only %v", out.Left)
	}
}

func TestALaunchKeepsItsFlagsThroughAJobFile(t *testing.T) {
	path := testenv.Shared(t, "cases", "import", "round-trip.txt")
	flags, _ := os.ReadFile(path)
	resolved := compile(t, path, "cluster.device=gb200", "cluster.devices=8").Job.YAML()
	job, err := drivers.Load(save(t, "job.yaml", string(resolved)))
	if err != nil {
		t.Fatal(err)
	}
	plan := planFor(t, "megatron", job)
	out, lines := write(t, "megatron", plan), strings.Split(strings.TrimSpace(string(flags)), "\n")
	for flag := range strings.SplitSeq(lines[len(lines)-1], " --") {
		if !strings.Contains(out.String(), strings.TrimPrefix(flag, "--")+"\n") || out.Inexact || !plan.Exact() {
			t.Errorf("%s is lost, or %v:\n%s", flag, plan.Warnings(), out)
		}
	}
}

func parse(t *testing.T, sets ...string) *spec.Job {
	t.Helper()
	job, err := spec.Parse("job", []byte(small), sets...)
	if err != nil {
		t.Fatal(err)
	}
	return job
}

func planFor(t *testing.T, to string, job *spec.Job) *Plan {
	t.Helper()
	plan, err := For(t.Context(), job, Target{Framework: drivers.Rules(to)})
	if err != nil {
		t.Fatal(err)
	}
	return plan
}

// write exports a plan, with the plan's warnings.
func write(t *testing.T, to string, plan *Plan) *launch.Exported {
	t.Helper()
	var order strings.Builder
	if err := plan.Schedule.WriteCSV(&order); err != nil {
		t.Fatal(err)
	}
	out, err := drivers.Named(to).Export(launch.Plan{Job: plan.Job, Order: plan.Schedule, CSV: save(t, "order.csv", order.String())})
	if err != nil {
		t.Fatal(err)
	}
	out.Warnings = append(plan.Warnings(), out.Warnings...)
	return out
}

func save(t *testing.T, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "the-"+name)
	if err := os.WriteFile(path, []byte(text), 0o666); err != nil {
		t.Fatal(err)
	}
	return path
}

func compile(t *testing.T, path string, sets ...string) *passes.Result {
	t.Helper()
	job, err := drivers.Load(path, sets...)
	if err != nil {
		t.Fatal(err)
	}
	result, err := passes.Compile(job)
	if err != nil {
		t.Fatal(err)
	}
	return result
}
