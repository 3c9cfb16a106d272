package export

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/pipec-dev/pipec/internal/base/framework"
	"github.com/pipec-dev/pipec/internal/drivers"
	"github.com/pipec-dev/pipec/internal/drivers/launch"
	"github.com/pipec-dev/pipec/internal/tools/testenv"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes"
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
	{"", "model.kv_heads=4", "model.mla={q_rank: 256, kv_rank: 128, nope_dim: 64, rope_dim: 32, v_dim: 64}", "model.window=512|model.window_layers=0-/2"},
	{"", "model.moe={experts: 16, top_k: 2, ffn: 512, shared_experts: 1, dense_layers: 2}|parallel.ep=8|parallel.tp_extend_ep=true",
		"model.moe={experts: 16, top_k: 2, ffn: 512, also_dense: 0-/2}|parallel.ep=4|training.routing.skew=1.3"},
	{"", "model.mtp_layers=1", "model.sandwich_norm=true", "model.tied_embeddings=true|model.mlp=gelu|model.norm=layer|model.positions=2048"},
	{"", "training.dtype=fp8", "training.grad_dtype=bf16|training.fused_kernels=false", "training.optimizer={offload: true, state_dtype: bf16}", "training.dropout=true|training.flash_attention=false"},
	{"", "", "parallel.zero=0", "parallel.zero=2", "parallel.cp=2", "training.optimizer_sync=post-validate"},
	{"", "parallel.vpp=2", "parallel.vpp=2|passes.schedule=interleaved-fb", "passes.schedule=dualpipe-v", "passes.schedule=zb-h1", "parallel.pp=1"},
	{"", "", "passes.recompute=full", "passes.recompute=[norm, activation]", "passes.swap=[attention]", "passes.recompute=[{layers: 0-2, modules: full}]"},
}

func TestExportThenImportGivesTheSameStep(t *testing.T) {
	rng, path := rand.New(rand.NewPCG(7, 7)), filepath.Join(t.TempDir(), "flags.txt")
	for i := range 16 {
		var picked []string
		for _, options := range choices {
			picked = append(picked, options[rng.IntN(len(options))])
		}
		sets, to := strings.FieldsFunc(strings.Join(picked, "|"), func(r rune) bool { return r == '|' }), framework.Names[i%2]
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			t.Log(to, sets)
			plan := planFor(t, to, sets...)
			flags, err := drivers.Named(to).Export(launch.Plan{Job: plan.Job})
			if err != nil {
				t.Fatal(err)
			}
			if err := os.WriteFile(path, []byte(flags.String()), 0o666); err != nil {
				t.Fatal(err)
			}
			back := compile(t, path)
			if back.Timeline.Step != plan.Timeline.Step || back.Job.Name != plan.Asked.Job.Name || framework.Objections(to, back.Job) != nil {
				t.Errorf("%v became %v, from\n%s\nto\n%s", plan.Timeline.Step, back.Timeline.Step, plan.Job.YAML(), back.Job.YAML())
			}
		})
	}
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

// TestRanksAgreeWithMegatronsLogs takes each rank's parameters and peak from the logs' own lines.
func TestRanksAgreeWithMegatronsLogs(t *testing.T) {
	paths, _ := filepath.Glob(filepath.Join(testenv.Shared(t, "data", "launches"), "*.log"))
	for _, path := range paths {
		log, _ := os.ReadFile(path)
		result := compile(t, path, "cluster.device="+map[bool]string{true: "ascend-910b3", false: "v100-32g"}[strings.Contains(path, "mindspeed")])
		counts := regexp.MustCompile(`model parallel rank \(\d+, (\d+)\): (\d+)`).FindAllStringSubmatch(string(log), -1)
		for _, m := range counts {
			if rank, _ := strconv.Atoi(m[1]); fmt.Sprint(result.Params[rank]) != m[2] {
				t.Errorf("%s: rank %d has %d parameters, and the log says %s", filepath.Base(path), rank, result.Params[rank], m[2])
			}
		}
		pp := result.Job.Parallel.PP
		peaks := make([]float64, pp)
		for _, m := range regexp.MustCompile(`\[Rank (\d+)\][^[]*?max allocated: ([\d.]+)`).FindAllStringSubmatch(string(log), -1) {
			device, _ := strconv.Atoi(m[1])
			mib, _ := strconv.ParseFloat(m[2], 64)
			rank := device / (result.Job.Cluster.Devices / pp)
			peaks[rank] = max(peaks[rank], mib)
		}
		predicted := func(rank int) int64 { return result.Summary.Ranks[rank].PeakMemory }
		for a := range pp {
			t.Logf("%s rank %d: measured %.0f MiB, predicted %d", filepath.Base(path), a, peaks[a], predicted(a)>>20)
			for b := range pp {
				// Ranks that peak in the optimizer step are predicted equal, and measure within 1%.
				if peaks[a] > peaks[b] && predicted(a) < predicted(b) || peaks[a] > 1.01*peaks[b] && predicted(a) == predicted(b) {
					t.Errorf("%s: rank %d needed more memory than rank %d", filepath.Base(path), a, b)
				}
			}
		}
	}
}

