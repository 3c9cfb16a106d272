package analyze

import (
	"cmp"
	"encoding/json"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/pipec-dev/pipec/internal/measure/lift"
	"github.com/pipec-dev/pipec/internal/tools/megatrace"
	"github.com/pipec-dev/pipec/internal/tools/testenv"
	"github.com/pipec-dev/pipec/schedule"
	"github.com/pipec-dev/pipec/traces"
	"github.com/pipec-dev/pipec/traces/measured"
)

var runs = flag.Int("runs", 8, "how many random runs of Megatron to analyze")

func analyzed(t *testing.T, path string) (*Report, *traces.Timeline) {
	t.Helper()
	tr, err := measured.Read(t.Context(), []string{path}, measured.Options{})
	if err != nil {
		t.Fatal(err)
	}
	r := New(tr, nil, 100)
	if err := tr.Check(); err != nil {
		t.Fatal(err)
	}
	return r, tr.Timeline
}

// stock is an entry of the stock traces' expected.json.
type stock struct {
	figures
	Waiting   float64                        `json:"waiting_us"`
	Transfer  float64                        `json:"transfer_us"`
	AllToAlls *stock                         `json:"all_to_all_sendrecv"`
	Pipeline  *struct{ Ranks map[int]stock } `json:"pipeline"`
	Steps     json.RawMessage                `json:"steps"`
	Ranges    map[string]struct {
		Sum float64 `json:"kernel_us"`
	} `json:"by_nvtx"`
	Own *struct{ Computing, Communication, Free, Stage float64 } `json:"peer_step_trace_time"`
}

func stockFigures(t *testing.T) map[string]stock {
	data, err := os.ReadFile(testenv.Shared(t, "data/stock-traces/expected.json"))
	var expected struct{ Files map[string]stock }
	if err := cmp.Or(err, json.Unmarshal(data, &expected)); err != nil {
		t.Fatal(err)
	}
	return expected.Files
}

func TestStockTracesMatchTheirReferenceFigures(t *testing.T) {
	checked, ranges := 0, map[[2]string]float64{}
	for key, want := range stockFigures(t) {
		path, device, _ := strings.Cut(key, "#")
		if want.Span == nil && want.Own == nil {
			continue
		}
		checked++
		r, _ := analyzed(t, testenv.Shared(t, "data/stock-traces", path))
		n, _ := strconv.Atoi(device)
		got := r.Ranks[min(n, len(r.Ranks)-1)].Times
		if want.Span != nil {
			want.check(t, got)
		}
		if own := want.Own; own != nil {
			near(t, key+": the profiler's sums", got.Compute+2*got.Comm+4*got.Idle+8*got.Span, own.Computing+2*own.Communication+4*own.Free+8*own.Stage)
		}
		if want.AllToAlls != nil {
			near(t, key+": waiting", got.PeerWait, want.AllToAlls.Waiting)
		}
		for _, a := range r.Annotations {
			if sum := want.Ranges[a.Name].Sum; sum > 0 {
				ranges[[2]string{path, a.Name}] += sum / 1e6 / a.Time
			}
		}
		if r.Pipeline != nil {
			t.Errorf("%s has the pipeline %v", key, r.Pipeline)
		}
	}
	for key, share := range ranges {
		near(t, fmt.Sprint(key, ": the devices' shares"), share, 1e6)
	}
	if checked < 13 || len(ranges) < 3 {
		t.Errorf("only %d devices and %d ranges were checked", checked, len(ranges))
	}
}

func TestTheAscendBubbleIsAWaitForThePeer(t *testing.T) {
	want := stockFigures(t)["ascend/pp2_dp2_qwen3"].Pipeline.Ranks
	summaries, _ := analyzed(t, testenv.Shared(t, "data/stock-traces/ascend-db/pp2_dp2_qwen3"))
	kernels, timeline := analyzed(t, testenv.Shared(t, "data/traces/ascend/pp2_dp2_qwen3"))
	for _, rank := range slices.Concat(summaries.Ranks, kernels.Ranks) {
		near(t, "waiting", rank.PipelineWait, want[rank.Rank].Waiting)
		if moved := (rank.Pipeline - rank.PipelineWait) * 1e6; math.Abs(moved/want[rank.Rank].Transfer-1) > 1e-3 {
			t.Errorf("rank %d transfers for %.1f µs, want %.1f", rank.Rank, moved, want[rank.Rank].Transfer)
		}
	}
	largest := slices.MaxFunc(traces.Explain(timeline).Bubbles, func(a, b traces.Wait) int { return cmp.Compare(a.End-a.Start, b.End-b.Start) })
	if ms := (largest.End - largest.Start).Milliseconds(); largest.Rank != 0 || ms != 157 && ms != 158 || largest.For.Rank != 1 || largest.Class == traces.Unexplained {
		t.Errorf("the largest bubble is %+v", largest)
	}
	if !strings.Contains(fmt.Sprint(kernels.Warnings), "only one end") || strings.Contains(fmt.Sprint(summaries.Warnings), "only one end") {
		t.Errorf("two ranks of four give %q, and all four %q", kernels.Warnings, summaries.Warnings)
	}
}

