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

	"github.com/pipec-dev/pipec/internal/framework"
	"github.com/pipec-dev/pipec/internal/megatron"
	"github.com/pipec-dev/pipec/internal/testenv"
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
			job, err := spec.Parse("job", []byte(small), sets...)
			if err != nil {
				t.Fatal(err)
			}
			plan, err := For(to, job)
			if err != nil {
				t.Fatal(err)
			}
			flags, err := megatron.Export(plan.Job, to)
			if err != nil {
				t.Fatal(err)
			}
			if err := os.WriteFile(path, []byte(flags.String()), 0o666); err != nil {
				t.Fatal(err)
			}
			back := compile(t, path)
			if back.Timeline.Step != plan.Timeline.Step || back.Job.Name != job.Name || framework.Objections(to, back.Job) != nil {
				t.Errorf("%v became %v, from\n%s\nto\n%s", plan.Timeline.Step, back.Timeline.Step, plan.Job.YAML(), back.Job.YAML())
			}
		})
	}
}

func compile(t *testing.T, path string, sets ...string) *passes.Result {
	t.Helper()
	job, err := megatron.Load(path, sets...)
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
