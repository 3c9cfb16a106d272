package advise

import (
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/pipec-dev/pipec/internal/base/framework"
	"github.com/pipec-dev/pipec/internal/tools/testenv"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes"
)

var jobs = flag.Int("jobs", 4, "how many seeded jobs to try")

const launched = `
model: {layers: 8, hidden: 2048, heads: 16, ffn: 5632, vocab: 32768}
training: {seq: 4096, global_batch: 16, micro_batch: 2}
parallel: {pp: 2, dp: 2}
framework: megatron
passes: {balance: even, schedule: 1f1b, split_backward: false, overlap: none, recompute: full, swap: none}
`

func parse(t *testing.T, sets ...string) *spec.Job {
	t.Helper()
	job, err := spec.Parse("job.yaml", []byte(launched), append([]string{testenv.FrozenDevice()}, sets...)...)
	if err != nil {
		t.Fatal(err)
	}
	return job
}

func compile(t *testing.T, job *spec.Job, sets ...string) *passes.Result {
	t.Helper()
	job, err := job.With(sets...)
	if err != nil {
		t.Fatal(err)
	}
	r, err := passes.Compile(job)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func run(t *testing.T, job *spec.Job, top int) *Result {
	t.Helper()
	r, err := Run(t.Context(), new(passes.Planner), job, compile(t, job), top)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

// short returns job on a device that has a share of the memory that its plan needs.
func short(t *testing.T, job *spec.Job, share float64) *spec.Job {
	t.Helper()
	bytes := share * float64(compile(t, job).Summary.PeakMemory)
	job, err := job.With("cluster.device={from: "+strings.TrimPrefix(testenv.FrozenDevice(), "cluster.device=")+"}",
		"cluster.device.reserve=1GiB", fmt.Sprintf("cluster.device.memory=%.0fMiB", 1024+bytes/(1<<20)))
	if err != nil {
		t.Fatal(err)
	}
	return job
}

func TestEveryRowReproducesFitsAndRuns(t *testing.T) {
	t.Parallel()
	rows, cured := 0, 0
	for n := range *jobs {
		random := rand.New(rand.NewPCG(uint64(n), 19))
		one := func(values ...string) string { return values[random.IntN(len(values))] }
		sets := []string{
			"framework=" + one("megatron", "auto", "any"), "passes.recompute=" + one("none", "[activation]", "full"), "model.layers=4",
			"parallel.tp=" + one("1", "2"), "passes.balance=" + one("even", "[2, 2]"), "parallel.zero=" + one("0", "1"),
		}
		if random.IntN(2) == 0 {
			sets = append(sets, "model.moe={experts: 8, top_k: 2, ffn: 1024}", "parallel.ep=2", "passes.dispatch=alltoall")
		}
		job := parse(t, sets...)
		if n%2 == 1 {
			job = short(t, job, 0.6+0.35*random.Float64())
		}
		r := run(t, job, 3)
		if !r.Fits && len(r.Advice) > 0 {
			cured++
		}
		for i, row := range slices.Concat(r.Advice, []Row{*r.Together}, r.Worth) {
			again := compile(t, job, row.Set...)
			if again.Timeline.Step.Seconds() != row.StepTimeS || again.Summary.PeakMemory != row.PeakMemoryBytes || again.Fits != row.Fits {
				t.Errorf("job %d: %+v compiles to %v and %d bytes", n, row, again.Timeline.Step, again.Summary.PeakMemory)
			}
			if rows++; i < len(r.Advice) && (!row.Fits || r.Fits && row.GainRatio <= 0 || framework.Blocked(framework.Resolve(job), again.Job)) {
				t.Errorf("job %d: %+v does not help, or does not run on %s", n, row, job.Framework)
			}
		}
		if len(r.Advice) > 0 && r.Together.StepTimeS > r.Advice[0].StepTimeS {
			t.Errorf("job %d: together takes %v, and the best change alone %v", n, r.Together.StepTimeS, r.Advice[0].StepTimeS)
		}
	}
	if t.Logf("%d rows, and %d of %d jobs that do not fit cured", rows, cured, *jobs/2); cured < *jobs/2*9/10 {
		t.Error("too few have a cure")
	}
}

func TestNeedlessRecomputeIsFoundWithItsFlags(t *testing.T) {
	t.Parallel()
	r := run(t, parse(t), DefaultTop)
	i := slices.IndexFunc(r.Advice, func(row Row) bool { return row.Change == "recompute full → none" })
	if i < 0 || r.Advice[i].PeakMemoryBytes <= r.PeakMemoryBytes || !slices.Contains(r.Advice[i].Drop, "--recompute-granularity") {
		t.Errorf("the advice is %+v", r.Advice)
	}
	if r.Together.GainRatio < r.Advice[0].GainRatio+0.05 || !slices.Contains(r.Together.Flags, "--overlap-grad-reduce") {
		t.Errorf("together is %+v", r.Together)
	}
	if len(r.Worth) == 0 || !strings.Contains(r.Text(100, "job.yaml", nil), "matmul kernels 20% shorter") {
		t.Errorf("the text is\n%s", r.Text(100, "job.yaml", nil))
	}
	if data, _ := json.Marshal(r.Together); !strings.Contains(string(data), `"passes.recompute":"auto"`) {
		t.Errorf("together is written as %s", data)
	}
}

func TestACureMayNeedSeveralChanges(t *testing.T) {
	t.Parallel()
	job := short(t, parse(t, "passes.recompute=none", "parallel.zero=0"), 0.36)
	brief, err := Brief(t.Context(), new(passes.Planner), job, compile(t, job))
	if err != nil || len(brief.Advice) == 0 || !strings.Contains(brief.Advice[0].Change, ", ") || !compile(t, job, brief.Advice[0].Set...).Fits {
		t.Errorf("the brief is %+v, %v", brief, err)
	}
}

func TestPanguBeatsThreeGuesses(t *testing.T) {
	if !testenv.Thorough() {
		t.Skip("takes some seconds; set PIPEC_NO_SKIP")
	}
	job, err := spec.Load(testenv.Root("examples", "pangu-ultra-moe.yaml"))
	if err != nil {
		t.Fatal(err)
	}
	guessed := compile(t, job, "passes.recompute=auto", "passes.swap=none", "training.micro_batch=1").Timeline.Step.Seconds()
	if r := run(t, job, DefaultTop); r.Together.StepTimeS > guessed {
		t.Errorf("together takes %v s, and the guesses %v s", r.Together.StepTimeS, guessed)
	}
}
