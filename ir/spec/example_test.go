package spec_test

import (
	"fmt"

	"github.com/pipec-dev/pipec/ir/spec"
)

func Example() {
	job, err := spec.Parse("job.yaml", []byte(`
model: {from: llama-3-70b}
training: {seq: 8k, global_batch: 128}
parallel: {tp: 8, pp: 4}
cluster: {device: h100, devices: 256}
`))
	if err != nil {
		panic(err)
	}
	fmt.Println(job.Model.Params().Total, "parameters, dp", job.Parallel.DP)

	_, err = job.With("training.micro_batch=3")
	fmt.Println(err)
	// Output:
	// 70553706496 parameters, dp 8
	// job.yaml:3:35: global_batch 128 does not divide by dp 8 × micro_batch 3
	//     3 | training: {seq: 8k, global_batch: 128}
	//       |                                   ^^^
	//   dp is 256 devices / (tp 8 × pp 4). The nearest batches that work are 120 and 144.
}
