package lift

import (
	"context"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/pipec-dev/pipec/internal/study/abstract"
	"github.com/pipec-dev/pipec/internal/tools/testenv"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes"
	"github.com/pipec-dev/pipec/schedule"
	"github.com/pipec-dev/pipec/traces"
	"github.com/pipec-dev/pipec/traces/chrome"
	"github.com/pipec-dev/pipec/traces/measured"
)

func try(w WhatIf, paths ...string) (*Report, error) {
	tr, err := measured.Read(context.Background(), paths, measured.Options{})
	if err != nil {
		return nil, err
	}
	p, err := Recover(tr, nil)
	if err != nil {
		return nil, err
	}
	return p.Replay(context.Background(), w)
}

func run(t *testing.T, w WhatIf, path string) *Report {
	t.Helper()
	r, err := try(w, path)
	if err == nil {
		err = r.Timeline.Check()
	}
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func within(t *testing.T, what string, got, want, tolerance float64) {
	t.Helper()
	if !(math.Abs(got/want-1) <= tolerance) {
		t.Errorf("%s is %.6g, want %.6g within %g%%", what, got, want, 100*tolerance)
	}
}

func save(t testing.TB, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "trace")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func scales(t *testing.T, list ...string) (w WhatIf) {
	t.Helper()
	for _, s := range list {
		sc, err := ParseScale(s)
		if err != nil {
			t.Fatal(err)
		}
		w.Scales = append(w.Scales, sc)
	}
	return w
}

const header = "step,rank,stage,phase,microbatch,start_us,end_us\n"

// oneFOneB writes two steps of 1F1B by its recurrence, in microseconds, on clocks that are off by skew[rank].
func oneFOneB(microbatches int, forward, backward []int, latency int, skew ...int) string {
	ranks := len(forward)
	ends, free, next, rows := map[string]int{}, make([]int, ranks), make([]int, ranks), [2]string{}
	for range 4 * ranks * microbatches {
		for r := range ranks {
			ahead, k := min(ranks-1-r, microbatches), next[r]
			phase, mb, length, from := "F", k, forward[r], r-1
			if steady := k - ahead; k >= 2*microbatches {
				continue
			} else if k >= 2*microbatches-ahead {
				phase, mb, length, from = "B", k-microbatches, backward[r], r+1
			} else if steady >= 0 && steady%2 == 1 {
				phase, mb, length, from = "B", steady/2, backward[r], r+1
			} else if steady >= 0 {
				mb = ahead + steady/2
			}
			start := free[r]
			if end, ok := ends[fmt.Sprint(from, phase, mb)]; ok {
				start = max(start, end+latency)
			} else if from >= 0 && from < ranks {
				continue
			}
			free[r], next[r], ends[fmt.Sprint(r, phase, mb)] = start+length, k+1, start+length
			if start += 1e6; len(skew) > r {
				start += skew[r]
			}
			for step := range rows {
				rows[step] += fmt.Sprintf("%d,%d,%[2]d,%s,%d,%d,%d\n", step+1, r, phase, mb, start, start+length)
			}
		}
	}
	return header + rows[0] + rows[1]
}

// Four ranks and eight micro-batches, with F = 2 ms and B = 4 ms.
func evenTrace(t *testing.T) string {
	return save(t, oneFOneB(8, []int{2000, 2000, 2000, 2000}, []int{4000, 4000, 4000, 4000}, 0))
}

func TestWhatIfMeetsTheClosedForms(t *testing.T) {
	path := evenTrace(t)
	for name, c := range map[string]struct {
		WhatIf
		ms float64
	}{
		"as recorded: (m+p-1)(F+B)":        {WhatIf{}, 11 * 6},
		"more micro-batches":               {WhatIf{Microbatches: 20}, 23 * 6},
		"gpipe":                            {WhatIf{Schedule: schedule.GPipe}, 11 * 6},
		"interleaved: (m+(p-1)/v)(F+B)":    {WhatIf{VPP: 2}, 9.5 * 6},
		"interleaved four times":           {WhatIf{Schedule: schedule.Interleaved, VPP: 4}, 8.75 * 6},
		"zb-h1: m(F+B) + (p-1)(F+dx-dw)":   {WhatIf{Schedule: schedule.ZBH1}, 48 + 3*2},
		"zb-h1 with a dearer split":        {WhatIf{Schedule: schedule.ZBH1, Dx: 0.75, Dw: 0.5}, 56 + 3*3},
		"backward twice as fast":           {scales(t, "backward=0.5"), 11 * 4},
		"a last stage twice as slow":       {scales(t, "stage3=2"), 3*6 + 8*12},
		"the same, by rank and then phase": {scales(t, "rank3/forward=2", "Rank 3/backward=2"), 3*6 + 8*12},
	} {
		r := run(t, c.WhatIf, path)
		within(t, name, r.Predicted, c.ms/1e3, 1e-9)
		if r.Recorded.Schedule != schedule.OneFOneB || r.Replayed != r.Measured {
			t.Errorf("%s: the trace is of %q and replays to %g of %g", name, r.Recorded.Schedule, r.Replayed, r.Measured)
		}
	}
}

func TestHeavyHeadIsNamedAndStaysWithTheLastStage(t *testing.T) {
	path := save(t, oneFOneB(8, []int{2000, 2000, 2000, 3000}, []int{4000, 4000, 4000, 6000}, 0))
	r := run(t, WhatIf{VPP: 2}, path)
	if s := r.HeaviestStage; s == nil || s.Number != 3 || math.Abs(s.Excess-0.5) > 1e-9 || !strings.Contains(r.Text(true), "stage 3, the last,") {
		t.Errorf("the heaviest stage is %+v", s)
	}
	for _, a := range r.Timeline.Ranks[3].Actions {
		if want := map[string]time.Duration{"3F0": 1e6, "7F0": 2e6, "7B0": 4e6}[a.String()]; want > 0 && a.End-a.Start != want {
			t.Errorf("%s takes %v, want %v", a, a.End-a.Start, want)
		}
	}
	within(t, "the ideal step", run(t, WhatIf{Ideal: true}, path).Predicted, 11*6.75e-3, 1e-9)
}

// Latency is found again, clocks that break causality are put right, and the step that no fit saw replays to its length.
func TestLatencyAndSkewAreRecovered(t *testing.T) {
	path := save(t, "")
	rapid.Check(t, func(rt *rapid.T) {
		ranks := rapid.IntRange(2, 4).Draw(rt, "ranks")
		forward := rapid.SliceOfN(rapid.IntRange(1000, 3000), ranks, ranks).Draw(rt, "forward")
		backward := rapid.SliceOfN(rapid.IntRange(2000, 6000), ranks, ranks).Draw(rt, "backward")
		microbatches, latency := rapid.IntRange(1, 6).Draw(rt, "microbatches"), rapid.IntRange(0, 300).Draw(rt, "latency")
		skew := []int{0, rapid.SampledFrom([]int{-70_000, 9000}).Draw(rt, "skew")}
		var steps [2]StepTimes
		for i, trace := range []string{oneFOneB(microbatches, forward, backward, latency), oneFOneB(microbatches, forward, backward, latency, skew...)} {
			_ = os.WriteFile(path, []byte(trace), 0o600)
			r, err := try(WhatIf{}, path)
			if err != nil {
				rt.Fatal(err)
			}
			steps[i] = r.Steps[1]
		}
		if steps[0].Fitted || math.Abs(steps[0].Replayed/steps[0].Measured-1) > 1e-3 || math.Abs(steps[1].Replayed/steps[0].Measured-1) > 0.01 {
			rt.Fatalf("the even step is %+v, and with skew %+v", steps[0], steps[1])
		}
	})
}

// A stall in a step that the fit has not seen must show as an error, not be copied into the replay.
func TestRecordedGapsAreNotCopied(t *testing.T) {
	r := run(t, WhatIf{}, save(t, header+"1,0,0,F,0,0,10\n1,0,0,B,0,10,30\n2,0,0,F,0,100,110\n2,0,0,B,0,115,135\n"))
	if s := r.Steps[1]; s.Measured != 35e-6 || s.Replayed != 30e-6 || len(r.Warnings) != 1 {
		t.Errorf("step 2 is %+v, with the warnings %q", s, r.Warnings)
	}
}

func TestWaitingIsToldFromTransfer(t *testing.T) {
	path := save(t, header+`1,0,0,F,0,0,100
1,0,0,send_forward,0,100,110
1,1,1,recv_forward,0,0,110
1,1,1,F,0,110,210
1,0,,clip,,110,215
1,1,,clip,,210,215
`)
	tr, _ := measured.Read(t.Context(), []string{path}, measured.Options{})
	waits, _ := FindWaits(tr, nil)
	waits.Trim(tr.Timeline)
	if s := traces.Summarize(tr.Timeline); s.Ranks[0].ExposedComm != 15*time.Microsecond || s.Ranks[1].Bubble != 100*time.Microsecond {
		t.Errorf("with the waits trimmed the ranks have %+v and %+v", s.Ranks[0].Times, s.Ranks[1].Times)
	}
	within(t, "the replay", run(t, WhatIf{}, path).Replayed, 215e-6, 1e-9)
	within(t, "with faster forwards", run(t, scales(t, "forward=0.5"), path).Predicted, 115e-6, 1e-9)
	within(t, "with free transfers", run(t, scales(t, "transfer=0", "clip=0"), path).Predicted, 200e-6, 1e-9)
}

func TestWhatIsMissingIsNamed(t *testing.T) {
	for rows, want := range map[string]string{
		"1,0,0,F,0,0,1\n1,2,2,F,0,2,3\n":                               "none of the files holds stage 1",
		"1,0,0,F,0,0,1\n1,0,0,send_forward,0,1,2\n":                    "none of the files holds stage 1",
		"1,0,0,F,0,0,1\n1,0,0,F,1,1,2\n1,1,1,F,0,1,2\n":                "stage 1 has no forward of micro-batch 1",
		"1,0,0,F,0,0,1\n1,0,0,F,0,1,2\n":                               "runs 0F0 a second time",
		"1,0,,optimizer,,0,1\n":                                        "no pipeline markers",
		"1,0,0,B,0,0,1\n1,0,0,F,0,1,2\n1,1,1,F,0,2,3\n1,1,1,B,0,3,4\n": "cannot run in the order recorded",
	} {
		if _, err := try(WhatIf{}, save(t, header+rows)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v, want %s", rows, err, want)
		}
	}
	if r := run(t, WhatIf{}, save(t, header+"1,0,0,F,0,0,1\n1,1,1,F,0,1,2\n2,0,0,F,0,5,6\n")); len(r.Steps) != 1 || !strings.Contains(r.Warnings[0], "step 2 is left out") {
		t.Errorf("a step that is cut off gives %v and %q", r.Steps, r.Warnings)
	}
	for _, w := range []WhatIf{scales(t, "stage9=2"), scales(t, "matmul=2"), {Microbatches: 1 << 30}, {Schedule: schedule.GPipe, Dx: 0.6, Dw: 0.5}} {
		if _, err := try(w, evenTrace(t)); err == nil {
			t.Errorf("%+v is accepted", w)
		}
	}
}

// ownTrace compiles the small example, and saves its Chrome trace.
func ownTrace(t *testing.T, sets ...string) (*passes.Result, string) {
	t.Helper()
	job, err := spec.Load(testenv.Root("examples/small.yaml"), sets...)
	if err != nil {
		t.Fatal(err)
	}
	compiled, err := passes.Compile(job)
	if err != nil {
		t.Fatal(err)
	}
	var b strings.Builder
	if _, err := chrome.Write(&b, compiled.Timeline, chrome.Options{}); err != nil {
		t.Fatal(err)
	}
	return compiled, save(t, b.String())
}

func TestAnUnknownOrderIsKeptOrItsChangeIsTold(t *testing.T) {
	compiled, path := ownTrace(t, "passes.schedule=v-min", "parallel.vpp=2")
	m := compiled.Job.Microbatches()
	within(t, "the step at the recorded count", run(t, WhatIf{Microbatches: m}, path).Predicted, compiled.Timeline.Step.Seconds(), 1e-6)
	if r := run(t, WhatIf{Microbatches: 2 * m}, path); r.WhatIf.Schedule != schedule.ZBV || !strings.Contains(strings.Join(r.Warnings, ""), "no known kind") {
		t.Errorf("a V at twice the count became %q, with the warnings %q", r.WhatIf.Schedule, r.Warnings)
	}
}

func TestOwnTracesReplayToTheirStep(t *testing.T) {
	for _, sets := range [][]string{
		nil, {"passes.schedule=zb-v", "parallel.vpp=2"}, {"passes.schedule=interleaved-fb", "parallel.vpp=2"},
		{"passes.schedule=dualpipe", "parallel.vpp=1"}, {"passes.overlap=none", "passes.recompute=full"}, {"training.optimizer_sync=post-validate"},
		{"passes.schedule=dualpipe-v", "parallel={pp: 2, vpp: 2}", "model.layers=3", "passes.balance=[1,0,1,1]"},
	} {
		compiled, path := ownTrace(t, sets...)
		r := run(t, scales(t, "matmul=1"), path)
		within(t, fmt.Sprint(sets), r.Predicted, compiled.Timeline.Step.Seconds(), 1e-6)
		// A stage that holds nothing leaves no actions in the trace, and then the order is of no kind.
		whole := !slices.Contains(compiled.Job.Passes.Balance.Value.Layout, spec.Stage{})
		if whole && r.Recorded.Schedule != compiled.Schedule.Kind {
			t.Errorf("%v: the schedule is taken for %q", sets, r.Recorded.Schedule)
		}
		if got, want := r.Timeline.Ranks[1].Actions, compiled.Timeline.Ranks[1].Actions; len(got) > len(want)+1 { // the update may add one
			t.Errorf("%v: the replay has %d actions, and the trace %d", sets, len(got), len(want))
		}
	}
}

func TestRealPipelines(t *testing.T) {
	for _, c := range []struct {
		path             string
		tolerance, ideal float64 // StragglerAnalysis publishes the ideal times
	}{
		{"primus/pp8", 0.015, 0}, {"straggler/trace-ST.parquet", 0.02, 1.843296}, {"straggler/timeline-ST.json.gz", 0.02, 1.843296},
		{"straggler/trace-SE.parquet", 0.02, 5.897478}, {"megatronapp/pp-aggregated.json.gz", 0.03, 0}, {"megatronapp/dpp-aggregated.json.gz", 0.03, 0},
		{"torch-cpu/1F1Bcsv_p2", 0.03, 0}, {"torch-cpu/Interleaved1F1B_p2", 0.03, 0}, {"torch-cpu/ZBVZeroBubble_p2", 0.03, 0},
	} {
		r := run(t, WhatIf{Ideal: c.ideal > 0}, testenv.Shared(t, "data/traces", c.path))
		worst := 0.0
		for _, s := range r.Steps {
			if e := s.Replayed/s.Measured - 1; !s.WarmUp && !s.Fitted && math.Abs(e) > math.Abs(worst) {
				worst = e
			}
		}
		t.Logf("%-36s measured %.4f s, error %+.2f%% at the median and %+.2f%% at worst; predicted %.4f s", c.path, r.Measured, 100*r.Error, 100*worst, r.Predicted)
		within(t, c.path, 1+r.Error, 1, c.tolerance)
		within(t, c.path, r.Replayed, r.Measured, c.tolerance)
		if c.ideal > 0 {
			within(t, c.path+" with no stragglers", r.Predicted, c.ideal, 0.02)
			if s := r.HeaviestStage; s == nil || s.Number != len(r.Stages)-1 {
				t.Errorf("%s: the heaviest stage is %+v, want the last", c.path, s)
			}
		}
	}
	_, err := try(WhatIf{}, testenv.Shared(t, "data/traces/torch-cpu/1F1Bcsv_p2/rank0.json.gz"))
	if err == nil || !strings.Contains(err.Error(), "a rank is missing") {
		t.Errorf("one rank of two gives %v", err)
	}
}

func FuzzReplay(f *testing.F) {
	f.Add(oneFOneB(2, []int{2, 2}, []int{4, 4}, 1), "stage1/forward=0.5", uint8(2))
	f.Add(header+"1,0,0,F,0,0,9\n1,0,0,send_f,0,9,10\n1,1,1,recv_f,0,0,10\n1,1,1,F,0,10,21\n1,1,1,I,0,21,22\n1,1,1,W,0,22,23\n1,0,0,W,0,23,24\n1,0,,clip,,24,25\n", "update=2", uint8(10))
	path := save(f, "")
	f.Fuzz(func(t *testing.T, trace, scale string, kind uint8) {
		_ = os.WriteFile(path, []byte(trace), 0o600)
		w := WhatIf{Ideal: kind > 127}
		if sc, err := ParseScale(scale); err == nil {
			w.Scales = []Scale{sc}
		}
		if kinds := schedule.Kinds(); int(kind%128) < len(kinds) {
			w.Schedule = kinds[kind%128]
		}
		if r, err := try(w, path); err == nil && r.Text(true) == "" {
			t.Error("the report is empty")
		}
	})
}

// These runs were recorded one after another on a machine whose speed drifted by a fifth,
// so a prediction is put on the other run's clock by the ratio of their forwards' times.
func TestWhatIfAgainstRecordedRuns(t *testing.T) {
	forwards := func(r *Report) (sum float64) {
		for _, s := range r.Stages {
			sum += s.Forward
		}
		return sum
	}
	for folder, w := range map[string]WhatIf{"Interleaved1F1B_p2": {Schedule: schedule.Interleaved}, "ZBVZeroBubble_p2": {Schedule: schedule.ZBV}} {
		before, after := run(t, w, testenv.Root("examples/trace")), run(t, WhatIf{}, testenv.Shared(t, "data/traces/torch-cpu", folder))
		predicted := before.Predicted * forwards(after) / forwards(before)
		t.Logf("%s from 1F1B: %+.1f%%", w.Schedule, 100*(predicted/after.Measured-1))
		within(t, folder, predicted, after.Measured, 0.06)
	}
}

// In a compiled job a gradient leaves before the dw ops, and a pair's halves have an input and an output each.
func TestAWhatIfOnAnOwnTraceMeetsTheCompiledJob(t *testing.T) {
	for kind, vpp := range map[schedule.Kind]int{schedule.OneFOneB: 1, schedule.InterleavedFB: 2, schedule.DualPipeV: 2} {
		sets := []string{
			"passes.schedule=" + string(kind), fmt.Sprint("parallel.vpp=", vpp), "model.layers=16",
			"passes.balance=even", "passes.split_backward=true", "passes.recompute=none",
		}
		compiled, path := ownTrace(t, sets...)
		within(t, string(kind)+" as itself", run(t, WhatIf{Schedule: kind}, path).Predicted, compiled.Timeline.Step.Seconds(), 1e-6)
		doubled, _ := ownTrace(t, append(sets, "training.global_batch=64")...)
		within(t, string(kind)+" at twice the batch", run(t, WhatIf{Microbatches: 16}, path).Predicted, doubled.Timeline.Step.Seconds(), 0.004)
	}
}

// Rank 0 has F = B = 3 ms and never waits: 12 ms for two micro-batches. At the mean of 2 ms, 1F1B takes 3 × 4 ms.
// With rank 1 at 1.2 ms, rank 0 still never waits, and the even pipeline takes 3 × 4.2 ms.
func TestAnIdealStepThatIsLongerSaysWhy(t *testing.T) {
	if r := run(t, WhatIf{Ideal: true}, save(t, oneFOneB(2, []int{3000, 1000}, []int{3000, 1000}, 0))); r.Predicted != 12e-3 || len(r.Warnings) > 0 {
		t.Errorf("the step is %g, with the warnings %q", r.Predicted, r.Warnings)
	}
	r := run(t, WhatIf{Ideal: true}, save(t, oneFOneB(2, []int{3000, 1200}, []int{3000, 1200}, 0)))
	if w := strings.Join(r.Warnings, ""); !strings.Contains(w, "5.0% longer") || !strings.Contains(w, "rank 1 from 4.80 ms of compute a step to 8.40 ms") {
		t.Errorf("the warnings are %q", r.Warnings)
	}
}

func TestKernelsAfterTheLastMarkerAreInTheStep(t *testing.T) {
	events := `{"ph":"X","cat":"user_annotation","name":"ProfilerStep#1","pid":1,"tid":1,"ts":0,"dur":500}`
	for i, marker := range []string{"PP:0F0", "PP:0B0", "Optimizer.step#Adam.step"} { // each launches a kernel of 100 µs
		events += fmt.Sprintf(`,{"ph":"X","cat":"user_annotation","name":%q,"pid":1,"tid":1,"ts":%d,"dur":9},
{"ph":"X","cat":"cuda_runtime","name":"cudaLaunchKernel","pid":1,"tid":1,"ts":%[2]d,"dur":1,"args":{"correlation":%d}},
{"ph":"X","cat":"kernel","name":"k","pid":0,"tid":7,"ts":%d,"dur":100,"args":{"correlation":%[3]d}}`, marker, 10*i, i+1, 100*(i+1))
	}
	r := run(t, scales(t, "optimizer=0.5"), save(t, `{"traceEvents":[`+events+`]}`))
	if r.Measured != 300e-6 || r.Replayed != 300e-6 || r.Predicted != 250e-6 {
		t.Errorf("the steps are %+v", r.Steps)
	}
}

func TestMicrobatchesMayCountFromOne(t *testing.T) {
	r := run(t, WhatIf{Microbatches: 4}, save(t, header+"1,0,0,F,1,0,1\n1,0,0,B,1,1,2\n1,0,0,F,2,2,3\n1,0,0,B,2,3,4\n"))
	if r.Recorded.Schedule != schedule.OneFOneB || len(r.Warnings) > 0 {
		t.Errorf("the order is taken for %q, with the warnings %q", r.Recorded.Schedule, r.Warnings)
	}
}

func TestAScaleThatPicksNothingSaysWhy(t *testing.T) {
	for scale, want := range map[string]string{
		"rank7=2": "between 0 and 3", "dw=2": "backwards are whole", "stage1/transfer=0": "does not time", "update=2": "no optimizer", "stage4/dw=2": "stages 0 to 3",
	} {
		if _, err := try(scales(t, scale), evenTrace(t)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives %v, want %s", scale, err, want)
		}
	}
}

func TestAReplaysOwnTraceKeepsItsOptimizer(t *testing.T) {
	first := run(t, WhatIf{}, save(t, header+"1,0,0,F,0,0,10\n1,1,1,F,0,10,20\n1,1,1,B,0,20,30\n1,0,0,B,0,30,40\n1,0,,optimizer,,40,55\n"))
	var b strings.Builder
	if _, err := chrome.Write(&b, first.Timeline, chrome.Options{}); err != nil {
		t.Fatal(err)
	}
	within(t, "the step, replayed twice", run(t, WhatIf{}, save(t, b.String())).Replayed, 55e-6, 1e-9)
}

// In DualPipeV each further micro-batch adds two pairs to a rank, here of 2.5 ms, and nothing to its bubble.
// Interleaved 1F1B has no pairs, and on 4 ranks takes (2m + 3) × 3 ms. ZB-V splits the backwards that DualPipeV left whole: 6m + 3 ms.
func TestPairsTimedAsOneKeepTheirOverlap(t *testing.T) {
	one := []float64{1}
	st, err := abstract.Build(schedule.DualPipeV, schedule.Shape{Ranks: 4, Microbatches: 10}, schedule.Custom, abstract.Costs{Forward: one, Dx: one, Dw: one, Pair: 2.5})
	if err != nil {
		t.Fatal(err)
	}
	timeline, err := st.Timeline()
	var b strings.Builder
	if err == nil {
		_, err = chrome.Write(&b, timeline, chrome.Options{})
	}
	if err != nil {
		t.Fatal(err)
	}
	path, step := save(t, b.String()), st.Report.Makespan/1e3
	within(t, "six more micro-batches", run(t, WhatIf{Microbatches: 16}, path).Predicted, step+6*2*2.5e-3, 1e-6)
	within(t, "ZB-V", run(t, WhatIf{Schedule: schedule.ZBV}, path).Predicted, 63e-3, 1e-6)
	within(t, "interleaved", run(t, WhatIf{Schedule: schedule.Interleaved, Microbatches: 8}, path).Predicted, 57e-3, 1e-6)
	r := run(t, WhatIf{Ideal: true}, path)
	if within(t, "the ideal step", r.Predicted, step, 1e-6); r.HeaviestStage != nil {
		t.Errorf("of equal stages, one is named the heaviest: %+v", r.HeaviestStage)
	}
}

// Three pipelines of two stages, whose actions take 10, 20 and 30 µs. Without a rank of the first and one of the last, only the second is whole.
func TestAMissingRankDoesNotPairStrangers(t *testing.T) {
	for _, pipelines := range [][3][2]int{{{0, 3}, {1, 4}, {2, 5}}, {{0, 1}, {2, 3}, {4, 5}}} {
		rows := header
		for n, ranks := range pipelines {
			d := 10 * (n + 1)
			if n != 0 {
				rows += fmt.Sprintf("1,%d,0,F,0,0,%d\n1,%[1]d,0,B,0,%[3]d,%d\n", ranks[0], d, 3*d, 4*d)
			}
			if n != 2 {
				rows += fmt.Sprintf("1,%d,1,F,0,%d,%d\n1,%[1]d,1,B,0,%[3]d,%d\n", ranks[1], d, 2*d, 3*d)
			}
		}
		if r := run(t, WhatIf{}, save(t, rows)); r.Pipelines != 1 || r.Replayed != 80e-6 || len(r.Warnings) != 2 {
			t.Errorf("%v: %d pipelines replay to %g, with the warnings %q", pipelines, r.Pipelines, r.Replayed, r.Warnings)
		}
	}
}

// Two copies of one stage, which a table without stages makes two stages.
func TestCopiesTakenForStagesAreTold(t *testing.T) {
	r := run(t, WhatIf{}, save(t, "rank,phase,microbatch,start_ms,end_ms\n0,F,0,0,10\n0,B,0,10,30\n1,F,0,0,10\n1,B,0,10,30\n"))
	if !strings.Contains(fmt.Sprint(r.Warnings), "ranks 0 and 1 do not wait for each other") {
		t.Errorf("the warnings are %q", r.Warnings)
	}
}
