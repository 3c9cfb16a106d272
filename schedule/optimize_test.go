package schedule

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/pipec-dev/pipec/internal/tools/testenv"
)

// tick is the unit of the tables' times. They have thirds and quarters, and 12 ns keeps those whole.
const tick = 12

func (r record) times(column string) []time.Duration {
	var times []time.Duration
	for word := range strings.FieldsSeq(r[column]) {
		x, _ := strconv.ParseFloat(word, 64)
		times = append(times, time.Duration(math.Round(x*tick)))
	}
	return times
}

func (r record) time(column string) time.Duration { return r.times(column)[0] }

func (r record) costs() *Costs {
	c := &Costs{Forward: r.times("forward"), Dx: r.times("dx"), Dw: r.times("dw"), Latency: r.time("latency"), Kept: []float64{r.number("kept")}}
	if r["memory"] != "" {
		c.Limit = []float64{r.number("memory")}
	}
	return c
}

// measure times a schedule, and returns its fullest rank's peak too.
func measure(tb testing.TB, s *Schedule, c *Costs) (Timing, float64) {
	tb.Helper()
	tm, err := s.Time(c)
	if err != nil {
		tb.Fatal(err)
	}
	peaks, err := s.Peaks(c)
	if err != nil {
		tb.Fatal(err)
	}
	for r, peak := range peaks {
		if len(c.Limit) > 0 && peak > c.Limit[r%len(c.Limit)]+1e-9 {
			tb.Fatalf("rank %d holds %v, over the limit %v", r, peak, c.Limit)
		}
	}
	return tm, slices.Max(peaks)
}

// optimized runs the optimiser, and checks its result against the timer.
func optimized(tb testing.TB, placement Placement, shape Shape, c *Costs) *Result {
	tb.Helper()
	res, err := Optimize(placement, shape, c)
	if err != nil {
		tb.Fatal(err)
	}
	if tm, _ := measure(tb, res.Schedule, c); tm.Of(c.Objective) != res.Time || res.LowerBound > res.Time {
		tb.Fatalf("%+v %+v: the timer gives %d, the optimiser %d with a bound of %d", shape, c, tm.Of(c.Objective), res.Time, res.LowerBound)
	}
	return res
}

func (r record) placement() Placement {
	if r["v"] == "2" {
		return V
	}
	return Loop
}

// slow marks a test that takes seconds.
func slow(t *testing.T) {
	if testing.Short() {
		t.Skip("it runs the optimiser on many cases")
	}
	t.Parallel()
}

var objectives = map[Objective]string{Makespan: "makespan", Span: "max_rank_span"}

func TestFixedOrdersTakeThePublishedTimes(t *testing.T) {
	kinds := map[string]Kind{"1f1b": OneFOneB, "zb-h1": ZBH1, "zb-h2": ZBH2, "1f1b-i": Interleaved}
	for _, r := range table(t, "zero-bubble.csv") {
		if kind := kinds[r["scheduler"]]; kind != "" {
			tm, peak := measure(t, build(t, kind, r.shape(), nil), r.costs())
			if tm.Makespan != r.time("makespan") || tm.Span != r.time("max_rank_span") || math.Abs(peak-r.number("peak_memory")) > 1e-4 {
				t.Errorf("got %d and %d ticks with a peak of %v, want %v", tm.Makespan/tick, tm.Span/tick, peak, r)
			}
		}
	}
}

func TestZeroBubbleOrders(t *testing.T) {
	for _, r := range table(t, "zero-bubble-orders.csv") {
		kind, want := Kind(r["scheduler"]), parse(t, r["order"])
		if !kind.Searches() && !sameOrder(build(t, kind, want.Shape(), nil), want) {
			t.Errorf("%s %s: not the recorded order", r["case"], kind)
		}
	}
}

func TestNeverSlowerThanTheZeroBubbleSchedulers(t *testing.T) {
	slow(t)
	var runs, faster, proven int
	for _, r := range table(t, "zero-bubble.csv") {
		for objective, column := range objectives {
			c, theirs := r.costs(), r.time(column)
			if c.Objective = objective; c.Limit == nil {
				continue
			}
			res := optimized(t, r.placement(), r.shape(), c)
			if res.Time > theirs || c.Limit[0] < r.number("p") && 3*res.Time > 2*theirs {
				t.Errorf("%s %s at %v by %v: %d ticks against %d", r["case"], r["scheduler"], c.Limit, objective, res.Time/tick, theirs/tick)
			}
			runs, faster, proven = runs+1, faster+one(res.Time < theirs), proven+one(res.Time == res.LowerBound)
		}
	}
	t.Logf("%d runs: %d faster, %d at the bound", runs, faster, proven)
}

