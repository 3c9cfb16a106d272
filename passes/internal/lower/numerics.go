package lower

import (
	"github.com/pipec-dev/pipec/internal/model/graph"
	"github.com/pipec-dev/pipec/ir/spec"
)

// Numerics is a job's recipe, as its software runs it on its device.
func Numerics(job *spec.Job) graph.Numerics {
	q := graph.Numerics{Recipe: graph.Recipes[job.Recipe()], Copies: 1}
	if q.Bits == 0 {
		return graph.Numerics{}
	}
	// Before the generation that has FP4, the FP8 cores take their operands in one layout only.
	if q.Directed || job.Cluster.Device.FP4TFLOPS == 0 {
		q.Copies = 2
	}
	// Transformer Engine keeps a weight's copies from the step's first micro-batch on. torchao keeps none,
	// and under ZeRO 3 there is no whole weight to keep them of.
	t := &job.Training
	q.CastsWeights = !t.QuantizedParams && (job.Parallel.ZeRO == 3 || job.Software.Name == "torchtitan")
	// Megatron hands DeepEP its tokens uncast (moe/fused_a2a.py); DeepSeek's own trainer casts them first.
	q.Attention, q.Compressed, q.Dispatch = t.FP8Attention, t.CompressedSaves, job.Software.Name != "megatron-core"
	return q
}
