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

	"github.com/pipec-dev/pipec/internal/drivers"
	"github.com/pipec-dev/pipec/internal/drivers/launch"
	"github.com/pipec-dev/pipec/ir/spec"
)

var (
	formatJobs = flag.Int("format-jobs", 3, "random jobs to export to each of Megatron-Bridge, ms-swift and MindFormers")
	formatDir  = flag.String("format-dir", "", "a folder that keeps those exports")
)

const tiny = `
model: {layers: 9, hidden: 512, heads: 8, ffn: 2048, vocab: 8192, vocab_multiple: 1}
training: {seq: 512, global_batch: 64}
parallel: {tp: 2, pp: 2, dp: 4}
cluster: {device: h100}
`

const experts = "model.moe={experts: 8, top_k: 2, ffn: 256, shared_experts: 1, dense_layers: 1}|parallel.ep=4|parallel.etp=1"

// sayable holds, for each target, the settings that its format has words for. A random job picks one from each row.
var sayable = map[string][][]string{
	"bridge": slices.Concat(onMegatron, [][]string{
		{"", "model.tied_embeddings=true|model.mlp=gelu|model.norm=layer", "training.dropout=true", "training.grad_dtype=bf16"},
		{"", "", "training.lora={rank: 8, targets: [qkv, down]}", "training.optimizer=muon"},
	}),
	"swift": slices.Concat(onMegatron, [][]string{{"", "", "training.lora={rank: 8, per_expert: true}", "training.optimizer=muon", "training.freeze=[embedding]"}}),
	"mindformers": {
		{"cluster.device=ascend-910b3|software=mindformers"},
		{"", "model.kv_heads=4|model.qk_norm=true", "model.qkv_bias=true", "model.mla={kv_rank: 128, nope_dim: 64, rope_dim: 32, v_dim: 64}"},
		{"", experts, experts + "|training.routing.loss_scope=sequence|training.fused_kernels=false"},
		{"", "model.mtp_layers=1", "training.optimizer={offload: true}", "training.optimizer=muon", "training.micro_batch=2"},
		{"", "parallel.zero=0", "parallel.cp=2", "parallel.shard=2", "parallel.pp=1"},
		{"", "parallel.vpp=2", "passes.schedule=zb-v", "passes.schedule=gpipe"},
		{"", "passes.recompute=full", "passes.recompute=[activation]", "passes.recompute=[{layers: 0-1, modules: full}]"},
	},
}

var onMegatron = [][]string{
	{"", "model.kv_heads=4|model.qk_norm=true", "model.mla={q_rank: 256, kv_rank: 128, nope_dim: 64, rope_dim: 32, v_dim: 64}"},
	{"", experts, experts + "|passes.dispatch=deepep|training.routing.loss_scope=sequence", experts + "|parallel.vpp=2|passes.schedule=interleaved-fb"},
	{"", "model.mtp_layers=1", "training.dtype=fp8", "training.dtype=fp8|training.recipe=blockwise", "training.dtype=fp16", "training.optimizer={offload_share: 0.5}"},
	{"", "", "parallel.cp=2", "parallel.vpp=2", "software.graphs=[attention]", "software.attention=flash3"},
	{"", "passes.recompute=full", "passes.recompute=[norm]", "passes.swap=[attention]"},
}

// exportTo writes a job's export to a file, and returns the plan and the export with its path.
func exportTo(t *testing.T, to string, job *spec.Job) (*Plan, *launch.Exported, string) {
	t.Helper()
	plan, err := For(t.Context(), job, Target{Framework: drivers.Rules(to)})
	if err != nil {
		t.Fatal(err)
	}
	out, err := drivers.Named(to).Export(launch.Plan{Job: plan.Job})
	if err != nil {
		t.Fatal(err)
	}
	name := strings.ReplaceAll(t.Name(), "/", "-") + map[bool]string{true: ".yaml", false: ".txt"}[out.Nested]
	path := filepath.Join(*formatDir, name)
	if *formatDir == "" {
		path = filepath.Join(t.TempDir(), name)
	}
	if err := os.WriteFile(path, []byte(out.String()), 0o666); err != nil {
		t.Fatal(err)
	}
	return plan, out, path
}