func one(b bool) int {
	if b {
		return 1
	}
	return 0
}

func TestVHalfAndVMinAreAsFastAtTheSamePeak(t *testing.T) {
	slow(t)
	for _, r := range table(t, "zero-bubble.csv") {
		if kind := Kind(r["scheduler"]); kind == VHalf || kind == VMin {
			tm, peak := measure(t, build(t, kind, r.shape(), r.costs()), r.costs())
			if tm.Makespan > r.time("makespan") || tm.Span > r.time("max_rank_span") || peak > r.number("peak_memory")+1e-9 {
				t.Errorf("got %d and %d ticks with a peak of %v, against %v", tm.Makespan/tick, tm.Span/tick, peak, r)
			}
		}
	}
}

// gaps gathers how far results are above the optimum.
type gaps struct {
	cases, optimal     int
	sum, worst, bounds float64
}

func (g *gaps) add(t *testing.T, name string, res *Result, optimum time.Duration) {
	t.Helper()
	if res.LowerBound > optimum || res.Time < optimum {
		t.Errorf("%s: the optimum is %d, the result %d and its bound %d", name, optimum, res.Time, res.LowerBound)
	}
	gap := float64(res.Time)/float64(optimum) - 1
	if gap > 0 {
		t.Logf("%s: %d against %d", name, res.Time, optimum)
	}
	g.cases, g.optimal, g.sum, g.worst = g.cases+1, g.optimal+one(gap == 0), g.sum+gap, max(g.worst, gap)
	g.bounds += 1 - float64(res.LowerBound)/float64(optimum)
}

func (g *gaps) check(t *testing.T) {
	t.Helper()
	mean := g.sum / float64(g.cases)
	t.Logf("%d of %d optimal; mean gap %.3f%%, worst %.3f%%; bound %.1f%% below on average", g.optimal, g.cases, 100*mean, 100*g.worst, 100*g.bounds/float64(g.cases))
	if mean > 0.005 || g.worst > 0.02 {
		t.Error("want a mean gap within 0.5% and a worst within 2%")
	}
}

func TestProvenOptima(t *testing.T) {
	var g gaps
	for _, r := range table(t, "optimal.csv") {
		if tm, _ := measure(t, parse(t, r["order"]), r.costs()); tm.Makespan != r.time("makespan") {
			t.Errorf("%s: the optimal order takes %d ticks, want %s", r["case"], tm.Makespan/tick, r["makespan"])
		}
		g.add(t, r["case"], optimized(t, Loop, r.shape(), r.costs()), r.time("makespan"))
	}
	g.check(t)
}

func randomCosts(rng *rand.Rand, sh Shape) *Costs {
	c := &Costs{Latency: time.Duration(rng.IntN(5)), Objective: Objective(rng.IntN(2))}
	kept := []float64{1, 0.4}[rng.IntN(2)]
	for range sh.Ranks * sh.Chunks {
		c.Forward = append(c.Forward, time.Duration(7+rng.IntN(8)))
		c.Dx = append(c.Dx, time.Duration(8+rng.IntN(9)))
		c.Dw = append(c.Dw, time.Duration(4+rng.IntN(9)))
		c.Kept = append(c.Kept, kept)
	}
	c.Limit = []float64{float64(sh.Chunks + rng.IntN(sh.Ranks*sh.Chunks+1))}
	return c
}

func TestAgainstAnExhaustiveSearch(t *testing.T) {
	slow(t)
	rng := rand.New(rand.NewPCG(7, 7))
	shapes := []Shape{{2, 1, 6, 0}, {3, 1, 4, 0}, {3, 1, 5, 0}, {4, 1, 4, 0}, {2, 2, 3, 0}, {3, 2, 2, 0}}
	var g gaps
	for i := range 42 {
		sh, placement := shapes[i%len(shapes)], Loop+Placement(rng.IntN(2))
		c := randomCosts(rng, sh)
		if i%5 == 0 { // stages of unequal memory, some of which hold more after their dx
			for s := range c.Kept {
				c.Memory, c.Kept[s] = append(c.Memory, rng.Float64()), rng.Float64()
			}
		}
		res := optimized(t, placement, sh, c)
		g.add(t, fmt.Sprintf("%v %+v %+v", placement, sh, c), res, exhaust(placement, sh, c, res.Time+1))
	}
	g.check(t)
}

