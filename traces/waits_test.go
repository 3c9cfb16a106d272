package traces_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/pipec-dev/pipec/schedule"
	"github.com/pipec-dev/pipec/traces"
	"github.com/pipec-dev/pipec/traces/internal/sample"
)

// checkAccounts checks what holds on any timeline, and returns its critical path.
func checkAccounts(t *testing.T, name string, tl *traces.Timeline) []traces.Link {
	t.Helper()
	if err := tl.Check(); err != nil {
		t.Fatalf("%s: %v", name, err)
	}
	s, e := traces.Summarize(tl), traces.Explain(tl)
	for i, r := range s.Ranks {
		var idle [traces.WaitClasses]time.Duration
		var bubble, attributed time.Duration
		for _, w := range e.Waits(i, 0, 2*tl.Step+tl.Ranks[i].Begin) {
			if idle[w.Class] += w.End - w.Start; w.Class.IsBubble() {
				bubble += w.End - w.Start
			}
			if at, ok := e.WaitAt(i, w.End-1); !ok || at != w {
				t.Fatalf("%s: WaitAt gives %+v, want %+v", name, at, w)
			}
			if !leadsToOrigin(e, w) {
				t.Fatalf("%s: %+v does not lead to its origin", name, w)
			}
		}
		tl.Attribute(i, func(_ traces.Ref, _, d time.Duration) { attributed += d })
		if sum := r.Compute + r.Recompute + r.ExposedComm + r.HostWait + r.Bubble; sum != tl.Step || attributed != tl.Step {
			t.Fatalf("%s: rank %d's times add up to %v and %v, and the step is %v", name, i, sum, attributed, tl.Step)
		}
		if idle != r.Idle || bubble != r.Bubble || r.Comm.Sum().Exposed != r.ExposedComm {
			t.Fatalf("%s: rank %d's waits add up to %v, and its summary is %+v", name, i, idle, r)
		}
	}
	path := e.CriticalPath()
	for i, l := range path {
		if i > 0 && l.Start != path[i-1].End || e.OnPath(l.Span) != (l.Span != traces.None) {
			t.Fatalf("%s: the critical path breaks at %+v", name, l)
		}
	}
	if length := path[len(path)-1].End - path[0].Start; length != tl.Step {
		t.Fatalf("%s: the critical path is %v long, and the step %v", name, length, tl.Step)
	}
	return path
}

var fixedKinds = map[schedule.Kind]int{ // to their chunks
	schedule.GPipe: 1, schedule.OneFOneB: 1, schedule.Interleaved: 2, schedule.InterleavedFB: 2, schedule.LoopedBFS: 2,
	schedule.InterleavedZB: 2, schedule.ZBH1: 1, schedule.ZBV: 2, schedule.DualPipe: 1, schedule.DualPipeV: 2,
}

func TestEveryWaitHasACauseAndThePathIsAllOps(t *testing.T) {
	for kind, chunks := range fixedKinds {
		rng := rand.New(rand.NewPCG(uint64(len(kind)), 3))
		for range 8 {
			ranks := 2 + 2*rng.IntN(2)
			p := sample.Pipeline{
				Kind: kind, Ranks: ranks, Chunks: chunks, Microbatches: ranks * (2 + rng.IntN(2)), Layers: 1 + rng.IntN(2),
				Gather: time.Duration(rng.IntN(2)) * ms / 4, Send: time.Duration(rng.IntN(3)) * ms / 3,
				SlowStage: map[int32]float64{rng.Int32N(4): 0.5 + rng.Float64()}, Overlapped: rng.IntN(2) == 0,
			}
			tl, name := p.Timeline(), fmt.Sprintf("%+v", p)
			if slices.ContainsFunc(checkAccounts(t, name, tl), func(l traces.Link) bool { return l.Span == traces.None }) {
				t.Errorf("%s: the critical path has a gap", name)
			}
			for _, w := range traces.Explain(tl).Bubbles {
				if w.Class == traces.Unexplained || w.Class == traces.Straggler || w.Origin == traces.None {
					t.Fatalf("%s: %+v", name, w)
				}
			}
		}
	}
}

func TestEqualStagesOnlyFillAndDrain(t *testing.T) {
	for kind, chunks := range fixedKinds {
		m := traces.Summarize(sample.Pipeline{Kind: kind, Ranks: 8, Chunks: chunks, Microbatches: 32}.Timeline()).Mean
		// DualPipe's order is made for pairs that run side by side, and the sample's run one after the other.
		if m.Idle[traces.WarmUp]+m.Idle[traces.CoolDown] != m.Bubble && kind != schedule.DualPipe && kind != schedule.DualPipeV {
			t.Errorf("%s: idle time by class is %v", kind, m.Idle)
		}
	}
	// In 1F1B rank r waits r forwards for its first input and p-1-r backwards for its first gradient.
	for r, s := range traces.Summarize(sample.Pipeline{Kind: schedule.OneFOneB, Ranks: 4, Microbatches: 8}.Timeline()).Ranks {
		if want := time.Duration(r+2*(3-r)) * ms; s.Idle[traces.WarmUp] != want || s.Idle[traces.CoolDown] != 9*ms-want {
			t.Errorf("rank %d: idle time by class is %v, want a warm-up of %v", r, s.Idle, want)
		}
	}
}

// blamed returns the share of the other ranks' steady bubble time that has the class and an origin that fits.
func blamed(tl *traces.Timeline, slowRank int, class traces.WaitClass, fits func(traces.Ref) bool) float64 {
	var right, all time.Duration
	for _, w := range traces.Explain(tl).Bubbles {
		if w.Rank != slowRank && w.Class != traces.WarmUp && w.Class != traces.CoolDown {
			if all += w.End - w.Start; w.Class == class && fits(w.Origin) {
				right += w.End - w.Start
			}
		}
	}
	return float64(right) / float64(max(all, 1))
}

