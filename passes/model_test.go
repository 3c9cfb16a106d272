package passes_test

import (
	"encoding/csv"
	"fmt"
	"os"
	"strconv"
	"testing"

	"github.com/pipec-dev/pipec/internal/tools/testenv"
	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/passes"
	"github.com/pipec-dev/pipec/traces"
)

// The weights of the lowered ops are counted apart from the job file's own count, and must agree with transformers' too.
func TestOpsHoldEveryParameter(t *testing.T) {
	f, err := os.Open(testenv.Shared(t, "data", "models", "expected.csv"))
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	rows, err := csv.NewReader(f).ReadAll()
	if err != nil {
		t.Fatal(err)
	}
	for _, row := range rows[1:] {
		if row[0] == "qwen3-next-80b-a3b" {
			continue // its linear attention is refused
		}
		r := compile(t, parse(t, fmt.Sprintf(`
model: {from: %q, vocab_multiple: 1}
training: {seq: 1024, global_batch: 1}
cluster: {device: h100, devices: 1}
passes: {schedule: 1f1b, recompute: none, swap: none}`, testenv.Shared(t, "data", "models", row[0]+".json"))))
		total, _ := strconv.ParseInt(row[1], 10, 64)
		mtp, _ := strconv.ParseInt(row[3], 10, 64)
		if r.Params[0] != total+mtp {
			t.Errorf("%s: the ops hold %d parameters, want %d", row[0], r.Params[0], total+mtp)
		}
	}
}

// Narayanan et al. (arXiv 2104.04473, equation 3) count 96 B s l h² (1 + s/6h + V/16lh) with full recompute.
func TestExecutedFLOPsOfGPT(t *testing.T) {
	r := compile(t, parse(t, plain, "model.mlp=gelu", "model.ffn=8192", "training.flash_attention=false", "passes.recompute=full"))
	got := total(r, func(op *ir.Op) float64 {
		if op.Kind == ir.Matmul || op.Kind == ir.BatchMatmul {
			return float64(op.FLOPs)
		}
		return 0
	})
	const b, s, l, h, v = 8.0, 2048.0, 6.0, 2048.0, 32768.0
	near(t, "the matmuls' FLOPs", got, 96*b*s*l*h*h*(1+s/(6*h)+v/(16*l*h)), 1e-9)
}

// Korthikanti et al. (arXiv 2205.05198, Table 2) give the bytes that a GPT layer keeps, in units of s b h.
func TestActivationsOfGPT(t *testing.T) {
	const s, h, heads, tp = 2048.0, 2048.0, 16.0, 4.0
	for _, c := range []struct {
		want float64
		sets []string
	}{
		{34 + 5*heads*s/h, nil},
		{10 + 24/tp + 5*heads*s/(h*tp), []string{"parallel.tp=4", "parallel.sequence_parallel=false"}},
		{(34 + 5*heads*s/h) / tp, []string{"parallel.tp=4"}},
		{10 + 24/tp, []string{"parallel.tp=4", "parallel.sequence_parallel=false", "passes.recompute=[attention]"}},
		{34 / tp, []string{"parallel.tp=4", "passes.recompute=[attention]"}},
		{2, []string{"passes.recompute=full"}},
	} {
		// Under GPipe, one more micro-batch adds what each of the middle stage's two layers keeps.
		peak := func(batch string) float64 {
			return float64(compile(t, parse(t, plain, append([]string{
				"model.mlp=gelu", "model.ffn=8192", "model.positions=2048", "training.flash_attention=false", "training.dropout=true",
				"parallel.pp=3", "passes.schedule=gpipe", "training.global_batch=" + batch,
			}, c.sets...)...)).Summary.Ranks[1].PeakMemory)
		}
		near(t, fmt.Sprint("a layer's activations with ", c.sets), (peak("5")-peak("4"))/(2*s*h), c.want, 1e-9)
	}
}

// Rajbhandari et al. (arXiv 1910.02054, Figure 1) give the bytes for each parameter with 16-bit gradients.
func TestResidentMemoryUnderZeRO(t *testing.T) {
	const dp = 4.0
	for level, want := range []float64{16, 4 + 12/dp, 2 + 14/dp, 16 / dp} {
		r := compile(t, parse(t, plain, "parallel.pp=1", "parallel.dp=4", "training.grad_dtype=bf16", fmt.Sprint("parallel.zero=", level)))
		held := r.Timeline.Ranks[0].MemoryAt(0)[0]
		bytes := held[traces.Weights] + held[traces.Gradients] + held[traces.Optimizer]
		near(t, fmt.Sprint("bytes a parameter at level ", level), float64(bytes)/float64(r.Params[0]), want, 1e-3)
	}
}

// equalStages is Pangu's pipeline with 64 equal layers, next to no vocabulary, and links and a host that cost nothing.
const equalStages = `
model: {layers: 64, hidden: 4096, heads: 32, ffn: 8192, vocab: 16, vocab_multiple: 1}
training: {seq: 32768, global_batch: 64}
parallel: {pp: 16, dp: 1}
cluster: {device: {from: a100-80g, memory: 4096GiB, constants: {step_ms: 0, sync_us: 0}}}
passes: {balance: even, overlap: none, recompute: none, swap: none, split_backward: false}
costs: {format: 1, rules: [{kind: transfer, scale: 1e-6, latency_scale: 1e-6}, {unit: embedding, scale: 1e-6}, {unit: head, scale: 1e-6}, {phase: update, scale: 1e-6}]}
`

func TestBubblesOfThePanguPaper(t *testing.T) {
	near(t, "the bubble of 1F1B", compile(t, parse(t, equalStages, "passes.schedule=1f1b")).Summary.BubbleRatio, 0.1899, 3e-4)
	near(t, "the bubble with VPP 2", compile(t, parse(t, equalStages, "passes.schedule=interleaved", "parallel.vpp=2")).Summary.BubbleRatio, 0.1049, 3e-4)
}

func TestPlacementsOfTheEndsAndOfWeights(t *testing.T) {
	plainParams := compile(t, parse(t, plain)).Params
	all := plainParams[0] + plainParams[1]
	for _, rank := range compile(t, parse(t, plain, "passes.schedule=dualpipe", "passes.split_backward=true")).Params {
		if rank != all {
			t.Errorf("a DualPipe rank of two holds %d parameters, want the whole model's %d", rank, all)
		}
	}
	const table = 32768 * 2048
	v := func(tied string) *passes.Result {
		return compile(t, parse(t, plain, "model.layers=8", "passes.schedule=zb-v", "passes.split_backward=true", "model.tied_embeddings="+tied))
	}
	for tied, tables := range map[string]int64{"false": 2, "true": 1} {
		if p := v(tied).Params; p[0]-p[1] != tables*table+2048 {
			t.Errorf("tied %s: the ends of a V hold %d parameters, want %d tables and the last norm", tied, p[0]-p[1], tables)
		}
	}
}
