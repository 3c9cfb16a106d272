package schedule_test

import (
	"fmt"
	"log"
	"os"
	"strings"
	"time"

	"github.com/pipec-dev/pipec/schedule"
)

func ExampleBuild() {
	s, err := schedule.Build(schedule.OneFOneB, schedule.Shape{Ranks: 2, Microbatches: 3}, nil)
	if err == nil {
		err = s.WriteCSV(os.Stdout)
	}
	if err != nil {
		log.Fatal(err)
	}
	// Output:
	// 0F0,0F1,0B0,0F2,0B1,0B2
	// 1F0,1B0,1F1,1B1,1F2,1B2
}

func ExampleOptimize() {
	const ms = time.Millisecond
	best, err := schedule.Optimize(schedule.Loop, schedule.Shape{Ranks: 8, Microbatches: 32}, &schedule.Costs{
		Forward: []time.Duration{10 * ms}, Dx: []time.Duration{12 * ms}, Dw: []time.Duration{8 * ms},
		Latency: ms, Limit: []float64{10},
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(best.Time, "against a bound of", best.LowerBound)
	// Output: 1.056s against a bound of 1.056s
}

func ExampleSchedule_Check() {
	s, err := schedule.ReadCSV("mine.csv", strings.NewReader("0F0,0B0,0F1,0B1\n1F0,1F1,1B0,1B1\n"))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(s.Check())
	// Output:
	// deadlock: these actions wait for each other in a cycle
	//   0B0 on rank 0 waits for 1B0, which rank 1 runs after 1F1
	//   1F1 on rank 1 waits for 0F1, which rank 0 runs after 0B0
}

func ExampleFramework_Accepts() {
	fmt.Println(schedule.PyTorch.Accepts(schedule.Interleaved, schedule.Shape{Ranks: 4, Chunks: 2, Microbatches: 9}))
	// Output: PyTorch cannot split 9 micro-batches into 2 equal rounds; it accepts 8 or 10 micro-batches
}
