package passes_test

import (
	"strings"
	"testing"

	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/passes"
	"github.com/pipec-dev/pipec/traces"
)

// The values in this file are what Megatron-LM at d98e8a6 builds, saves and sends, or closed forms of its code.

// firstOp returns the first forward op whose name ends so, and its graph.
func firstOp(t *testing.T, r *passes.Result, suffix string) (*ir.Op, *ir.Graph) {
	t.Helper()
	for _, run := range r.Program.Runs {
		for i := range run.Graph.Ops {
			if op := &run.Graph.Ops[i]; op.Phase == ir.Forward && strings.HasSuffix(op.Name, suffix) {
				return op, run.Graph
			}
		}
	}
	t.Fatalf("no op is named %s", suffix)
	return nil, nil
}

func TestMTPHasATableOfItsOwn(t *testing.T) {
	job := []string{"model={from: deepseek-v3, layers: 6}", "training={seq: 4096, global_batch: 16}", "parallel={pp: 4, ep: 8}", "passes.balance=Ettt|ttt|m|L"}
	table, sent := compile(t, parse(t, plain, job...)), compile(t, parse(t, plain, append(job, "software.mtp_embeddings=sent")...))
	if got := table.Params[2] - sent.Params[2]; got != 129280*7168 {
		t.Errorf("MTP's rank holds %d more parameters with the table", got)
	}
	for r, streams := range map[*passes.Result]int64{table: 1, sent: 2} {
		if send, _ := firstOp(t, r, "send"); send.Bytes != streams*4096*7168*2 {
			t.Errorf("the first stage sends %d bytes, which is not %d streams", send.Bytes, streams)
		}
	}
}

func TestSendsAreWholeWithoutSequenceParallelism(t *testing.T) {
	for software, want := range map[string]int64{"megatron-core": 67_108_864, "megatron-legacy": 8_388_608} {
		r := compile(t, parse(t, plain, "model={from: llama-3-8b, layers: 2}", "training.seq=8192", "parallel.tp=8", "parallel.sequence_parallel=false", "software="+software))
		if send, _ := firstOp(t, r, "send"); send.Bytes != want {
			t.Errorf("%s sends %d bytes, not %d", software, send.Bytes, want)
		}
	}
}

func TestTheFusedLossKeepsAnFP32Softmax(t *testing.T) {
	loss, g := firstOp(t, compile(t, parse(t, plain)), "loss")
	if kept := g.Tensors[loss.Writes[0]].Bytes; kept != 2048*32768*4 {
		t.Errorf("the loss keeps %d bytes", kept)
	}
}

func TestRoutingWeightsOnTheActivationSaveNoOutput(t *testing.T) {
	peak := func(weights string) float64 {
		r := compile(t, parse(t, plain, "model={from: qwen3-235b-a22b, layers: 8}", "training={seq: 4096, global_batch: 64}", "parallel={ep: 32, dp: 32}", "software.routing_weights="+weights))
		return float64(r.Summary.PeakMemory)
	}
	near(t, "the experts' output of 8 layers", peak("output")-peak("activation"), 8*4096*8*4096*2, 0.01)
}

func TestFewKeyHeadsAreShardedAndGathered(t *testing.T) {
	r := compile(t, parse(t, plain, "model={layers: 2, hidden: 3072, heads: 24, kv_heads: 2, ffn: 8192, vocab: 32768}", "parallel.tp=8"))
	if qkv, _ := firstOp(t, r, "attention/qkv"); qkv.Params != 3072*(24+2*2)*128/8 {
		t.Errorf("a device holds %d parameters of the QKV matrix", qkv.Params)
	}
}

func TestQuantizedWeightsTakeTheirRecipesBytes(t *testing.T) {
	const matrices = 3 * (4*2048*2048 + 3*2048*5632) // on a rank
	weights := func(sets ...string) float64 {
		r := compile(t, parse(t, plain, sets...))
		return float64(r.Timeline.Ranks[0].MemoryAt(r.Summary.Ranks[0].PeakAt)[0][traces.Weights])
	}
	for _, c := range []struct {
		device, dtype, recipe string
		copies                float64 // bytes for each weight, scales included
	}{
		{"h100", "fp8", "delayed", 2}, // Hopper needs a transposed copy
		{"b200", "fp8", "tensorwise", 1},
		{"b200", "fp8", "mxfp8", 2 * (1 + 1.0/32)},
		{"b200", "fp4", "nvfp4", 2 * (0.5 + 1.0/16)},
	} {
		sets := []string{"cluster.device=" + c.device, "training.dtype=" + c.dtype, "training.recipe=" + c.recipe}
		near(t, c.recipe+": the copies", weights(sets...)-weights(sets[0]), c.copies*matrices, 0.01)
		if c.recipe != "mxfp8" { // which gathers its weights in bf16
			near(t, c.recipe+": quantized parameters", weights(sets...)-weights(append(sets, "training.quantized_params=true")...), 2*matrices, 0.01)
		}
	}
}
