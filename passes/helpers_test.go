package passes_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/pipec-dev/pipec/internal/tools/testenv"
	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes"
)

// plain is a small dense job with every pass off.
const plain = `
model: {layers: 6, hidden: 2048, heads: 16, ffn: 5632, vocab: 32768}
training: {seq: 2048, global_batch: 8}
parallel: {pp: 2, dp: 1}
cluster: {device: a100-80g}
framework: any
passes: {balance: even, schedule: 1f1b, split_backward: false, overlap: none, recompute: none, swap: none, dispatch: alltoall, host_order: false}
`

const (
	moe = "model.moe={experts: 16, top_k: 2, ffn: 1024, shared_experts: 1, dense_layers: 1}"
	mla = "model.mla={q_rank: 768, kv_rank: 256, nope_dim: 128, rope_dim: 64, v_dim: 128}"

	mamba   = "model.mamba={heads: 32, head_dim: 64, state: 64, groups: 4}"
	indexer = "model.indexer={heads: 8, head_dim: 64, top_k: 256}"
	vision  = "model.vision={layers: 12, hidden: 1024, heads: 16, ffn: 4096, patch: 588, merge: 4, deepstack: 1}"
)

func parse(tb testing.TB, text string, sets ...string) *spec.Job {
	tb.Helper()
	job, err := spec.Parse("job.yaml", []byte(text), sets...)
	if err != nil {
		tb.Fatal(err)
	}
	return job
}

func panguJob(tb testing.TB, sets ...string) *spec.Job {
	tb.Helper()
	job, err := spec.Load(testenv.Root("examples", "pangu-ultra-moe.yaml"), sets...)
	if err != nil {
		tb.Fatal(err)
	}
	return job
}

func compile(tb testing.TB, job *spec.Job) *passes.Result {
	tb.Helper()
	r, err := passes.Compile(job)
	if err != nil {
		tb.Fatalf("%v\n%s", err, job.YAML())
	}
	return r
}

// total sums a figure over every op of the step, on one device of each rank.
func total(r *passes.Result, figure func(*ir.Op) float64) (sum float64) {
	for _, run := range r.Program.Runs {
		for i := range run.Graph.Ops {
			sum += figure(&run.Graph.Ops[i])
		}
	}
	return sum
}

func near(tb testing.TB, what string, got, want, tolerance float64) {
	tb.Helper()
	if !(math.Abs(got-want) <= tolerance*math.Abs(want)) {
		tb.Errorf("%s is %.6g, want %.6g within %.2g", what, got, want, tolerance)
	}
}

func pick[T any](random *rand.Rand, from ...T) T { return from[random.IntN(len(from))] }

// subset writes some of the words as a list, or none, or auto.
func subset(random *rand.Rand, words ...string) string {
	var some []string
	for _, w := range words {
		if random.IntN(3) == 0 {
			some = append(some, w)
		}
	}
	if some == nil {
		return pick(random, "none", "auto")
	}
	return "[" + strings.Join(some, ", ") + "]"
}

// randomModel returns the settings of a model and its batch.
func randomModel(random *rand.Rand) []string {
	sets := []string{
		fmt.Sprint("model.layers=", 2+random.IntN(5)), "training.global_batch=16",
		"model.mlp=" + pick(random, "swiglu", "gelu"), fmt.Sprint("model.mtp_layers=", pick(random, 0, 0, 1, 2)),
		"model.vocab=" + pick(random, "32768", "50257"), "model.tied_embeddings=" + pick(random, "true", "false"),
		"model.sandwich_norm=" + pick(random, "true", "false"), "cluster.devices_per_node=4",
	}
	hasMoE := random.IntN(3) > 0
	if hasMoE {
		sets = append(sets, moe)
	}
	parts := []string{pick(random, mla, "model.kv_heads=16", "model.kv_heads=4")}
	if random.IntN(3) > 0 {
		parts = []string{pick(random, mixers...), pick(random, roundMixers...)}
	}
	if hasMoE && random.IntN(3) == 0 {
		parts = append(parts, pick(random, "model.moe.latent=512|model.moe.latent_norm=true", "model.moe.branch_norms=true", "model.moe.shortcut=true|model.moe.zero_experts=16"))
	}
	sets = append(sets, strings.Split(strings.Join(parts, "|"), "|")...)
	if _, err := spec.Parse("job.yaml", []byte(plain), append(sets, "parallel.pp=1")...); err != nil { // some parts do not go together
		return randomModel(random)
	}
	return sets
}

