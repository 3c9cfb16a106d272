package torch

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/pipec-dev/pipec/internal/drivers/launch"
	"github.com/pipec-dev/pipec/internal/tools/testenv"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/schedule"
)

// plan returns a resolved job of 6 layers on 2 ranks of 2 stages, with its schedule.
func plan(t *testing.T, kind schedule.Kind, sets ...string) (*spec.Job, *schedule.Schedule) {
	t.Helper()
	s, err := schedule.Build(kind, schedule.Shape{Ranks: 2, Chunks: 2, Microbatches: 4}, nil)
	if err != nil {
		t.Fatal(err)
	}
	job, err := spec.Parse("tiny", []byte(`
model: {layers: 6, hidden: 256, heads: 4, ffn: 512, vocab: 1024}
training: {seq: 128, global_batch: 32, micro_batch: 2}
parallel: {tp: 2, pp: 2, vpp: 2, dp: 4, zero: 2}
cluster: {device: h100}
framework: torch
passes: {balance: [1, 3, 2, 0], dispatch: alltoall, overlap: [dp, p2p], recompute: none, swap: none, host_order: false}
`), append(sets, "passes.schedule="+string(kind), fmt.Sprint("passes.split_backward=", kind.Splits()))...)
	if err != nil {
		t.Fatal(err)
	}
	return job, s
}

const experts = "model.moe={experts: 8, top_k: 2, ffn: 128}"

func module(t *testing.T, job *spec.Job, s *schedule.Schedule, path string, want ...string) string {
	t.Helper()
	exported, err := export(launch.Plan{Job: job, Order: s, CSV: path})
	if err != nil {
		t.Fatal(err)
	}
	out := exported.String()
	for _, w := range want {
		if !strings.Contains(out, w) {
			t.Errorf("no %q in:\n%s", w, out)
		}
	}
	return out
}

func TestSettingsMatchThePlacement(t *testing.T) {
	job, s := plan(t, schedule.VHalf)
	module(t, job, s, "s.csv", `schedule = "ZBVZeroBubble"`, "[0, 3],\n    [1, 2],",
		`["tok_embeddings", "layers.0"],`, `["layers.4", "layers.5"],`, `["norm", "lm_head"],`,
		"per_dp_rank = 256", "per_train_step = 4096", "shard_degree = 4", "replicate_degree = 1", "activation_checkpoint = None")

	job, s = plan(t, schedule.Interleaved, "parallel.zero=3", "parallel.shard=2", "passes.recompute=by_op", "software.compile=true")
	module(t, job, s, "s.csv", "shard_degree = 2", "replicate_degree = 2", "import SelectiveAC", "= SelectiveAC.Config()", "compile.enable = True")

	job, s = plan(t, schedule.Interleaved, experts, "parallel.ep=4", "parallel.etp=1", "parallel.zero=0", "passes.recompute=full")
	module(t, job, s, "s.csv", `schedule = "Interleaved1F1B"`, "[0, 2],\n    [1, 3],",
		"expert_parallel_degree = 4", "shard_degree = 2", "replicate_degree = 2", "= FullAC.Config()", "disable_cuda_graphs = True")

	s, err := schedule.ReadCSV("contiguous", strings.NewReader("0f0,1F0,1B0,0B0\n2F0,3F0,3B0,2B0\n"))
	if err != nil {
		t.Fatal(err)
	}
	job.Passes.Schedule = spec.Fixed(spec.Schedule{Order: s})
	if out := module(t, job, s, "s.csv", "only in a loop or a V", "[0, 1],\n    [2, 3],"); strings.Contains(out, "def configure") {
		t.Errorf("settings for a placement that torchtitan lacks:\n%s", out)
	}
}

func TestNamesStayText(t *testing.T) {
	job, s := plan(t, schedule.ZBV)
	job.Name = "a\nimport os"
	module(t, job, s, "é\"\n.csv", `# Job a\nimport os`, `SCHEDULE_CSV = "\u00e9\"\n.csv"`)
}

