package schedule

import (
	"math"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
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