func TestGloosReceivesWaitForTheirSends(t *testing.T) {
	r, timeline := analyzed(t, testenv.Shared(t, "data/traces/torch-cpu/1F1B_p2"))
	for rank, want := range stockFigures(t)["torch-cpu/1F1B_p2"].Pipeline.Ranks {
		var steps map[string]struct {
			Rest float64 `json:"recv_rest_us"`
		}
		if err := json.Unmarshal(want.Steps, &steps); err != nil {
			t.Fatal(err)
		}
		var rest time.Duration
		for _, lane := range timeline.Ranks[rank].Lanes {
			for _, s := range lane.Spans {
				if lane.Kind == traces.Receive {
					rest += s.End - s.Start
				}
			}
		}
		near(t, "what is left of the receives", rest.Seconds(), steps["ProfilerStep#1"].Rest+steps["ProfilerStep#2"].Rest)
	}
	if p := r.Pipeline; p == nil || p.Schedule != schedule.OneFOneB || p.Microbatches != 8 {
		t.Errorf("the pipeline is %v", p)
	}
}

func TestIdleTimeBesideABusyHostIsHostWait(t *testing.T) {
	r, timeline := analyzed(t, testenv.Shared(t, "data/traces/hta/ddp_2"))
	s, rank := traces.Summarize(timeline).Ranks[0], r.Ranks[0]
	t.Logf("idle %.1f ms, host wait %.1f ms, unexplained %v; %v", rank.Idle*1e3, rank.HostWait*1e3, s.Idle[traces.Unexplained], r.HostOps[:3])
	if rank.HostWait < 0.95*rank.Idle || s.Idle[traces.Unexplained].Seconds() > 0.05*rank.Idle || len(r.HostOps) < 3 {
		t.Errorf("of %.3f s with no kernel, %.3f s are host wait and %v unexplained", rank.Idle, rank.HostWait, s.Idle[traces.Unexplained])
	}
	near(t, "the viewer's idle time", (s.Bubble + s.ExposedComm + s.HostWait).Seconds(), rank.NotComputing*1e6)
}

func TestASlowerReplicaIsAStraggler(t *testing.T) {
	r, timeline := analyzed(t, testenv.Shared(t, "data/traces/straggler/trace-SE.parquet"))
	idle := traces.Summarize(timeline).Mean.Idle
	if t.Log(idle, r.Late); idle[traces.Straggler] < 2*idle[traces.CoolDown] || len(r.Late) != 1 || r.Late[0].Cause != lift.UnevenData {
		t.Errorf("the waits are %v, and the lateness %v", idle, r.Late)
	}
	if r, _ := analyzed(t, testenv.Shared(t, "data/traces/straggler/trace-ST.parquet")); len(r.Late) > 0 {
		t.Errorf("a heavy last stage is taken for %v", r.Late)
	}
}

func TestHybridEPsKernelsAreCommunication(t *testing.T) {
	r, _ := analyzed(t, testenv.Shared(t, "cases/reports/bridge-5094-trace.json"))
	near(t, "comm", r.Ranks[0].Comm, 5000)
	near(t, "exposed", r.Ranks[0].Exposed, 4000)
}

func TestRandomRunsOfMegatronGiveTheirWaits(t *testing.T) {
	for n := range *runs {
		random := rand.New(rand.NewPCG(3, uint64(n)))
		run := megatrace.Run{PP: 2 + random.IntN(5), DP: 1 + random.IntN(3), Steps: 1 + random.IntN(3), Seed: uint64(n), Uneven: float64(random.IntN(2))}
		run.Microbatches, run.Skew = run.PP+random.IntN(6), []time.Duration{0, 20 * time.Millisecond, time.Minute}[n%3]
		truth := run.Write(t)
		r, _ := analyzed(t, truth.Dir)
		if p := r.Pipeline; p == nil || p.Schedule != schedule.OneFOneB || p.Stages != run.PP || p.Microbatches != run.Microbatches {
			t.Errorf("%+v has the pipeline %v", run, p)
		}
		for i, rank := range r.Ranks {
			// A clock is set to within the 20 µs by which calls end apart, and one that is off by under 100 µs is left alone.
			if want := truth.Wait[i].Seconds(); math.Abs(rank.PipelineWait-want) > 0.02*want+1e-4 {
				t.Errorf("%+v: rank %d waits %.5f s, want %.5f", run, i, rank.PipelineWait, want)
			}
		}
	}
}

func TestLatenessHasItsCause(t *testing.T) {
	for want, run := range map[string]megatrace.Run{
		"":            {PP: 3, DP: 3},
		"device [4];": {PP: 3, DP: 3, Slow: map[int]float64{4: 1.2}},
		"device [2];": {PP: 1, DP: 4, Slow: map[int]float64{2: 1.2}},
		"link [1 4];": {PP: 3, DP: 3, SlowLink: [2]int{1, 4}},
		"link [2 3];": {PP: 4, DP: 1, SlowLink: [2]int{2, 3}},
		"data [];":    {PP: 3, DP: 3, Uneven: 1},
	} {
		run.Microbatches, run.Steps, run.Skew = 3, 8, time.Second
		r, _ := analyzed(t, run.Write(t).Dir)
		got := ""
		for _, late := range r.Late {
			got += fmt.Sprint(late.Cause, " ", late.Ranks, ";")
		}
		if got != want {
			t.Errorf("%+v is late for %v, want %s", run, r.Late, want)
		}
	}
}

func TestOneEndAloneIsToldAndNotTakenForWaiting(t *testing.T) {
	dir := megatrace.Run{PP: 2, DP: 1, Microbatches: 4, Steps: 1}.Write(t).Dir
	r, _ := analyzed(t, filepath.Join(dir, "rank0.json"))
	if r.Ranks[0].PeerWait != 0 || !strings.Contains(fmt.Sprint(r.Warnings), "100.0% of the communication has only one end") {
		t.Errorf("the rank waits %g s, and the warnings are %q", r.Ranks[0].PeerWait, r.Warnings)
	}
}
