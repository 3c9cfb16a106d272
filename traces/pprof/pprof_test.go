package pprof_test

import (
	"bytes"
	"fmt"
	"io"
	"testing"
	"time"

	"github.com/google/pprof/profile"

	"github.com/pipec-dev/pipec/schedule"
	"github.com/pipec-dev/pipec/traces"
	"github.com/pipec-dev/pipec/traces/internal/sample"
	"github.com/pipec-dev/pipec/traces/pprof"
)

// totals returns each frame's cumulative wall time, FLOPs, bytes moved and peak memory.
func totals(t *testing.T, tl *traces.Timeline) map[string][4]int64 {
	t.Helper()
	var file bytes.Buffer
	if err := pprof.Write(&file, tl); err != nil {
		t.Fatal(err)
	}
	p, err := profile.Parse(&file)
	if err != nil {
		t.Fatal(err)
	}
	sums := map[string][4]int64{}
	for _, s := range p.Sample {
		for _, l := range s.Location {
			sum := sums[l.Line[0].Function.Name]
			for i, v := range s.Value {
				sum[i] += v
			}
			sums[l.Line[0].Function.Name] = sum
		}
	}
	return sums
}

func TestFramesAddUpToTheSummary(t *testing.T) {
	tl := sample.Small()
	got := totals(t, tl)
	var compute, exposed, bubble, warmUp time.Duration
	for i, r := range traces.Summarize(tl).Ranks {
		if sum := got[tl.Ranks[i].Name]; sum[0] != int64(tl.Step) || sum[3] != r.PeakMemory {
			t.Errorf("rank %d has %v; the step is %d and its peak %d", i, sum, tl.Step, r.PeakMemory)
		}
		compute, exposed, bubble, warmUp = compute+r.Compute, exposed+r.ExposedComm, bubble+r.Bubble, warmUp+r.Idle[traces.WarmUp]
	}
	const passes = 16 * 8 // layers × micro-batches
	for frame, want := range map[string][4]int64{
		"compute":         {int64(compute), 3 * passes * 1024, 3 * passes * 384},
		"communication":   {int64(exposed), 0, 2*passes*800 + 2*7*8*50},
		"bubble":          {int64(bubble)},
		"bubble: warm-up": {int64(warmUp)},
		"weights":         {3: 4 * sample.WeightBytes},
	} {
		if got[frame] != want {
			t.Errorf("%s has %v, want %v", frame, got[frame], want)
		}
	}
}

func TestFramesAreTheSameAcrossSchedules(t *testing.T) {
	a := totals(t, sample.Pipeline{Kind: schedule.OneFOneB, Ranks: 4, Microbatches: 8, Layers: 2}.Timeline())
	b := totals(t, sample.Pipeline{Kind: schedule.ZBV, Ranks: 4, Microbatches: 8}.Timeline())
	for _, frame := range []string{"compute", "forward", "dx", "dw", "mlp", "mlp/up"} {
		if a[frame][0] == 0 || a[frame][0] != b[frame][0] {
			t.Errorf("%s takes %d in 1F1B and %d in ZB-V", frame, a[frame][0], b[frame][0])
		}
	}
}

func ExampleWrite() {
	t := &traces.Timeline{Step: time.Millisecond, Ops: []traces.Op{{Name: "layer0/mlp/up", Phase: traces.Forward}}, Ranks: []traces.Rank{{
		Lanes: []traces.Lane{{Spans: []traces.Span{{End: time.Millisecond, Cause: traces.None}}}},
	}}}
	var file bytes.Buffer
	if err := pprof.Write(&file, t); err != nil {
		fmt.Println(err)
	}
	p, _ := profile.Parse(&file)
	for _, frame := range p.Sample[0].Location {
		fmt.Println(frame.Line[0].Function.Name)
	}
	// Output:
	// mlp/up
	// mlp
	// forward
	// compute
	// rank 0
}

func BenchmarkWrite(b *testing.B) {
	tl := sample.Large()
	for b.Loop() {
		if err := pprof.Write(io.Discard, tl); err != nil {
			b.Fatal(err)
		}
	}
}