// mixers and roundMixers have the settings of every type of layer, parted by |.
var (
	mixers = []string{
		"model.pattern=2*delta_net + attention|model.delta_net={key_heads: 8, value_heads: 16, key_dim: 64, value_dim: 64}|model.attention_gate=element",
		"model.pattern=kda + attention|model.kda={heads: 16, head_dim: 64, full_gate: true}|model.attention_gate=head|" + mla,
		"model.pattern=lightning + attention|model.lightning={heads: 16, head_dim: 64, qk_norm: true}|model.norm_after=true",
		"model.pattern=M-*|" + mamba, "model.pattern=ME*|" + mamba, "model.pattern=mamba_attention|" + mamba,
		"model.pattern=sparse + sparse_reuse|model.mtp_type=sparse|" + indexer + "|" + mla, "model.pattern=sparse|" + indexer + "|model.indexer.pool=4|model.kv_heads=4",
		"model.pattern=csa + hca + attention|model.compressed={q_rank: 512, out_rank: 256, out_groups: 4}|model.window=128|" + indexer,
		"model.window=256|model.window_layers=0-/2|model.windowed={kv_heads: 4, head_dim: 64}|model.keys_as_values=true",
		"model.kv_reuse=1|model.v_dim=64|model.qk_norm=true|model.qk_norm_whole=true", mla + "|model.mla.conv=3",
	}
	roundMixers = []string{
		"model.residual={kind: mhc}", "model.residual={kind: hyper, mean: true}", "model.residual={kind: low_rank, rank: 64}", "model.residual={kind: attention, block: 2}",
		"model.lookup={kind: input, rows: 4096, width: 256, reads: 4}", "model.lookup={kind: gated, rows: 4096, width: 64, reads: 4, conv: 4, layers: 1}",
		"model.lookup={kind: per_layer, rows: 4096, width: 128}", "model.no_rope=true", "model.no_rope=true",
		vision + "|model.vision.layers=2|training.images={per_sequence: 2, patches: 256}", vision + "|model.vision.layers=2|training.images={per_sequence: 1, patches: 256}|training.freeze=encoder", vision,
	}
)

// randomPlan returns the settings of everything that leaves the model's FLOPs alone.
func randomPlan(random *rand.Rand, hasMoE bool) []string {
	yesNo := func(key string) string { return key + "=" + pick(random, "true", "false") }
	kind := pick(random, "gpipe", "1f1b", "interleaved", "interleaved-fb", "interleaved-fb", "looped-bfs", "interleaved-zb",
		"zb-h1", "zb-h2", "zb-1p", "zb-2p", "zb-v", "v-half", "v-min", "dualpipe", "dualpipe-v", "auto")
	sets := []string{
		"passes.schedule=" + kind, "passes.balance=auto", "cluster.device=" + pick(random, "h100", "ascend-910b3"),
		"parallel.pp=" + pick(random, "1", "2", "2", "4"), "parallel.tp=" + pick(random, "1", "2", "4"), "parallel.cp=" + pick(random, "1", "1", "2"),
		"parallel.dp=" + pick(random, "1", "2"), "parallel.zero=" + pick(random, "0", "1", "2", "3"), yesNo("parallel.sequence_parallel"),
		"parallel.cp_exchange=" + pick(random, "ring", "alltoall"), "training.micro_batch=" + pick(random, "1", "2"),
		yesNo("training.flash_attention"), yesNo("training.fused_kernels"), yesNo("training.dropout"), yesNo("training.optimizer.offload"),
		"training.dtype=" + pick(random, "bf16", "bf16", "fp8"), "training.optimizer_sync=" + pick(random, "barrier", "post-validate"),
		"passes.split_backward=" + pick(random, "true", "false", "auto"), yesNo("passes.host_order"),
		"passes.overlap=" + pick(random, "auto", subset(random, "fb", "tp", "dp", "p2p")),
		"passes.recompute=" + pick(random, "full", "auto", subset(random, "attention", "norm", "activation", "mlp", "mla_kv"),
			subset(random, "mla_qkv", "norm", "activation", "permute", "moe"), pick(random, "recurrent", "gated_norm", "streams", "vision")),
		"passes.swap=" + pick(random, "none", subset(random, "probs", "attention", "activation")),
	}
	if strings.HasPrefix(kind, "interleaved") || kind == "looped-bfs" {
		sets = append(sets, "parallel.vpp="+pick(random, "1", "2", "3"))
	}
	if hasMoE {
		sets = append(sets, "parallel.ep="+pick(random, "1", "2", "4", "8"), pick(random, "parallel.etp=1", "parallel.etp=2", "parallel.tp_extend_ep=true"),
			"passes.dispatch="+pick(random, "auto", "alltoall", "allgather", "hierarchical", "deepep"),
			"training.routing="+pick(random, "{skew: 1}", "{skew: 1.4}", "{skew: 1.4, capacity: 1.2}", "{skew: 1.5, placement: balanced}"))
	}
	return sets
}
