package passes_test

import (
	"fmt"

	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes"
)

func ExampleCompile() {
	job, err := spec.Parse("job.yaml", []byte(`
model: {from: llama-3-8b}
training: {seq: 4096, global_batch: 16}
parallel: {pp: 4, dp: 2}
cluster: {device: h100}
passes: {balance: even, schedule: 1f1b}
`))
	if err != nil {
		fmt.Println(err)
		return
	}
	result, err := passes.Compile(job)
	if err != nil {
		fmt.Println(err)
		return
	}
	fmt.Println(result.Fits, result.Job.Passes.Balance.Value.Layout, len(result.Timeline.Ranks))
	// Output: true Et*8|t*8|t*8|t*8L 4
}
