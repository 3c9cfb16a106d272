package decode

import (
	"fmt"
	"math"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/pipec-dev/pipec/internal/tools/testenv"
	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/ir/spec"
)

const (
	base = `
model: {layers: 8, hidden: 2048, heads: 16, kv_heads: 4, ffn: 5632, vocab: 32768}
training: {seq: 64, global_batch: 1}
decode: {context: 4096, batch: 32}`
	mla = "model.mla={q_rank: 768, kv_rank: 512, nope_dim: 128, rope_dim: 64, v_dim: 128}"
	moe = "model.moe={experts: 64, top_k: 4, ffn: 1024, shared_experts: 1, dense_layers: 1}"
)

func parse(sets ...string) (*spec.Job, error) {
	return spec.Parse("job.yaml", []byte(base), append([]string{testenv.FrozenDevice()}, sets...)...)
}

func run(t *testing.T, sets ...string) *Result {
	t.Helper()
	job, err := parse(sets...)
	if err != nil {
		t.Fatal(err)
	}
	r, err := Run(job)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func near(t *testing.T, what string, got, want, within float64) {
	t.Helper()
	if !(math.Abs(got-want) <= within*want) {
		t.Errorf("%s is %v, want %v", what, got, want)
	}
}

// named returns the ops with a name, of all layers and micro-batches.
func named(r *Result, name string) (ops []ir.Op) {
	for _, run := range r.Program.Runs {
		ops = append(ops, slices.DeleteFunc(slices.Clone(run.Graph.Ops), func(op ir.Op) bool { return op.Name != name })...)
	}
	return ops
}

func TestCachesAreTheirClosedForms(t *testing.T) {
	const layers, context = 8, 4096
	const gqa, latent = 2 * 4 * 128 * 2, (512 + 64) * 2
	const deltaNet = 4 * (32*128*64 + 3*(2*16*128+32*64))
	for _, c := range []struct {
		sets      []string
		kv, state float64 // of a request
		held      float64 // the share of that on one device
	}{
		{nil, layers * context * gqa, 0, 1},
		{[]string{"decode.kv_dtype=fp8"}, layers * context * gqa / 2, 0, 1},
		{[]string{"decode.tp=2"}, layers * context * gqa, 0, 0.5},
		{[]string{"decode.tp=8"}, layers * context * gqa, 0, 0.25}, // there are only four key heads
		{[]string{mla, "decode.tp=4"}, layers * context * latent, 0, 1},
		{[]string{"model=deepseek-v3"}, context * 70272, 0, 1},
		{[]string{"model.window=128"}, layers * 128 * gqa, 0, 1},
		{[]string{"model.window=8192"}, layers * context * gqa, 0, 1},
		{[]string{"model=gpt-oss-120b"}, 18 * (context + 128) * 2 * 8 * 64 * 2, 0, 1},
		{[]string{mla, "model.pattern=sparse", "model.indexer={heads: 8, head_dim: 128, top_k: 512}"}, layers * context * (latent + 128*2), 0, 1},
		{[]string{"model.pattern=3*delta_net + attention", "model.delta_net={key_heads: 16, value_heads: 32, key_dim: 128, value_dim: 64}", "decode.tp=2"}, 2 * context * gqa, 6 * deltaNet, 0.5},
		{[]string{"model.pattern=lightning", "model.lightning={heads: 16, head_dim: 128}"}, 0, layers * 4 * 16 * 128 * 128, 1},
		{[]string{"model.pattern=mamba", "model.mamba={heads: 64, head_dim: 64, state: 128, groups: 8}"}, 0, layers * 4 * (64*64*128 + 3*(64*64+2*8*128)), 1},
	} {
		r := run(t, c.sets...)
		near(t, fmt.Sprint(c.sets, " keys and values"), r.KVBytes*context, c.kv, 1e-12)
		near(t, fmt.Sprint(c.sets, " state"), r.StateBytes, c.state, 0)
		near(t, fmt.Sprint(c.sets, " on a device"), float64(r.Memory.Cache), 32*c.held*(c.kv+c.state), 0)
	}
}

func TestAttentionReadsTheCacheOnce(t *testing.T) {
	for _, sets := range [][]string{nil, {mla}, {"decode.tp=8"}, {"decode.kv_dtype=fp8"}, {"model.window=2048"}} {
		r, read := run(t, sets...), 0.0
		for _, op := range named(r, "attention/core") {
			read += float64(op.Bytes)
		}
		near(t, fmt.Sprint(sets, " bytes read"), read, float64(r.Memory.Cache), 0.01)
	}
	// Absorbed, each of the 16 heads meets the whole latent as its key, and all but the rotary part as its value.
	near(t, "MLA's FLOPs", float64(named(run(t, mla), "attention/core")[0].FLOPs), 32*4096*16*2*(576+512), 0)
	sparse := run(t, mla, "model.pattern=sparse", "model.indexer={heads: 8, head_dim: 128, top_k: 512}")
	near(t, "sparse FLOPs", float64(named(sparse, "attention/core")[0].FLOPs), 32*512*16*2*(576+512), 0)
}

func TestOneRequestReadsEveryWeightOnce(t *testing.T) {
	for dtype, bytes := range map[string]float64{"bf16": 2, "fp8": 1} {
		r := run(t, "model=llama-3-70b", "decode={context: 16, batch: 1}", "decode.dtype="+dtype)
		const table, layers = 128256 * 8192, 80 * (2*8192*8192 + 2*8192*1024 + 3*8192*28672)
		near(t, dtype+" weights", float64(r.Memory.Weights), bytes*layers+2*2*table, 1e-4)
		const kernels, rate = 80 * 10 * 4e-6, 3000e9 * 0.8
		near(t, dtype+" time", r.TokenTime.Seconds(), (bytes*layers+2*table)/rate+kernels, 0.01)
		if r.Costs.Weights < r.TokenTime*4/5 {
			t.Errorf("%s: %+v of %v", dtype, r.Costs, r.TokenTime)
		}
	}
}

func TestOnlyExpertsWithATokenAreRead(t *testing.T) {
	const experts, topK, matrix = 64, 4, 2 * 2048 * 2 * 1024
	random := rand.New(rand.NewPCG(1, 21))
	for _, c := range [][2]int{{1, 1}, {4, 1}, {16, 1}, {500, 1}, {1, 4}, {1, 8}, {2, 16}, {8, 4}} {
		batch, ep := c[0], c[1]
		const steps = 1000
		most := 0.0
		for range steps {
			touched, counts := map[int]bool{}, make([]int, ep)
			for range min(batch*ep, 100) {
				for _, e := range random.Perm(experts)[:topK] {
					touched[e] = true
				}
			}
			for e := range touched {
				counts[e%ep]++
			}
			most += float64(slices.Max(counts)) / steps
		}
		rows := float64(batch * topK)
		op := named(run(t, moe, fmt.Sprint("decode.batch=", batch), fmt.Sprint("decode.ep=", ep)), "moe/experts/up")[0]
		near(t, fmt.Sprint("bytes read at batch and ep ", c), float64(op.Bytes), most*matrix+rows*2*(2048+2*1024), 0.1)
	}
}

func TestLowLatencyDispatchSendsACopyToEachExpert(t *testing.T) {
	for dtype, bytes := range map[string]int64{"bf16": 2, "fp8": 1} {
		r := run(t, moe, "decode.ep=16", "decode.dtype="+dtype)
		out, back := named(r, "moe/dispatch")[0], named(r, "moe/combine")[0]
		if out.Kind != ir.DirectAllToAll || out.Bytes != 32*4*2048*bytes || back.Bytes != 32*4*2048*2 || out.Cost.InterNodeBytes != out.Bytes*12/16 {
			t.Errorf("%s: out %+v, and back %+v", dtype, out, back)
		}
	}
	// The devices of one replica have the same tokens, so a layer sums twice and sends nothing else.
	transfers := 0
	for _, op := range run(t, moe, "decode.tp=4").Program.Runs[0].Graph.Ops {
		if op.Kind.Transfers() && op.Unit == "layer3" {
			transfers++
		}
	}
	if transfers != 2 {
		t.Errorf("a layer has %d transfers within its replica", transfers)
	}
}

func TestOverlapHidesTransfersAndReadsWeightsTwice(t *testing.T) {
	sets := []string{"model=deepseek-v3", "decode={context: 4096, batch: 128, ep: 128, dtype: fp8}"}
	one, two := run(t, sets...), run(t, append(sets, "decode.overlap=true")...)
	if two.TokenTime >= one.TokenTime || two.Costs.Transfers > one.Costs.Transfers/10 || len(named(two, "attention/out")) != 2*61 {
		t.Errorf("one micro-batch takes %v with %+v, and two %v with %+v", one.TokenTime, one.Costs, two.TokenTime, two.Costs)
	}
	if alone, halves := run(t), run(t, "decode.overlap=true"); halves.TokenTime <= alone.TokenTime {
		t.Errorf("with nothing to hide, two micro-batches take %v and one %v", halves.TokenTime, alone.TokenTime)
	}
}

func pick(random *rand.Rand, choices ...string) string { return choices[random.IntN(len(choices))] }

// agrees checks a job's estimate and its largest batch against full replays.
func agrees(t *testing.T, job *spec.Job, within float64) {
	t.Helper()
	r, err := Run(job)
	if err != nil {
		t.Fatal(err)
	}
	what := fmt.Sprintf("%s %+v", job.Name, job.Deployment())
	e, _ := new(Tables).Estimate(job)
	near(t, what+": the estimate", e.TokenTime.Seconds(), r.TokenTime.Seconds(), within)
	peak, _ := r.Timeline.Ranks[0].PeakMemory()
	near(t, what+": the trace's peak", float64(peak), float64(r.Memory.Total()), 0.02)
	if r.Costs.Transfers < 0 {
		t.Errorf("%s: %+v", what, r.Costs)
	}
	for batch, fits := range map[int]bool{r.MaxBatch: true, r.MaxBatch + 1: false} {
		if batch < 1 || batch > mostRequests {
			continue
		}
		job.Decode.Batch = batch
		if e, _ := new(Tables).Estimate(job); e.Memory.Fits() != fits {
			t.Errorf("%s: the largest batch is %d, and %d needs %+v", what, r.MaxBatch, batch, e.Memory)
		}
	}
}

func TestRandomDeployments(t *testing.T) {
	random := rand.New(rand.NewPCG(2, 21))
	for done := 0; done < 40; {
		job, err := parse("model.layers=32", pick(random, mla, "model.window=256", "model.tied_embeddings=true"), pick(random, moe, moe, "name=dense"),
			"decode.tp="+pick(random, "1", "2", "8"), "decode.ep="+pick(random, "auto", "2", "8", "24", "64"), "decode.etp="+pick(random, "auto", "2"),
			"decode.batch="+pick(random, "1", "7", "64", "300", "auto"), "decode.context="+pick(random, "100", "4096", "128k"), "decode.skew="+pick(random, "1", "1.5"),
			"decode.dtype="+pick(random, "bf16", "fp8", "fp4"), "decode.overlap="+pick(random, "true", "false"), "decode.dispatch="+pick(random, "auto", "allgather", "low_latency"))
		if err == nil {
			agrees(t, job, map[bool]float64{false: 0.005, true: 0.04}[job.Decode.Overlap])
			done++
		}
	}
}

func TestEveryCurrentModelDecodes(t *testing.T) {
	paths, _ := filepath.Glob(filepath.Join(testenv.Shared(t, "data", "models-2026"), "*.json"))
	for _, path := range paths {
		job, err := parse("model="+path, "name="+strings.TrimSuffix(filepath.Base(path), ".json"), "decode.devices=16", "decode.dtype=fp8", "decode.overlap=true")
		if err != nil { // pipec refuses the model itself
			continue
		}
		agrees(t, job, 0.04)
		job.Decode = &spec.Decode{Context: 1, Batch: 1, DType: "bf16", KVDType: "bf16"}
		e, _ := new(Tables).Estimate(job)
		params := job.Model.Params()
		near(t, job.Name+": weights", float64(e.Memory.Weights), 2*float64(params.Total+params.Vision), 0.001)
	}
}

// Models 5 and 6 of arXiv 2505.04519 differ in their experts alone, and a batch this large reads them all.
func TestMoreExpertsDecodeMoreSlowly(t *testing.T) {
	rate := func(experts string) float64 {
		return run(t, "model={from: pangu-ultra-moe, layers: 70, hidden: 7168}", "model.moe.experts="+experts, "decode={batch: 64, tp: 4, ep: 16, etp: 4}").Rate
	}
	if five, six := rate("240"), rate("256"); six >= five {
		t.Errorf("model 5 decodes %.0f tokens a second, and model 6 %.0f", five, six)
	}
}

func BenchmarkEstimate(b *testing.B) {
	job, err := spec.Load(testenv.Root("examples", "architectures.yaml"))
	if err != nil {
		b.Fatal(err)
	}
	for b.Loop() {
		if _, err := new(Tables).Estimate(job); err != nil {
			b.Fatal(err)
		}
	}
}
