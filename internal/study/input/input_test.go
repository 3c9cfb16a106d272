package input_test

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/pipec-dev/pipec/internal/study/input"
	"github.com/pipec-dev/pipec/internal/tools/testenv"
	"github.com/pipec-dev/pipec/traces"
)

func open(t *testing.T, path string, sets ...string) *input.Input {
	t.Helper()
	in, err := input.Open(t.Context(), []string{path}, sets)
	if err != nil {
		t.Fatal(err)
	}
	if err := in.Timeline.Check(); err != nil {
		t.Fatal(err)
	}
	return in
}

func TestOneStepIsTheMedian(t *testing.T) {
	path := filepath.Join(t.TempDir(), "timers.csv")
	table := "step,rank,phase,microbatch,start_ms,end_ms\n" +
		"1,0,forward,0,0,50\n1,0,backward,0,50,100\n" +
		"2,0,forward,0,100,110\n2,0,backward,0,115,130\n" +
		"3,0,forward,0,130,140\n3,0,backward,0,140,150\n"
	if err := os.WriteFile(path, []byte(table), 0o600); err != nil {
		t.Fatal(err)
	}
	step, n := open(t, path).OneStep()
	if mean := traces.Summarize(step).Mean; n != 3 || step.Step != 30*time.Millisecond || mean.Compute != 25*time.Millisecond {
		t.Errorf("of %d steps, one of %v with %+v", n, step.Step, mean)
	}
}

// twoRanks opens steps of 1F1B with three micro-batches, F = B = 10 ms and a latency of 1 ms. One of 84 ms starts each second.
func twoRanks(t *testing.T, steps int) *input.Input {
	t.Helper()
	table := "step,rank,phase,microbatch,start_ms,duration_ms\n"
	for step := range steps {
		for work, start := range map[string]int{
			"0,F,0": 0, "0,F,1": 10, "0,B,0": 32, "0,F,2": 42, "0,B,1": 52, "0,B,2": 74,
			"1,F,0": 11, "1,B,0": 21, "1,F,1": 31, "1,B,1": 41, "1,F,2": 53, "1,B,2": 63,
		} {
			table += fmt.Sprintf("%d,%s,%d,10\n", step, work, 1000*step+start)
		}
	}
	path := filepath.Join(t.TempDir(), "timers.csv")
	if err := os.WriteFile(path, []byte(table), 0o600); err != nil {
		t.Fatal(err)
	}
	return open(t, path)
}

func TestOneOfEqualStepsWaitsAsItDoesAlone(t *testing.T) {
	step, _ := twoRanks(t, 3).OneStep()
	if got, want := traces.Summarize(step).Mean, traces.Summarize(twoRanks(t, 1).Timeline).Mean; got != want || got.Idle[traces.Straggler] > 0 || step.Check() != nil {
		t.Errorf("one of three steps has %+v, and a step alone %+v", got, want)
	}
}

func TestThePauseBetweenStepsIsNoCoolDown(t *testing.T) {
	three, one := traces.Summarize(twoRanks(t, 3).Timeline).Mean.Idle, traces.Summarize(twoRanks(t, 1).Timeline).Mean.Idle
	if three[traces.Unexplained] != 2*(1000-84)*time.Millisecond || three[traces.CoolDown] != 3*one[traces.CoolDown] {
		t.Errorf("three steps wait %v, and one %v", three, one)
	}
}

// blame returns the bubble time outside warm-up and cool-down by class, and by the rank of its origin.
func blame(t *traces.Timeline) (byClass map[traces.WaitClass]float64, byRank map[int]float64) {
	byClass, byRank = map[traces.WaitClass]float64{}, map[int]float64{}
	all := 0.0
	for _, w := range traces.Explain(t).Bubbles {
		if d := (w.End - w.Start).Seconds(); w.Class != traces.WarmUp && w.Class != traces.CoolDown && w.Origin != traces.None {
			all, byClass[w.Class] = all+d, byClass[w.Class]+d
			byRank[t.Ranks[w.Origin.Rank].ID] += d
		}
	}
	for k := range byClass {
		byClass[k] /= math.Max(all, 1e-9)
	}
	for k := range byRank {
		byRank[k] /= math.Max(all, 1e-9)
	}
	return byClass, byRank
}

func TestACompiledJobsSlowRankIsBlamed(t *testing.T) {
	even := []string{"model.layers=16", "model.vocab=1024", "model.moe.dense_layers=0", "training.global_batch=128"}
	for _, c := range []struct {
		class traces.WaitClass
		sets  []string
	}{
		{traces.Imbalance, []string{"passes.balance=[3,3,7,3]"}},
		{traces.Imbalance, []string{"passes.schedule=interleaved-fb", "parallel.vpp=2", "passes.balance=[2,2,1,1,2,1,6,1]"}},
		{traces.Straggler, []string{"passes.balance=even", "cluster.faults=[{device: 4, slowdown: 1.5}]"}},
		{traces.Straggler, []string{"passes.schedule=zb-v", "passes.balance=even", "cluster.faults=[{device: 4, slowdown: 1.5}]"}},
	} {
		byClass, byRank := blame(open(t, testenv.Root("examples", "small.yaml"), append(c.sets, even...)...).Timeline)
		if byClass[c.class] < 0.95 || byRank[2] < 0.95 {
			t.Errorf("%q: shares by class %v and by origin %v; want %v and rank 2", c.sets, byClass, byRank, c.class)
		}
	}
}

func TestWhatStandsForAJob(t *testing.T) {
	if job, err := input.Job(format1Folder, []string{"training.seq=2k"}); err != nil || job.Name != "format1" || job.Training.Seq != 2048 {
		t.Errorf("an output folder gives %v, %v", job, err)
	}
	if in := open(t, testenv.Root("internal", "drivers", "testdata", "train.log"), "cluster.device=h100"); in.Job.Cluster.Devices != 16 {
		t.Errorf("a log of 16 devices gives %d", in.Job.Cluster.Devices)
	}
	for _, trace := range []string{testenv.Root("examples", "trace"), testenv.Root("examples", "trace", "rank0.json"), format1Folder + "/trace.json"} {
		if _, err := input.Job(trace, nil); err == nil || !strings.Contains(err.Error(), "this is a trace") {
			t.Errorf("%s gives %v", trace, err)
		}
	}
}

// Megatron sends an activation and receives a gradient in one call. Stage 0 waits in it from 20 to 49 ms.
func TestAWaitInAJointSendAndReceiveHasItsCause(t *testing.T) {
	path := filepath.Join(t.TempDir(), "t.csv")
	rows := `rank,phase,microbatch,start_ms,end_ms
0,F,0,0,10
0,send_forward,0,10,11
0,F,1,11,20
0,send_forward,1,20,50
0,recv_backward,0,20,50
0,B,0,50,60
0,recv_backward,1,60,89
0,B,1,89,99
1,recv_forward,0,0,11
1,F,0,11,30
1,B,0,30,49
1,send_backward,0,49,50
1,recv_forward,1,49,50
1,F,1,50,69
1,B,1,69,88
1,send_backward,1,88,89
`
	if err := os.WriteFile(path, []byte(rows), 0o600); err != nil {
		t.Fatal(err)
	}
	timeline := open(t, path).Timeline
	w, _ := traces.Explain(timeline).WaitAt(0, 30*time.Millisecond)
	if w.For == traces.None || w.For.Rank != 1 || timeline.Span(w.For).End != 49*time.Millisecond {
		t.Errorf("the wait is %+v; want one for rank 1's first backward", w)
	}
}
