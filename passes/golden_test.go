package passes_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/charmbracelet/x/exp/golden"

	"github.com/pipec-dev/pipec/internal/tools/testenv"
)

// goldenJobs are changes to the plain job that between them use every pass.
var goldenJobs = map[string][]string{
	"dense":    nil,
	"gpt":      {"model.mlp=gelu", "model.norm=layer", "model.positions=2048", "model.tied_embeddings=true", "training.flash_attention=false", "training.fused_kernels=false", "training.dropout=true", "parallel.tp=2", "parallel.sequence_parallel=false", "passes.recompute=[attention]"},
	"tiles":    {"model.hidden=8192", "model.ffn=28672", "training.seq=8192", "parallel.tp=4", "parallel.dp=2", "passes.overlap=[tp, dp, p2p]", "training.dtype=fp8", "passes.recompute=[norm, activation]"},
	"zero3":    {"parallel.pp=1", "parallel.dp=4", "parallel.zero=3", "passes.overlap=[dp]", "passes.recompute=full", "training.grad_dtype=bf16"},
	"ring":     {"parallel.cp=2", "model.kv_heads=4", "model.qk_norm=true", "model.window=512", "model.window_layers=0", "passes.swap=[attention, activation]"},
	"split":    {"parallel.cp=2", "parallel.cp_exchange=alltoall", "passes.schedule=zb-h1", "passes.split_backward=true", "training.optimizer.offload=true", "training.optimizer_sync=post-validate"},
	"alltoall": {moe, "parallel.dp=2", "parallel.ep=2", "passes.host_order=true", "passes.recompute=[permute]", "training.routing.skew=1.25"},
	"gathered": {moe, "parallel.pp=1", "parallel.tp=2", "parallel.dp=2", "parallel.ep=2", "passes.dispatch=allgather", "training.fused_kernels=false", "passes.recompute=[moe]"},
	"weave": {moe, mla, "model.sandwich_norm=true", "model.mtp_layers=1", "parallel.dp=8", "parallel.ep=8", "training.global_batch=32", "passes.dispatch=hierarchical",
		"passes.schedule=interleaved-fb", "passes.overlap=[fb, p2p]", "passes.split_backward=true", "passes.recompute=[mla_kv]"},
	"dualpipe": {moe, "parallel.dp=8", "parallel.ep=8", "training.global_batch=32", "passes.dispatch=deepep", "training.dtype=fp8", "passes.schedule=dualpipe", "passes.split_backward=true"},
}

// TestGoldenIR holds the finished IR of small jobs. After a change that is meant to move it,
// run go test ./passes -run GoldenIR -update and read the diff.
func TestGoldenIR(t *testing.T) {
	for name, sets := range goldenJobs {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := compile(t, parse(t, plain, append([]string{testenv.FrozenDevice(), "model.layers=2"}, sets...)...))
			var text strings.Builder
			fmt.Fprintf(&text, "step %v, peak %d B, parameters %v\n", r.Timeline.Step, r.Summary.PeakMemory, r.Params)
			if err := r.Dump(&text, "split"); err != nil {
				t.Fatal(err)
			}
			golden.RequireEqual(t, text.String())
		})
	}
}
