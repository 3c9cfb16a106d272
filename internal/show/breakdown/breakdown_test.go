package breakdown

import (
	"math"
	"testing"
	"time"

	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/traces"
)

func TestSharesOfThePeakByHand(t *testing.T) {
	const s = time.Second
	graph := &ir.Graph{Ops: []ir.Op{{Kind: ir.Matmul, Unit: "layer0", Name: "up", Width: 1}, {Kind: ir.Matmul, Unit: "layer1", Name: "up", Width: 2}}}
	peaks := NewPeaks(&spec.Device{TFLOPS: 1, FP8TFLOPS: 2, VectorTFLOPS: 1, MemoryBandwidth: 1e9}, &ir.Program{Runs: []ir.Run{{Graph: graph}}})
	timeline := &traces.Timeline{
		Ops: []traces.Op{
			{Name: "layer0/up", Kind: "matmul", Phase: traces.Forward, FLOPs: 2e12}, // 1 s at the FP8 peak
			{Name: "layer1/up", Kind: "matmul", Phase: traces.Forward, FLOPs: 2e12}, // 2 s at the 16-bit peak
			{Name: "layer0/norm", Kind: "norm", Phase: traces.Forward, FLOPs: 1e6, Bytes: 1e9},
		},
		Ranks: []traces.Rank{
			{Lanes: []traces.Lane{{Spans: []traces.Span{{End: 4 * s, Op: 2}, {Start: 4 * s, End: 6 * s}}}}},
			{Lanes: []traces.Lane{{Spans: []traces.Span{{End: 4 * s, Op: 1}}}, {Kind: traces.Transfer, Spans: []traces.Span{{End: 9 * s}}}}},
		},
	}
	kinds := Of(timeline, peaks)
	for i, want := range []Kind{{Kind: "matmul", Time: Time{3, 0.5, "FLOP/s"}}, {Kind: "norm", Time: Time{2, 0.25, "memory"}}} {
		got := kinds[i]
		if got.Kind != want.Kind || got.Limit != want.Limit || math.Abs(got.TimeS-want.TimeS)+math.Abs(got.PeakRatio-want.PeakRatio) > 1e-12 || len(got.Modules) != 1 {
			t.Errorf("got %+v, want %+v", got, want)
		}
	}
}
