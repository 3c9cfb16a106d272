package infer_test

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pipec-dev/pipec/traces"
)

// kernel is all that a profiler without markers records of one.
type kernel struct {
	name       string
	stream     int
	start, end time.Duration
}

// kernelName gives an op the name that CUDA's libraries would. Only attention and norms tell their direction.
func kernelName(op *traces.Op) string {
	direction := "fwd"
	if op.Phase == traces.Dx {
		direction = "bwd"
	}
	return cmp.Or(map[string]string{
		"matmul": "nvjet_tst_128x256_64x4", "grouped_matmul": "cutlass_grouped_gemm", "attention": "flash_" + direction + "_kernel",
		"norm": "rmsnorm_" + direction + "_kernel", "loss": "cross_entropy_kernel", "adam": "multi_tensor_adam",
		"route": "topk_kernel", "permute": "moe_permute_kernel", "unpermute": "moe_unpermute_kernel",
		"all_reduce": "ncclDevKernel_AllReduce", "all_gather": "ncclDevKernel_AllGather", "reduce_scatter": "ncclDevKernel_ReduceScatter",
		"all_to_all": "ncclDevKernel_SendRecv", "ring": "ncclDevKernel_SendRecv", "send": "ncclDevKernel_SendRecv",
	}[op.Kind], "vectorized_elementwise_kernel")
}

// bareKernels lists a simulated rank's kernels. As with NCCL, a receive is posted ahead and spins until its data has come.
func bareKernels(t *traces.Timeline, rank int) (list []kernel) {
	r := &t.Ranks[rank]
	for l, lane := range r.Lanes {
		var free time.Duration
		for _, s := range lane.Spans {
			k := kernel{kernelName(&t.Ops[s.Op]), l, s.Start, s.End}
			if lane.Kind == traces.Receive {
				var posted time.Duration
				for _, a := range r.Actions {
					if a.End <= s.Start {
						posted = a.End
					}
				}
				k.name, k.start = "ncclDevKernel_SendRecv", max(posted, free)
			}
			if free = s.End; lane.Kind != traces.Host && lane.Kind != traces.Copy && k.end > k.start {
				list = append(list, k)
			}
		}
	}
	return list
}

// writeBare writes steps of a simulated run as Kineto files, each rank's on a clock that is off by its skew.
func writeBare(tb testing.TB, t *traces.Timeline, steps int, skews []time.Duration) string {
	dir := tb.TempDir()
	for rank := range t.Ranks {
		var events []string
		kernels := bareKernels(t, rank)
		for step := range steps {
			origin := time.Hour + skews[rank] + time.Duration(step)*(t.Step+time.Millisecond)
			for _, k := range kernels {
				events = append(events, fmt.Sprintf(`{"ph":"X","cat":"kernel","name":%q,"pid":0,"tid":%d,"ts":%d.%03d,"dur":%d.%03d}`,
					k.name, k.stream, (origin+k.start)/1000, (origin+k.start)%1000, (k.end-k.start)/1000, (k.end-k.start)%1000))
			}
		}
		content := fmt.Sprintf(`{"distributedInfo":{"rank":%d},"traceEvents":[%s]}`, rank, strings.Join(events, ",\n"))
		if err := os.WriteFile(filepath.Join(dir, fmt.Sprintf("rank%d.json", rank)), []byte(content), 0o600); err != nil {
			tb.Fatal(err)
		}
	}
	return dir
}

// order writes out a rank's actions.
func order(r traces.Rank) string {
	actions := slices.DeleteFunc(slices.Clone(r.Actions), func(a traces.Action) bool { return a.Phase == traces.Update })
	return strings.Trim(fmt.Sprint(actions), "[]")
}
