package infer_test

import (
	"cmp"
	"compress/gzip"
	"flag"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pipec-dev/pipec/internal/measure/lift"
	"github.com/pipec-dev/pipec/internal/tools/testenv"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes"
	"github.com/pipec-dev/pipec/schedule"
	"github.com/pipec-dev/pipec/traces"
	"github.com/pipec-dev/pipec/traces/measured"
)

var jobs = flag.Int("jobs", 7, "how many random jobs to write as bare kernels")

func read(t *testing.T, path string) *measured.Trace {
	t.Helper()
	tr, err := measured.Read(t.Context(), []string{path}, measured.Options{})
	if err != nil {
		t.Fatal(err)
	}
	return tr
}

func compile(t *testing.T, sets ...string) *passes.Result {
	t.Helper()
	const base = `
model: {layers: 4, hidden: 4096, heads: 32, ffn: 16384, vocab: 32000}
training: {seq: 4096, micro_batch: 1}
framework: any
passes: {swap: none, recompute: none, overlap: none}
`
	job, err := spec.Parse("job.yaml", []byte(base), append([]string{testenv.FrozenDevice()}, sets...)...)
	if err != nil {
		t.Fatal(err)
	}
	compiled, err := passes.Compile(job)
	if err != nil {
		t.Fatal(err)
	}
	return compiled
}

func pick[T any](r *rand.Rand, of ...T) T { return of[r.IntN(len(of))] }

// randomJob draws a job's settings. The kinds of schedule come in turn.
func randomJob(r *rand.Rand, n int) []string {
	kinds := []schedule.Kind{schedule.OneFOneB, schedule.Interleaved, schedule.ZBH1, schedule.ZBV, schedule.InterleavedZB, schedule.ZBH2, schedule.GPipe}
	kind, pp, tp := kinds[n%len(kinds)], 2+r.IntN(3), pick(r, 1, 1, 2)
	vpp := cmp.Or(kind.Chunks(), 2+r.IntN(2))
	layout := make([]string, pp*vpp)
	layers, each := 0, 1+r.IntN(3)
	for i := range layout {
		held := each
		if i == len(layout)-1 && each > 1 {
			held -= r.IntN(2)
		}
		layout[i], layers = fmt.Sprint(held), layers+held
	}
	sets := []string{
		"passes.schedule=" + string(kind), fmt.Sprint("parallel.pp=", pp), fmt.Sprint("parallel.vpp=", vpp), fmt.Sprint("parallel.tp=", tp),
		fmt.Sprint("model.layers=", layers), "passes.balance=[" + strings.Join(layout, ",") + "]",
		"passes.recompute=" + pick(r, "none", "none", "full"), "passes.overlap=" + pick(r, "none", "[p2p]"),
	}
	dp := 1
	switch r.IntN(4) {
	case 0:
		dp, sets = 2, append(sets, "parallel.ep=2", "model.moe={experts: 8, top_k: 2, ffn: 4096}", "passes.dispatch=alltoall")
	case 1:
		sets = append(sets, "parallel.cp=2")
	}
	return append(sets, fmt.Sprint("parallel.dp=", dp), fmt.Sprint("training.global_batch=", dp*pp*(2+r.IntN(2))))
}

