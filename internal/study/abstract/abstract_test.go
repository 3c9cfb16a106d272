package abstract

import (
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/pipec-dev/pipec/schedule"
)

func unitCosts() Costs {
	return Costs{Forward: []float64{1}, Dx: []float64{1}, Dw: []float64{1}, Kept: 1}
}

func study(t *testing.T, kind schedule.Kind, shape schedule.Shape, c Costs) *Study {
	t.Helper()
	st, err := Build(kind, shape, schedule.Custom, c)
	if err != nil {
		t.Fatalf("%s %+v: %v", kind, shape, err)
	}
	return st
}

// The timer and the replay share no code, so each checks the other.
func TestReplayAgreesWithTheTimer(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	for _, kind := range schedule.Kinds() {
		for range 20 {
			shape := schedule.Shape{Ranks: 1 + rng.IntN(5), Chunks: kind.Chunks(), Microbatches: 1 + rng.IntN(12)}
			if shape.Chunks == 0 {
				shape.Chunks = 1 + rng.IntN(3)
			}
			if kind == schedule.DualPipe {
				shape.Ranks *= 2
			}
			c := Costs{Pair: float64(rng.IntN(2) * 17), Latency: float64(rng.IntN(4)), Kept: 0.25, Objective: schedule.Objective(rng.IntN(2)), Effort: 5}
			for range shape.Ranks * shape.Chunks {
				c.Forward, c.Dx, c.Dw = append(c.Forward, 1+float64(rng.IntN(9))), append(c.Dx, 1+float64(rng.IntN(9))), append(c.Dw, 1+float64(rng.IntN(9)))
			}
			agree(t, study(t, kind, shape, c))
		}
	}
}

func agree(t *testing.T, st *Study) {
	t.Helper()
	r := st.Report
	if err := program(st.Schedule, st.costs, st.timer, st.times).Check(); err != nil {
		t.Fatal(err)
	}
	tl, err := st.Timeline()
	if err == nil {
		err = tl.Check()
	}
	if err != nil {
		t.Fatal(err)
	}
	in := func(d time.Duration) float64 { return float64(d) / float64(st.unit) }
	step := map[string]float64{"makespan": r.Makespan, "span": r.MaxRankSpan}[r.Objective]
	if in(tl.Step) != step || r.LowerBound > step {
		t.Errorf("%s: the replay takes %v and the timer %v, with a bound of %v", r.title(), in(tl.Step), step, r.LowerBound)
	}
	for i, want := range r.Ranks {
		rank := &tl.Ranks[i]
		start, end := in(rank.Actions[0].Start), in(rank.Actions[len(rank.Actions)-1].End)
		bytes, _ := rank.PeakMemory()
		if peak := float64(bytes) / activationBytes; start != want.Start || end != want.End || peak != want.PeakMemory {
			t.Errorf("%s: rank %d runs from %v to %v and holds %v, want %+v", r.title(), i, start, end, peak, want)
		}
	}
}

// Cases that users have brought to PyTorch (pull requests 129597 and 144702), and DeepSeek's table in its README.
func TestUsersCases(t *testing.T) {
	paired := unitCosts()
	paired.Pair = 3
	for _, tc := range []struct {
		kind           schedule.Kind
		shape          schedule.Shape
		costs          Costs
		makespan, peak float64
		warnings       int
	}{
		{schedule.Interleaved, schedule.Shape{Ranks: 4, Chunks: 2, Microbatches: 10}, unitCosts(), 69, 12, 0},
		{schedule.Interleaved, schedule.Shape{Ranks: 4, Chunks: 2, Microbatches: 10, Group: 4}, unitCosts(), 79, 11, 2},
		{schedule.OneFOneB, schedule.Shape{Ranks: 8, Microbatches: 1}, unitCosts(), 24, 1, 1},
		{schedule.DualPipe, schedule.Shape{Ranks: 8, Microbatches: 20}, paired, 66, 9, 0},
		{schedule.OneFOneB, schedule.Shape{Ranks: 8, Microbatches: 20}, paired, 81, 8, 0},
		{schedule.ZB1P, schedule.Shape{Ranks: 8, Microbatches: 20}, paired, 67, 8, 0},
	} {
		if r := study(t, tc.kind, tc.shape, tc.costs).Report; r.Makespan != tc.makespan || r.PeakMemory != tc.peak || len(r.Warnings) != tc.warnings {
			t.Errorf("%s: got %v, %v and %q, want %v, %v and %d warnings", r.title(), r.Makespan, r.PeakMemory, r.Warnings, tc.makespan, tc.peak, tc.warnings)
		}
	}
}

func TestAnyUnitWillDo(t *testing.T) {
	for _, x := range []float64{1e-9, 0.018522, 1.0 / 3, 18522, 3e11} {
		c := Costs{Forward: []float64{x}, Dx: []float64{x}, Dw: []float64{x}, Kept: 1}
		if got := study(t, schedule.ZB1P, schedule.Shape{Ranks: 4, Microbatches: 8}, c).Report.Makespan; math.Abs(got/x-27) > 1e-7 {
			t.Errorf("costs of %v: got %v of them, want 27", x, got/x)
		}
	}
	c := unitCosts()
	c.Latency = math.Inf(1)
	if _, err := Build(schedule.GPipe, schedule.Shape{Ranks: 2, Microbatches: 2}, schedule.Custom, c); err == nil {
		t.Error("an infinite latency was accepted")
	}
}

// A cell of the timeline is at least a nanosecond, and a terminal has some hundreds of them.
func TestTinyCostsLeaveEnoughToDraw(t *testing.T) {
	x := []float64{1e-7}
	timeline, err := study(t, schedule.GPipe, schedule.Shape{Ranks: 1, Microbatches: 1}, Costs{Forward: x, Dx: x, Dw: x}).Timeline()
	if err != nil || timeline.Step < 1000 {
		t.Errorf("the timeline is %+v, with the error %v", timeline, err)
	}
}