// forget makes a timeline look measured, with actions but no causes.
func forget(tl *traces.Timeline) *traces.Timeline {
	tl.Measured = true
	for _, r := range tl.Ranks {
		for _, l := range r.Lanes {
			for i := range l.Spans {
				l.Spans[i].Cause = traces.None
			}
		}
	}
	return tl
}

func TestASlowStageIsTheOrigin(t *testing.T) {
	for kind, chunks := range fixedKinds {
		for stage := range int32(4 * chunks) {
			p := sample.Pipeline{Kind: kind, Ranks: 4, Chunks: chunks, Microbatches: 32, Gather: ms / 10, Send: ms / 20, SlowStage: map[int32]float64{stage: 2}}
			tl := p.Timeline()
			ofStage := func(r traces.Ref) bool { return tl.Ops[tl.Span(r).Op].Stage == stage }
			slow := slices.IndexFunc(tl.Ranks, func(r traces.Rank) bool {
				return slices.ContainsFunc(r.Actions, func(a traces.Action) bool { return a.Stage == stage })
			})
			if kind == schedule.DualPipe || kind == schedule.LoopedBFS {
				continue // two ranks hold the stage, or it is idle for most of the step
			}
			if share := blamed(tl, slow, traces.Imbalance, ofStage); share < 0.97 {
				t.Errorf("%s: stage %d is blamed for %.0f%% of the bubbles", kind, stage, 100*share)
			}
			if share := blamed(forget(tl), slow, traces.Imbalance, ofStage); share < 0.9 && !kind.Pairs() {
				t.Errorf("%s without causes: stage %d is blamed for %.0f%% of the bubbles", kind, stage, 100*share)
			}
		}
	}
}

func TestAStragglerAndASlowLinkAreToldApart(t *testing.T) {
	onRank2 := func(r traces.Ref) bool { return r.Rank == 2 }
	for _, kind := range []schedule.Kind{schedule.OneFOneB, schedule.Interleaved, schedule.ZBV} {
		p := sample.Pipeline{Kind: kind, Ranks: 4, Chunks: fixedKinds[kind], Microbatches: 32, Send: ms / 20, SlowRank: map[int]float64{2: 1.3}}
		if share := blamed(p.Timeline(), 2, traces.Straggler, onRank2); share < 0.97 {
			t.Errorf("%s: the straggler is blamed for %.0f%% of the bubbles", kind, 100*share)
		}
		p.SlowRank, p.SlowSend = nil, map[int]time.Duration{2: 3 * ms}
		tl := p.Timeline()
		itsSend := func(r traces.Ref) bool { return onRank2(r) && tl.Ops[tl.Span(r).Op].Traffic == traces.PP }
		if share := blamed(tl, 2, traces.LateTransfer, itsSend); share < 0.97 {
			t.Errorf("%s: the slow link is blamed for %.0f%% of the bubbles", kind, 100*share)
		}
	}
}

func TestOnlyABubbleThatDelaysTheEndIsCritical(t *testing.T) {
	tl := sample.Pipeline{Kind: schedule.OneFOneB, Ranks: 3, Microbatches: 8, SlowStage: map[int32]float64{2: 2}}.Timeline()
	var critical []string
	for _, w := range traces.Explain(tl).Bubbles {
		if w.Critical {
			critical = append(critical, fmt.Sprint(w.Rank, " ", w.Class))
		}
	}
	// The path runs down to the slow last stage, stays there, and comes back with the last gradient.
	if len(critical) != 4 || critical[1] != "1 warm-up" || critical[3] != "2 warm-up" {
		t.Errorf("critical bubbles: %q", critical)
	}
}

func TestALoopOfCausesEnds(t *testing.T) {
	l := lane(traces.Compute, [3]int{5, 5, 0}, [3]int{5, 5, 0}, [3]int{8, 9, 0})
	l.Spans[0].Cause, l.Spans[1].Cause, l.Spans[2].Cause = traces.Ref{Index: 1}, traces.Ref{}, traces.Ref{Index: 1}
	checkAccounts(t, "loop", &traces.Timeline{Step: 9, Ops: handOps, Ranks: []traces.Rank{{Lanes: []traces.Lane{l}}}})
}

func TestEachMeasuredStepFillsAndDrains(t *testing.T) {
	p := sample.Pipeline{Kind: schedule.OneFOneB, Ranks: 4, Microbatches: 8}
	one, two := forget(p.Timeline()), forget(p.Timeline())
	for i := range two.Ranks {
		r := &two.Ranks[i]
		for _, s := range one.Ranks[i].Lanes[0].Spans {
			s.Start, s.End = s.Start+one.Step, s.End+one.Step
			r.Lanes[0].Spans = append(r.Lanes[0].Spans, s)
		}
		for _, a := range one.Ranks[i].Actions {
			a.Start, a.End = a.Start+one.Step, a.End+one.Step
			r.Actions = append(r.Actions, a)
		}
	}
	two.Step *= 2
	checkAccounts(t, "two steps", two)
	want, got := traces.Summarize(one).Mean.Idle, traces.Summarize(two).Mean.Idle
	for class := range want {
		if got[class] != 2*want[class] {
			t.Errorf("two steps have the idle times %v, and one has %v", got, want)
		}
	}
}

func leadsToOrigin(e *traces.Explanation, w traces.Wait) bool {
	ref := w.For
	for hops := 0; ref != w.Origin && ref != traces.None && hops < 1<<20; hops++ {
		ref = e.Cause(ref)
	}
	return w.For == traces.None || ref == w.Origin
}