func predict(t *testing.T, p *lift.Pipeline, w lift.WhatIf) *lift.Report {
	t.Helper()
	r, err := p.Replay(t.Context(), w)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func near(t *testing.T, what string, got, want, tolerance float64) {
	t.Helper()
	if t.Logf("%s: %+.2f%%", what, 100*(got/want-1)); !(math.Abs(got/want-1) <= tolerance) {
		t.Errorf("%s is %.5g, want %.5g within %g%%", what, got, want, 100*tolerance)
	}
}

// marked returns the pipeline that the same kernels give with the true actions, on true clocks.
func marked(t *testing.T, truth *traces.Timeline) *lift.Pipeline {
	t.Helper()
	tr := read(t, writeBare(t, truth, 1, make([]time.Duration, len(truth.Ranks))))
	first := truth.Step
	for rank := range truth.Ranks {
		for _, k := range bareKernels(truth, rank) {
			first = min(first, k.start)
		}
	}
	for rank, r := range truth.Ranks {
		for _, a := range r.Actions {
			if a.Start, a.End = a.Start-first, a.End-first; a.Phase != traces.Update {
				tr.Ranks[rank].Actions, tr.Stages = append(tr.Ranks[rank].Actions, a), max(tr.Stages, int(a.Stage)+1)
			}
		}
		for _, lane := range tr.Ranks[rank].Lanes {
			var stream int
			if _, err := fmt.Sscanf(lane.Name, "stream %d", &stream); err != nil {
				t.Fatal(err)
			}
			for i, s := range lane.Spans {
				if op := tr.Ops[s.Op]; op.Kind == "send_recv" && truth.Ops[r.Lanes[stream].Spans[0].Op].Traffic == traces.PP {
					op.Traffic, lane.Spans[i].Op = traces.PP, int32(len(tr.Ops))
					tr.Ops = append(tr.Ops, op)
				}
			}
		}
		tr.Steps[rank] = []measured.Step{{End: tr.Step}}
	}
	p, err := lift.New(tr)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func TestRandomJobsAreRecoveredFromBareKernels(t *testing.T) {
	// These have transfers that are hard to tell from a layer's, or clocks that fit at a wrong offset too.
	hard := []int{22, 97, 175, 244, 354, 421, 601}
	for n := range max(*jobs, slices.Max(hard)+1) {
		if n >= *jobs && !slices.Contains(hard, n) {
			continue
		}
		r := rand.New(rand.NewPCG(20, uint64(n)))
		sets := randomJob(r, n)
		t.Run(fmt.Sprint(n), func(t *testing.T) {
			t.Log(sets)
			truth, steps := compile(t, sets...).Timeline, 1+r.IntN(2)
			skews := make([]time.Duration, len(truth.Ranks))
			for i := range skews {
				skews[i] = time.Duration(r.Int64N(int64(pick(r, 5*time.Millisecond, 3*time.Second))))
			}
			tr := read(t, writeBare(t, truth, steps, skews))
			p, err := lift.Recover(tr, nil)
			if err != nil {
				t.Fatal(strings.SplitN(err.Error(), "\n", 2)[0])
			}
			if err := tr.Check(); err != nil {
				t.Fatal(err)
			}
			for i, rank := range truth.Ranks {
				if got, want := order(tr.Ranks[i]), strings.TrimSpace(strings.Repeat(order(rank)+" ", steps)); got != want {
					t.Fatalf("rank %d runs\n%s\nwant\n%s", i, got, want)
				}
			}
			w := lift.WhatIf{Schedule: pick(r, schedule.OneFOneB, schedule.Interleaved, schedule.ZBV), Microbatches: 4 * len(truth.Ranks)}
			got := predict(t, p, w)
			near(t, "the replay", got.Replayed, truth.Step.Seconds(), 0.03)
			near(t, "the what-if", got.Predicted, predict(t, marked(t, truth), w).Predicted, 0.03)
		})
	}
}

func TestAJobGivesAnOrderThatWasSearched(t *testing.T) {
	truth := compile(t, "passes.schedule=v-half", "parallel={pp: 3, vpp: 2}", "model.layers=12", "training.global_batch=6", "passes.balance=[2,2,2,2,2,2]").Timeline
	tr := read(t, writeBare(t, truth, 1, []time.Duration{0, time.Second, time.Millisecond}))
	if _, err := lift.Recover(tr, truth); err != nil {
		t.Fatal(err)
	}
	for i, rank := range truth.Ranks {
		if got, want := order(tr.Ranks[i]), order(rank); got != want {
			t.Errorf("rank %d runs\n%s\nwant\n%s", i, got, want)
		}
	}
}

func TestAllToAllsAndRingAttentionAreNoPipeline(t *testing.T) {
	for _, sets := range [][]string{
		{"parallel={cp: 2}", "training.global_batch=4"},
		{"parallel={ep: 2, dp: 2}", "training.global_batch=8", "model.moe={experts: 8, top_k: 2, ffn: 4096}", "passes.dispatch=alltoall"},
	} {
		twins := *compile(t, sets...).Timeline
		twins.Ranks = append(twins.Ranks[:1:1], twins.Ranks[0])
		tr := read(t, writeBare(t, &twins, 2, []time.Duration{0, 3 * time.Millisecond}))
		if _, err := lift.Recover(tr, nil); err == nil || !strings.Contains(err.Error(), "all-to-alls or ring attention") || len(tr.Ranks[0].Actions) > 0 {
			t.Errorf("%v gives %v and the actions %v", sets, err, tr.Ranks[0].Actions)
		}
	}
}

func TestAMissingStageIsTold(t *testing.T) {
	truth := compile(t, "passes.schedule=1f1b", "parallel={pp: 3}", "model.layers=6", "passes.balance=[2,2,2]", "training.global_batch=6").Timeline
	for rank := range truth.Ranks {
		dir := writeBare(t, truth, 1, make([]time.Duration, 3))
		if err := os.Remove(filepath.Join(dir, fmt.Sprintf("rank%d.json", rank))); err != nil {
			t.Fatal(err)
		}
		tr := read(t, dir)
		if _, err := lift.Recover(tr, nil); !strings.Contains(fmt.Sprint(err, tr.Notes), "every rank of one pipeline") {
			t.Errorf("without rank %d the error is %v, and the notes are %q", rank, err, tr.Notes)
		}
	}
}

// withoutMarkers copies a recorded trace, and takes from each marker its name.
func withoutMarkers(t *testing.T, dir string) string {
	out := t.TempDir()
	paths, _ := filepath.Glob(filepath.Join(dir, "rank*.json.gz"))
	for _, path := range paths {
		file, err := os.Open(path)
		if err != nil {
			t.Fatal(err)
		}
		unzipped, _ := gzip.NewReader(file)
		data, _ := io.ReadAll(unzipped)
		data = regexp.MustCompile(`"PP:[^"]*"`).ReplaceAll(data, []byte(`""`))
		if err := cmp.Or(file.Close(), os.WriteFile(filepath.Join(out, strings.TrimSuffix(filepath.Base(path), ".gz")), data, 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	return out
}

func TestRecordedTracesNeedNoMarkers(t *testing.T) {
	for _, name := range []string{"1F1Bcsv_p2", "Interleaved1F1B_p2", "ZBVZeroBubble_p2", "Interleaved1F1B_p4"} {
		t.Run(name, func(t *testing.T) {
			dir := testenv.Shared(t, "data/traces/torch-cpu", name)
			with, without := read(t, dir), read(t, withoutMarkers(t, dir))
			if len(without.Ranks[0].Actions) > 0 {
				t.Fatal("some markers are left")
			}
			want, _ := lift.Recover(with, nil)
			got, err := lift.Recover(without, nil)
			if err != nil {
				t.Fatal(err)
			}
			for i := range with.Ranks {
				if got, want := order(without.Ranks[i]), order(with.Ranks[i]); got != want {
					t.Fatalf("rank %d runs\n%s\nwant\n%s", i, got, want)
				}
			}
			for _, w := range []lift.WhatIf{{}, {Schedule: schedule.Interleaved, VPP: 4}, {Schedule: schedule.ZBV, Microbatches: 16}, {Schedule: schedule.OneFOneB}} {
				near(t, fmt.Sprint(w.Schedule), predict(t, got, w).Predicted, predict(t, want, w).Predicted, 0.025)
			}
		})
	}
}

func TestTheAscendPipelineReplays(t *testing.T) {
	tr := read(t, testenv.Shared(t, "data/traces/ascend/pp2_dp2_qwen3"))
	p, err := lift.Recover(tr, nil)
	if err != nil {
		t.Fatal(err)
	}
	if got := order(tr.Ranks[0]) + ", " + order(tr.Ranks[1]); got != "0F0 0F1 0B0 0B1, 1F0 1B0 1F1 1B1" {
		t.Errorf("the ranks run %s", got)
	}
	r := predict(t, p, lift.WhatIf{})
	if near(t, "the replay", r.Replayed, 0.810, 0.03); r.Recorded.Schedule != schedule.OneFOneB || r.Steps[0].Fitted {
		t.Errorf("the schedule is %q, and the step was fitted: %v", r.Recorded.Schedule, r.Steps[0].Fitted)
	}
}
