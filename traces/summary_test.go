package traces_test

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pipec-dev/pipec/schedule"
	"github.com/pipec-dev/pipec/traces"
	"github.com/pipec-dev/pipec/traces/internal/sample"
)

const ms = time.Millisecond

// The figures are those of the Pangu Ultra MoE report (arXiv:2505.04519): (p-1)/(v·m+p-1).
func TestBubbleRatio(t *testing.T) {
	for want, p := range map[float64]sample.Pipeline{
		0.1899: {Kind: schedule.OneFOneB, Ranks: 16, Microbatches: 64},
		0.1049: {Kind: schedule.Interleaved, Ranks: 16, Chunks: 2, Microbatches: 64},
	} {
		if got := traces.Summarize(p.Timeline()).BubbleRatio; math.Abs(got-want) > 5e-5 {
			t.Errorf("%s: bubble ratio %.5f, want %v", p.Kind, got, want)
		}
	}
}

func lane(kind traces.LaneKind, spans ...[3]int) traces.Lane {
	l := traces.Lane{Kind: kind}
	for _, s := range spans {
		l.Spans = append(l.Spans, traces.Span{Start: time.Duration(s[0]), End: time.Duration(s[1]), Op: int32(s[2]), Microbatch: -1, Cause: traces.None})
	}
	return l
}

var handOps = []traces.Op{
	{Name: "a"}, {Name: "again", Phase: traces.Recompute},
	{Name: "tp", Traffic: traces.TP, IntraNodeBytes: 7}, {Name: "pp", Traffic: traces.PP, InterNodeBytes: 5},
}

func TestTransfersExposedTogetherShareTheTime(t *testing.T) {
	tl := &traces.Timeline{Step: 100, Ops: handOps, Ranks: []traces.Rank{{Lanes: []traces.Lane{
		lane(traces.Compute, [3]int{0, 20, 0}, [3]int{70, 80, 1}),
		lane(traces.Transfer, [3]int{10, 40, 2}),
		lane(traces.Receive, [3]int{30, 50, 3}),
		lane(traces.Host, [3]int{45, 60, 0}),
	}}}}
	s := traces.Summarize(tl)
	want := traces.Times{Compute: 20, Recompute: 10, ExposedComm: 30, HostWait: 10, Bubble: 30}
	want.Idle[traces.ExposedComm], want.Idle[traces.HostWait], want.Idle[traces.Unexplained], want.Idle[traces.CoolDown] = 30, 10, 10, 20
	if s.Ranks[0].Times != want || s.Mean != want {
		t.Errorf("times %+v, mean %+v, want %+v", s.Ranks[0].Times, s.Mean, want)
	}
	comm := traces.Comm{traces.TP: {Total: 30, Hidden: 10, Exposed: 15, IntraNodeBytes: 7}, traces.PP: {Total: 20, Exposed: 15}}
	if s.Comm != comm || s.OverlapRatio != 0.2 {
		t.Errorf("comm %+v with overlap %v, want %+v and 0.2", s.Comm, s.OverlapRatio, comm)
	}
	if got := tl.CommBetween(0, 15, 25)[traces.TP]; got != (traces.Transfers{Total: 10, Hidden: 5, Exposed: 5}) {
		t.Errorf("in a window: %+v", got)
	}
}

func TestSteadyStateHidesWovenTransfers(t *testing.T) {
	tl := sample.Pipeline{Kind: schedule.InterleavedFB, Ranks: 4, Chunks: 2, Microbatches: 32, Layers: 4, Gather: ms / 5}.Timeline()
	from, to, ok := tl.Ranks[1].SteadyState()
	steady, whole := tl.CommBetween(1, from, to)[traces.TP].OverlapRatio(), traces.Summarize(tl).OverlapRatio
	if !ok || steady < 0.95 || whole > 0.9 {
		t.Errorf("overlap is %.3f in the steady state (%v) and %.3f in all", steady, ok, whole)
	}
	gpipe := sample.Pipeline{Kind: schedule.GPipe, Ranks: 2, Microbatches: 4}.Timeline()
	if _, _, ok := gpipe.Ranks[0].SteadyState(); ok {
		t.Error("GPipe has a steady state")
	}
}

// scattered returns a timeline like a measured one: no causes, no actions, and any lanes.
func scattered(rng *rand.Rand) *traces.Timeline {
	tl := &traces.Timeline{Step: 200, Ops: handOps, Measured: true, Ranks: make([]traces.Rank, 1+rng.IntN(3))}
	for i := range tl.Ranks {
		r := &tl.Ranks[i]
		for range rng.IntN(7) {
			var spans [][3]int
			for at := rng.IntN(60); at < 180; at += rng.IntN(3) * rng.IntN(30) {
				end := at + rng.IntN(20)
				spans, at = append(spans, [3]int{at, end, rng.IntN(len(handOps))}), end
			}
			r.Lanes = append(r.Lanes, lane(traces.LaneKind(max(rng.IntN(7)-2, 0)), spans...))
		}
		for range rng.IntN(40) {
			born := time.Duration(rng.IntN(50) * 4)
			r.Tensors = append(r.Tensors, traces.Tensor{
				Born: born, Died: born + time.Duration(rng.IntN(20)*4), Bytes: rng.Int64N(100), Class: traces.Class(rng.IntN(5)),
			})
		}
		slices.SortFunc(r.Tensors, func(a, b traces.Tensor) int { return cmp.Compare(a.Born, b.Born) })
	}
	return tl
}

