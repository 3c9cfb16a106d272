package tui_test

import (
	"fmt"
	"time"

	"github.com/pipec-dev/pipec/traces"
	"github.com/pipec-dev/pipec/tui"
)

func ExampleStill() {
	t := &traces.Timeline{Step: 3 * time.Second, Ops: []traces.Op{{Name: "mlp", Phase: traces.Forward}}}
	for rank := range 2 {
		start := time.Duration(rank) * time.Second
		span := traces.Span{Start: start, End: start + 2*time.Second, Cause: traces.None}
		t.Ranks = append(t.Ranks, traces.Rank{ID: rank, Lanes: []traces.Lane{{Spans: []traces.Span{span}}}})
	}
	fmt.Print(tui.Still(t, 43))
	// Output:
	//        ┬0 ─────────┬1 s ───────┬2 s ───────
	// rank 0 mlp─────────────────────············
	// rank 1 ············mlp─────────────────────
	//        F─ forward  · idle
}
