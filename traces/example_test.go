package traces_test

import (
	"fmt"
	"time"

	"github.com/pipec-dev/pipec/traces"
)

// Rank 1 waits for rank 0's only op.
func Example() {
	first := traces.Span{End: 30 * time.Millisecond, Cause: traces.None}
	second := traces.Span{Start: first.End, End: 40 * time.Millisecond, Op: 1, Cause: traces.Ref{Rank: 0, Lane: 0, Index: 0}}
	t := &traces.Timeline{
		Step: second.End,
		Ops:  []traces.Op{{Name: "embedding"}, {Name: "head"}},
		Ranks: []traces.Rank{
			{ID: 0, Lanes: []traces.Lane{{Spans: []traces.Span{first}}}},
			{ID: 1, Lanes: []traces.Lane{{Spans: []traces.Span{second}}}},
		},
	}
	fmt.Println("bubble ratio", traces.Summarize(t).BubbleRatio)
	for _, w := range traces.Explain(t).Bubbles {
		fmt.Println("rank", w.Rank, "waits", w.End-w.Start, "for", t.Ops[t.Span(w.For).Op].Name, "in", w.Class)
	}
	// Output:
	// bubble ratio 0.5
	// rank 0 waits 10ms for head in cool-down
	// rank 1 waits 30ms for embedding in warm-up
}