func TestWhatTheSettingsLeaveOutIsSaid(t *testing.T) {
	job, s := plan(t, schedule.VHalf, experts, "training.routing.capacity=1.2", "training.optimizer=muon", "training.lora=8",
		"parallel.cp=2", "parallel.cp_exchange=alltoall", "model.tied_embeddings=true")
	module(t, job, s, "schedule.csv", "training.optimizer", "training.lora", "training.routing.capacity", "parallel.cp_exchange", "tied embeddings")
}

func write(t *testing.T, path string, s *schedule.Schedule) {
	t.Helper()
	var csv bytes.Buffer
	if err := s.WriteCSV(&csv); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, csv.Bytes(), 0o666); err != nil {
		t.Fatal(err)
	}
}

func TestPyTorchRunsTheExportedModule(t *testing.T) {
	python, dir := testenv.Python(t), t.TempDir()
	job, s := plan(t, schedule.ZBV)
	write(t, filepath.Join(dir, "schedule.csv"), s)
	if err := os.WriteFile(filepath.Join(dir, "plan.py"), []byte(module(t, job, s, "schedule.csv")), 0o666); err != nil {
		t.Fatal(err)
	}
	if out, err := exec.CommandContext(t.Context(), python, filepath.Join("testdata", "use_plan.py"), dir).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
}

// runEach runs the checking script on each file in turn. Importing PyTorch once saves most of the time.
const runEach = `
import runpy, sys
main, failed = runpy.run_path(sys.argv[1])["main"], 0
for path in sys.argv[2:]:
    print(path, end=" ", flush=True)
    sys.argv = ["run-schedule", path, "--format", "compute_only"]
    failed |= main()
    sys.stdout.flush()
sys.exit(failed)
`

func TestPyTorchRunsEveryKind(t *testing.T) {
	python, dir := testenv.Python(t), t.TempDir()
	args := []string{"-c", runEach, testenv.Shared(t, "tools", "run-schedule.py")}
	add := func(name string, s *schedule.Schedule) {
		if err := schedule.PyTorch.Runs(s); err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		args = append(args, filepath.Join(dir, fmt.Sprintf("%s-p%d-m%d.csv", name, len(s.Ranks), s.Microbatches)))
		write(t, args[len(args)-1], s)
	}
	// Three micro-batches on two ranks, and nine on four, are sizes that PyTorch's own classes partly refuse.
	for _, shape := range []schedule.Shape{{Ranks: 2, Microbatches: 3}, {Ranks: 4, Microbatches: 9}} {
		for _, kind := range schedule.Kinds() {
			if shape.Chunks = kind.Chunks(); shape.Chunks == 0 {
				shape.Chunks = 2
			}
			s, err := schedule.Build(kind, shape, nil)
			if err != nil {
				t.Fatal(err)
			}
			if kind != schedule.DualPipe {
				add(string(kind), s)
			}
		}
		shape.Chunks = 2
		for _, placement := range []schedule.Placement{schedule.Loop, schedule.V} {
			costs := &schedule.Costs{Latency: 2, Limit: []float64{float64(shape.Ranks + 1)}, Kept: []float64{0.4}}
			for s := range 2 * shape.Ranks {
				costs.Forward, costs.Dx = append(costs.Forward, time.Duration(5+s*7%4)), append(costs.Dx, time.Duration(9-s%3))
			}
			res, err := schedule.Optimize(placement, shape, costs)
			if err != nil {
				t.Fatal(err)
			}
			add("uneven-"+placement.String(), res.Schedule)
		}
	}
	out, err := exec.CommandContext(t.Context(), python, args...).CombinedOutput()
	if matches := bytes.Count(out, []byte(" MATCH ")); err != nil || matches != len(args)-3 {
		t.Fatalf("%d of %d orders gave the right gradients: %v\n%s", matches, len(args)-3, err, out)
	}
	t.Logf("%s", out)
}