func TestMindSpeedLaunchesCompileAndFit(t *testing.T) {
	paths, _ := filepath.Glob(filepath.Join(testenv.Shared(t, "data", "launches"), "mindspeed*.json"))
	for _, path := range paths {
		if !compile(t, path, "cluster.device=ascend-910b3").Fits {
			t.Errorf("%s ran, and so must fit", path)
		}
	}
}

// Each expected flag or variable is one that the framework's argument checks ask for beside the others.
func TestFlagsComeWithWhatTheyNeed(t *testing.T) {
	const (
		moe = "model.moe={experts: 16, top_k: 1, ffn: 512}|parallel.ep=8|parallel.etp=1|"
		mla = "model.mla={kv_rank: 128, nope_dim: 64, rope_dim: 32, v_dim: 64}|"
	)
	for _, c := range [][3]string{
		{"megatron", moe + "model.mlp_bias=true", "--moe-router-pre-softmax|--no-bias-dropout-fusion|CUDA_DEVICE_MAX_CONNECTIONS=1 torchrun"},
		{"megatron", "training.dtype=fp8|passes.recompute=[norm]", "--fp8-recipe tensorwise"},
		{"megatron", "parallel.pp=1|parallel.zero=3", "--ckpt-format fsdp_dtensor|: torchrun"},
		{"megatron", "passes.swap=[attention]", "NVTE_CPU_OFFLOAD_V1=1 torchrun"},
		{"megatron", "parallel.cp=2|cluster.placement.order=tp-cp-ep-pp-dp", "--use-tp-pp-dp-mapping|--expert-tensor-parallel-size 4"},
		{"mindspeed", "passes.overlap=[tp]", "--use-ascend-coc|--transformer-impl local"},
		{"mindspeed", mla + "passes.recompute=[mla_qkv]", "deepseek_spec layer_spec|--mla-mm-split|--mla-up-proj-tp-overlap"},
	} {
		flags, err := drivers.Named(c[0]).Export(launch.Plan{Job: planFor(t, c[0], strings.Split(c[1], "|")...).Job})
		if err != nil {
			t.Fatal(err)
		}
		for want := range strings.SplitSeq(c[2], "|") {
			if !strings.Contains(flags.String(), want) {
				t.Errorf("%s lacks %s:\n%s", c[1], want, flags)
			}
		}
	}
}

// Megatron interleaves only on two or more ranks, and with as many micro-batches.
func TestOneStageARankWhereNothingInterleaves(t *testing.T) {
	for _, set := range []string{"parallel.pp=1", "training.global_batch=16"} {
		if plan := planFor(t, "megatron", "parallel.vpp=2", set); plan.Job.Parallel.VPP != 1 || plan.Objections == nil {
			t.Errorf("%s gives vpp %d, with the objections %v", set, plan.Job.Parallel.VPP, plan.Objections)
		}
	}
}

func planFor(t *testing.T, to string, sets ...string) *Plan {
	t.Helper()
	job, err := spec.Parse("job", []byte(small), sets...)
	if err != nil {
		t.Fatal(err)
	}
	plan, err := For(to, job)
	if err != nil {
		t.Fatal(err)
	}
	return plan
}