// The hardest cases have a heavy last stage and tight memory, and their dx frees part of an activation.
func TestAHeavyLastStageUnderTightMemory(t *testing.T) {
	slow(t)
	rng := rand.New(rand.NewPCG(9, 9))
	shapes := []Shape{{3, 1, 6, 0}, {3, 1, 7, 0}, {4, 1, 5, 0}, {4, 1, 6, 0}, {2, 1, 10, 0}}
	var g gaps
	cases := cmp.Or(*hardCases, 2)
	if testenv.Thorough() {
		cases = cmp.Or(*hardCases, 10)
	}
	for i := range cases {
		sh := shapes[i%len(shapes)]
		c := randomCosts(rng, sh)
		heavier := 1.1 + rng.Float64()
		for _, times := range [][]time.Duration{c.Forward, c.Dx, c.Dw} {
			times[sh.Ranks-1] = time.Duration(heavier * float64(times[sh.Ranks-1]))
		}
		c.Kept, c.Limit = []float64{0.2 + 0.6*rng.Float64()}, []float64{float64(2 + rng.IntN(sh.Ranks-1))}
		res := optimized(t, Loop, sh, c)
		g.add(t, fmt.Sprintf("%+v %+v", sh, c), res, exhaust(Loop, sh, c, res.Time+1))
	}
	g.check(t)
}

var hardCases = flag.Int("cases", 0, "how many hard cases to search exhaustively, in place of a few")

// Real layouts have stages with no layers, and ranks with different room.
func TestUnevenStages(t *testing.T) {
	rng := rand.New(rand.NewPCG(8, 8))
	for range 200 {
		sh := Shape{Ranks: 1 + rng.IntN(6), Chunks: 1 + rng.IntN(4), Microbatches: 1 + rng.IntN(12)}
		c := &Costs{Latency: time.Duration(rng.IntN(2) * rng.IntN(50)), Objective: Objective(rng.IntN(2)), Effort: 10}
		some := func() int { return min(rng.IntN(4), 1) * rng.IntN(100) }
		for range sh.Ranks * sh.Chunks {
			c.Forward, c.Dx, c.Dw = append(c.Forward, time.Duration(some())), append(c.Dx, time.Duration(some())), append(c.Dw, time.Duration(some()))
			c.Memory, c.Kept = append(c.Memory, float64(some())), append(c.Kept, float64(some()))
		}
		for range sh.Ranks {
			c.Limit = append(c.Limit, float64(100*sh.Chunks+rng.IntN(3)*rng.IntN(300)))
		}
		placement := Loop + Placement(rng.IntN(2))
		res := optimized(t, placement, sh, c)
		if again := optimized(t, placement, sh, c); !sameOrder(res.Schedule, again.Schedule) {
			t.Fatalf("%+v %+v: two runs differ", sh, c)
		}
	}
}

func TestRefusedProblems(t *testing.T) {
	sh := Shape{Ranks: 2, Chunks: 2, Microbatches: 4}
	if _, err := Optimize(V, sh, &Costs{Limit: []float64{1.9}}); !errors.Is(err, ErrMemory) {
		t.Errorf("got %v, want ErrMemory", err)
	}
	for want, c := range map[string]*Costs{
		"3 values for 4 stages": {Dx: []time.Duration{1, 2, 3}},
		"0 or more":             {Memory: []float64{math.NaN()}},
		"negative":              {Latency: -1},
		"limit":                 {Forward: []time.Duration{math.MaxInt64}},
	} {
		if _, err := Optimize(Loop, sh, c); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

// The cases at 64 ranks are those that the zero-bubble repository's schedulers are timed on.
func BenchmarkOptimize(b *testing.B) {
	even := func(f, dx, dw time.Duration, limit float64) *Costs {
		return &Costs{Forward: []time.Duration{f}, Dx: []time.Duration{dx}, Dw: []time.Duration{dw}, Latency: 1, Limit: []float64{limit}}
	}
	uneven := func(effort int) *Costs {
		c := randomCosts(rand.New(rand.NewPCG(1, 1)), Shape{Ranks: 16, Chunks: 2})
		c.Limit, c.Effort = []float64{24}, effort
		return c
	}
	for _, bc := range []struct {
		name      string
		placement Placement
		shape     Shape
		costs     *Costs
	}{
		{"p64-m512-1p", Loop, Shape{64, 1, 512, 0}, even(10, 12, 8, 64)},
		{"p64-m512-2p", Loop, Shape{64, 1, 512, 0}, even(10, 12, 8, 128)},
		{"p64-m512-v", V, Shape{64, 2, 512, 0}, even(5, 6, 4, 128)},
		{"p16-m64-uneven", V, Shape{16, 2, 64, 0}, uneven(0)},
		{"p16-m64-uneven-low", V, Shape{16, 2, 64, 0}, uneven(LowEffort)},
	} {
		b.Run(bc.name, func(b *testing.B) {
			for b.Loop() {
				res, err := Optimize(bc.placement, bc.shape, bc.costs)
				if err != nil {
					b.Fatal(err)
				}
				b.ReportMetric(float64(res.Time), "time")
			}
		})
	}
}
