package measured_test

import (
	"context"
	"fmt"

	"github.com/pipec-dev/pipec/traces/measured"
)

func ExampleRead() {
	trace, err := measured.Read(context.Background(), []string{"testdata/timers.csv"}, measured.Options{})
	if err != nil {
		fmt.Println(err)
		return
	}
	for i, rank := range trace.Ranks {
		step := trace.Steps[i][0]
		fmt.Println(rank.Name, "spent", step.End-step.Start, "on step", step.Number, "and began with", rank.Actions[0])
	}
	// Output:
	// rank 0 spent 62ms on step 1 and began with 0F0
	// rank 1 spent 30ms on step 1 and began with 1F0
}