// countMoments applies the definitions to each nanosecond in turn.
func countMoments(tl *traces.Timeline, r *traces.Rank) (times traces.Times) {
	for at := range tl.Step {
		var on [traces.Host + 1]bool
		recomputes := false
		for _, l := range r.Lanes {
			for _, s := range l.Spans {
				if s.Start <= at && at < s.End {
					again := l.Kind == traces.Compute && tl.Ops[s.Op].Phase == traces.Recompute
					on[l.Kind], recomputes = on[l.Kind] || !again, recomputes || again
				}
			}
		}
		switch {
		case on[traces.Compute]:
			times.Compute++
		case recomputes:
			times.Recompute++
		case on[traces.Transfer] || on[traces.Receive] || on[traces.Copy]:
			times.ExposedComm++
		case on[traces.Host]:
			times.HostWait++
		default:
			times.Bubble++
		}
	}
	return times
}

func TestSummaryAgreesWithCountingEveryMoment(t *testing.T) {
	for seed := range uint64(300) {
		tl := scattered(rand.New(rand.NewPCG(seed, 1)))
		for i, r := range traces.Summarize(tl).Ranks {
			want := countMoments(tl, &tl.Ranks[i])
			if want.Idle = r.Idle; r.Times != want {
				t.Fatalf("seed %d, rank %d: %+v, want %+v", seed, i, r.Times, want)
			}
		}
		checkAccounts(t, fmt.Sprint("seed ", seed), tl)
	}
}

func TestMemoryAgreesWithCountingEveryMoment(t *testing.T) {
	for seed := range uint64(200) {
		tl := scattered(rand.New(rand.NewPCG(seed, 2)))
		r := &tl.Ranks[0]
		moments, curve := r.MemoryCurve()
		var peak int64
		var peakAt time.Duration
		for at := range 2 * tl.Step {
			var want, onCurve, alive traces.Usage
			for _, x := range r.Tensors {
				if x.Born <= at && at < x.Died {
					want[x.Class] += x.Bytes
				}
			}
			if i, _ := slices.BinarySearch(moments, at+1); i > 0 {
				onCurve = curve[i-1]
			}
			for _, h := range tl.Alive(0, at) {
				alive[h.Class] += h.Bytes
			}
			if got := r.MemoryAt(at)[0]; got != want || onCurve != want || alive != want {
				t.Fatalf("seed %d at %d: %v, on the curve %v, alive %v; want %v", seed, at, got, onCurve, alive, want)
			}
			if want.Total() > peak {
				peak, peakAt = want.Total(), at
			}
		}
		if got, at := r.PeakMemory(); got != peak || at != peakAt {
			t.Fatalf("seed %d: peak %d at %d, want %d at %d", seed, got, at, peak, peakAt)
		}
	}
}

func TestOneFOneBHoldsAMicrobatchForEachLaterRank(t *testing.T) {
	tl := sample.Pipeline{Kind: schedule.OneFOneB, Ranks: 4, Microbatches: 8, Layers: 3}.Timeline()
	for i, r := range traces.Summarize(tl).Ranks {
		want := []traces.Holding{
			{Class: traces.Weights, Bytes: sample.WeightBytes},
			{Class: traces.Activations, Module: "mlp/up", Bytes: int64(4-i) * 3 * sample.ActivationBytes, Microbatches: 4 - i},
		}
		if got := tl.Alive(i, r.PeakAt); !slices.Equal(got, want) {
			t.Errorf("rank %d holds %v, want %v", i, got, want)
		}
	}
}

func TestCheckNamesWhatIsBroken(t *testing.T) {
	for want, spoil := range map[string]func(*traces.Timeline, *traces.Span){
		"before the one before it": func(_ *traces.Timeline, s *traces.Span) { s.Start-- },
		"negative start or length": func(_ *traces.Timeline, s *traces.Span) { s.End = 0 },
		"is of op 9999":            func(_ *traces.Timeline, s *traces.Span) { s.Op = 9999 },
		"does not exist":           func(_ *traces.Timeline, s *traces.Span) { s.Cause.Rank = 9 },
		"before its cause ends":    func(_ *traces.Timeline, s *traces.Span) { s.Cause.Index = 5 },
		"its own cause":            func(_ *traces.Timeline, s *traces.Span) { s.Cause.Index = 1 },
		"before 0F0 ends":          func(tl *traces.Timeline, _ *traces.Span) { tl.Ranks[0].Actions[1].Start-- },
		"before its birth":         func(tl *traces.Timeline, _ *traces.Span) { tl.Ranks[0].Tensors[2].Died = 0 },
		"unknown phase":            func(tl *traces.Timeline, _ *traces.Span) { tl.Ops[0].Phase = 99 },
	} {
		tl := sample.Pipeline{Kind: schedule.OneFOneB, Ranks: 2, Microbatches: 4}.Timeline()
		spoil(tl, &tl.Ranks[0].Lanes[0].Spans[1])
		if err := tl.Check(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func BenchmarkSummarize(b *testing.B) {
	tl := sample.Large()
	for b.Loop() {
		traces.Summarize(tl)
	}
}

func BenchmarkExplain(b *testing.B) {
	tl := sample.Large()
	for b.Loop() {
		traces.Explain(tl)
	}
}
