package schedule

import (
	"sync"
	"testing"
	"time"
)

func timer(tb testing.TB, s *Schedule) *Timer {
	tb.Helper()
	t, err := NewTimer(s)
	if err != nil {
		tb.Fatal(err)
	}
	return t
}

// With equal stages and no latency, idle time has a closed form.
func TestClosedForms(t *testing.T) {
	const f, dx, dw = 10, 12, 8
	c := &Costs{Forward: []time.Duration{f}, Dx: []time.Duration{dx}, Dw: []time.Duration{dw}}
	for kind, perRank := range map[Kind]int{
		GPipe: f + dx + dw, OneFOneB: f + dx + dw, Interleaved: f + dx + dw, InterleavedFB: f + dx + dw,
		LoopedBFS: f + dx + dw, InterleavedZB: f + dx - dw, ZBH1: f + dx - dw,
	} {
		for _, p := range []int{1, 2, 5, 8} {
			sh := Shape{Ranks: p, Chunks: 3 - 2*kind.Chunks(), Microbatches: 3 * p}
			tm, _ := measure(t, build(t, kind, sh, nil), c)
			if idle := int(tm.Makespan) - sh.Microbatches*sh.Chunks*(f+dx+dw); idle != (p-1)*perRank {
				t.Errorf("%s %+v: idle for %d, want %d", kind, sh, idle, (p-1)*perRank)
			}
		}
	}
}

func TestNeedAndReady(t *testing.T) {
	tr := timer(t, parse(t, "0F0 0F1 0B0 0B1|1F0 (1F1;1B0)OVERLAP_F_B 1B1"))
	times := []BlockTime{
		{Length: 10, Ready: [2]time.Duration{13}},                               // 0F: runs 0-10 and 10-20, there at 13 and 23
		{Length: 10, Need: [2]time.Duration{4}},                                 // 0B: runs 27-37 and 42-52
		{Length: 5, Need: [2]time.Duration{2}},                                  // 1F: runs 11-16
		{Length: 20, Need: [2]time.Duration{3}, Ready: [2]time.Duration{0, 11}}, // the pair: runs 20-40, its gradient there at 31
		{Length: 10, Ready: [2]time.Duration{6}},                                // 1B: runs 40-50, there at 46
	}
	if b := tr.Blocks(); len(b) != len(times) || b[0].Count != 2 || b[3] != (Block{
		Rank: 1, Stage: 1, Paired: true, WithPhase: Backward, WithStage: 1, Sends: [2]bool{false, true}, Count: 1,
	}) {
		t.Fatalf("blocks: %+v", b)
	}
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			for range 100 {
				if tm := tr.Run(times); tm.Makespan != 52 || tm.Start[1] != 11 || tm.End[1] != 50 {
					t.Errorf("got %+v", tm)
				}
			}
		})
	}
	wg.Wait()
}

func TestAChainedPairTakesItsSum(t *testing.T) {
	for order, want := range map[string]time.Duration{"(0F0;0B0)OVERLAP_F_B": 3, "0F0 (0F1;0B0)OVERLAP_F_B 0B1": 1 + 2 + 2} {
		if tm, _ := measure(t, parse(t, order), &Costs{Pair: 2}); tm.Makespan != want {
			t.Errorf("%s takes %d, want %d", order, tm.Makespan, want)
		}
	}
}

func BenchmarkTimer(b *testing.B) {
	s := build(b, InterleavedZB, Shape{Ranks: 16, Chunks: 2, Microbatches: 64}, nil)
	b.Run("new", func(b *testing.B) {
		for b.Loop() {
			timer(b, s)
		}
	})
	b.Run("run", func(b *testing.B) {
		tr := timer(b, s)
		times, _ := tr.BlockTimes(nil)
		b.ReportAllocs()
		for b.Loop() {
			tr.Run(times)
		}
		b.ReportMetric(float64(b.Elapsed())/float64(b.N*len(tr.steps)), "ns/action")
	})
}
