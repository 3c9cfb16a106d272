package analyze

import (
	"encoding/json"
	"math"
	"os"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/pipec-dev/pipec/internal/tools/testenv"
	"github.com/pipec-dev/pipec/traces"
	"github.com/pipec-dev/pipec/traces/measured"
)

// figures is an entry of the reference data's expected.json, in microseconds.
type figures struct {
	Span     *float64           `json:"device_span_us"`
	Compute  float64            `json:"compute_busy_us"`
	Comm     float64            `json:"comm_us"`
	Exposed  float64            `json:"exposed_comm_us"`
	Idle     float64            `json:"idle_us"`
	Overlap  float64            `json:"overlap_share"`
	Pipeline float64            `json:"p2p_us"`
	Lanes    map[string]float64 `json:"peer_overlap_lane_sums_us"`
	Stages   map[int]figures    `json:"first_step_dp0_by_stage"`
	Regions  map[string]struct {
		Kernels int     `json:"kernels"`
		Sum     float64 `json:"kernel_sum_us"`
	} `json:"by_annotation"`
}

func near(t *testing.T, what string, seconds, wantMicros float64) {
	t.Helper()
	if got := seconds * 1e6; math.Abs(got-wantMicros) > 1e-4*wantMicros+1e-3 {
		t.Errorf("%s is %.3f µs, want %.3f", what, got, wantMicros)
	}
}

func (f figures) check(t *testing.T, got Times) {
	t.Helper()
	near(t, "span", got.Span, *f.Span)
	near(t, "compute", got.Compute, f.Compute)
	near(t, "comm", got.Comm, f.Comm)
	near(t, "exposed", got.Exposed, f.Exposed)
	near(t, "idle", got.Idle, f.Idle)
	if math.Abs(got.Overlap-f.Overlap) > 1e-5 {
		t.Errorf("overlap is %g, want %g", got.Overlap, f.Overlap)
	}
}

func TestRealTracesMatchTheirReferenceFigures(t *testing.T) {
	data, err := os.ReadFile(testenv.Shared(t, "data/traces/expected.json"))
	var expected struct{ Files map[string]figures }
	if err != nil || json.Unmarshal(data, &expected) != nil {
		t.Fatal("expected.json is unreadable", err)
	}
	expected.Files["straggler/trace-ST.parquet"] = expected.Files["straggler/trace-ST.csv.gz"]
	checked := 0
	for path, want := range expected.Files {
		if want.Span == nil && want.Lanes == nil && want.Stages == nil {
			continue
		}
		checked++
		t.Run(path, func(t *testing.T) {
			tr, err := measured.Read(t.Context(), []string{testenv.Shared(t, "data/traces", path)}, measured.Options{})
			if err != nil {
				t.Fatal(err)
			}
			if err := tr.Check(); err != nil {
				t.Error(err)
			}
			r := New(tr, nil, 10)
			got := r.Ranks[0].Times
			if want.Span != nil {
				want.check(t, got)
				near(t, "pipeline transfers", got.Pipeline, want.Pipeline)
			}
			if want.Lanes != nil {
				near(t, "compute", got.Compute, want.Lanes["Computing"])
				near(t, "comm", got.Comm, want.Lanes["Communication"])
				near(t, "exposed", got.Exposed, want.Lanes["Communication(Not Overlapped)"])
				near(t, "idle", got.Idle, want.Lanes["Free"])
			}
			for stage, want := range want.Stages {
				want.check(t, r.Ranks[stage*len(r.Ranks)/len(expected.Files[path].Stages)].Steps[0].Times)
			}
			found := 0
			for _, a := range r.Annotations {
				if want, ok := want.Regions[a.Name]; ok && a.Count == want.Kernels {
					near(t, a.Name, a.Time, want.Sum)
					found++
				}
			}
			if found != len(want.Regions) {
				t.Errorf("annotations are %v, want %v", r.Annotations, want.Regions)
			}
		})
	}
	if checked < 17 {
		t.Errorf("only %d files were checked", checked)
	}
}

// The times must equal a count of the ticks that each class covers.
func TestTimesAgainstCountedTicks(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		tl := &traces.Timeline{Ops: []traces.Op{{}}, Ranks: make([]traces.Rank, 1)}
		var ticks [64][traces.Copy + 1]bool
		for range rapid.IntRange(1, 5).Draw(t, "lanes") {
			lane := traces.Lane{Kind: traces.LaneKind(rapid.IntRange(0, int(traces.Copy)).Draw(t, "kind"))}
			for at := 0; at < 40; {
				start := at + rapid.IntRange(0, 9).Draw(t, "gap")
				at = start + rapid.IntRange(1, 9).Draw(t, "length")
				lane.Spans = append(lane.Spans, traces.Span{Start: time.Duration(start) * time.Second, End: time.Duration(at) * time.Second})
				for i := start; i < at; i++ {
					ticks[i][lane.Kind] = true
				}
			}
			tl.Ranks[0].Lanes = append(tl.Ranks[0].Lanes, lane)
		}
		var want Times
		for _, on := range ticks {
			comm := on[traces.Transfer] || on[traces.Receive]
			if comm {
				want.Comm++
			}
			switch {
			case on[traces.Compute]:
				want.Compute++
			case comm:
				want.Exposed++
			case on[traces.Copy]:
				want.Copy++
			}
		}
		got := measure(tl, 0, 0, forever)
		if got.Compute != want.Compute || got.Comm != want.Comm || got.Exposed != want.Exposed || got.Copy != want.Copy ||
			got.Compute+got.Exposed+got.Copy+got.Idle != got.Span {
			t.Fatalf("got %+v, want %+v", got, want)
		}
	})
}

func TestNamesCannotDriveTheTerminal(t *testing.T) {
	r := &Report{Name: "\x1b[2J", Kernels: []Total{{Name: "\x1b[31m" + strings.Repeat("长", 100)}}}
	if s := r.Text(5, false); strings.Contains(s, "\x1b") || !strings.Contains(s, "长…") {
		t.Errorf("the report is %q", s)
	}
}

func TestEqualRanksHaveNoSlowest(t *testing.T) {
	if s := (&Report{Ranks: make([]Rank, 2)}).Text(5, false); strings.Contains(s, "Slowest") {
		t.Errorf("the report is %q", s)
	}
}