// The plan must come back from the format's own words, and not from the comments beside them.
func TestOtherFormatsGiveTheSameStep(t *testing.T) {
	for to, rows := range sayable {
		rng := rand.New(rand.NewPCG(3, uint64(len(to))))
		for i := range *formatJobs {
			var sets []string
			for _, row := range rows {
				sets = append(sets, strings.FieldsFunc(row[rng.IntN(len(row))], func(r rune) bool { return r == '|' })...)
			}
			t.Run(fmt.Sprint(to, i), func(t *testing.T) {
				job, err := spec.Parse("job", []byte(tiny), sets...)
				if err != nil {
					t.Skip("these settings make no job:", err)
				}
				plan, out, path := exportTo(t, to, job)
				if back := compile(t, path); back.Timeline.Step != plan.StepTime || out.Inexact {
					t.Errorf("%v: %v became %v through\n%s", sets, plan.StepTime, back.Timeline.Step, out)
				}
			})
		}
	}
}

func TestALaunchGoesOutAsItCameIn(t *testing.T) {
	for _, c := range []struct{ file, to, set, has, lacks string }{
		{"swift.sh", "swift", "name=a", "--model Qwen/Qwen3-30B-A3B-Instruct-2507|--lr 1e-5|--dataset chat.jsonl", "--set model"},
		{"swift.sh", "swift", "training.seq=2048", "--max_length 2048", "4096"},
		{"run_config.yaml", "bridge", "name=a", "model.rotary_base=1000000|model.layernorm_epsilon=1.0e-06|++mixed_precision.fp8_recipe=mxfp8", "--set model"},
		{"config.yaml", "bridge", "name=a", "++model.vocab_size=|++model.ffn_hidden_size=4096", "--set model.vocab"},
		{"run_config.yaml", "megatron", "name=a", "--rotary-base 1000000|--norm-epsilon 1.0e-06", "Left for you"},
		{"mindformers.yaml", "mindformers", "name=a", "offset: [[1, 1], [1, 0]]|rope_theta: 1000000|recompute: [[2, 0], [1, 0]]", "--set model"},
		{"mindformers.yaml", "mindformers", "model.hidden=2048", "hidden_size: 2048|rope_theta: 1000000", "--set model"},
	} {
		job, err := drivers.Load(filepath.Join("..", "testdata", c.file), "cluster.device="+map[bool]string{true: "ascend-910b3", false: "b200"}[c.to == "mindformers"], c.set)
		if err != nil {
			t.Fatal(err)
		}
		plan, out, path := exportTo(t, c.to, job)
		for words := range strings.SplitSeq(c.has, "|") {
			if !strings.Contains(out.String(), words) || strings.Contains(out.String(), c.lacks) {
				t.Errorf("%s with %s should have %s and not %s:\n%s", c.file, c.set, words, c.lacks, out)
			}
		}
		if back := compile(t, path); back.Timeline.Step != plan.StepTime {
			t.Errorf("%s with %s: %v became %v", c.file, c.set, plan.StepTime, back.Timeline.Step)
		}
	}
}

func TestPlanOnlyLeavesTheModelOut(t *testing.T) {
	for to := range sayable {
		job, err := spec.Parse("job", []byte(tiny), "framework="+drivers.Rules(to))
		if err != nil {
			t.Fatal(err)
		}
		plan, _, _ := exportTo(t, to, job)
		out, err := drivers.Named(to).Export(launch.Plan{Job: plan.Job, PlanOnly: true})
		if err != nil || strings.Contains(out.String(), "512") || !strings.Contains(out.String(), "recompute") {
			t.Errorf("%s: %v\n%s", to, err, out)
		}
	}
}
