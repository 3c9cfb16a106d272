package passes_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/pipec-dev/pipec/internal/tools/testenv"
	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes"
)

// sum adds up a figure of the ops that match.
func sum(r *passes.Result, figure func(*ir.Op) int64, matches func(*ir.Op) bool) float64 {
	return total(r, func(op *ir.Op) float64 {
		if matches(op) {
			return float64(figure(op))
		}
		return 0
	})
}

func flopsOf(op *ir.Op) int64 { return op.FLOPs }
func bytesOf(op *ir.Op) int64 { return op.Bytes }

func named(part string) func(*ir.Op) bool {
	return func(op *ir.Op) bool { return strings.Contains(op.Name, part) }
}

// resident adds up what one device of each rank holds of a class all step.
func resident(r *passes.Result, class ir.Class) (bytes float64) {
	for _, d := range r.Program.Devices {
		for _, x := range d.Resident {
			if x.Class == class {
				bytes += float64(x.Bytes)
			}
		}
	}
	return bytes
}

func TestLoRAOfLlama70BIsCountedExactlyAndFitsOnOneNode(t *testing.T) {
	job, err := spec.Load(testenv.Root("examples", "lora.yaml"))
	if err != nil {
		t.Fatal(err)
	}
	const h, kv, ffn = 8192, 1024, 28672
	const want = 80 * 32 * ((h + h + 2*kv) + (h + h) + (h + 2*ffn) + (ffn + h))
	r := compile(t, job)
	if job.Trainable() != want || !r.Fits {
		t.Errorf("%d parameters are trained, want %d; it fits: %v", job.Trainable(), want, r.Fits)
	}
	near(t, "gradients over both TP ranks", 2*resident(r, ir.Gradients), 4*want, 0)
	near(t, "state over both TP ranks", 2*resident(r, ir.Optimizer), 12*want, 0)
	for _, run := range r.Program.Runs {
		for _, op := range run.Graph.Ops {
			if op.Phase == ir.Dw && op.MultipliesByWeight() && !strings.Contains(op.Name, "lora") {
				t.Fatalf("%s is frozen, and has a dw", op.Path())
			}
		}
	}
}

func TestNothingRunsBackwardBelowTheFirstTrainedWeight(t *testing.T) {
	// Only the last two of six layers have experts, so the first stage trains nothing.
	r := compile(t, parse(t, plain, moe, "model.moe.dense_layers=4", "training.lora={rank: 8, targets: moe}", "parallel.dp=2"))
	for _, run := range r.Program.Runs {
		for _, op := range run.Graph.Ops {
			below := run.Device == 0 || op.Unit == "layer3" || op.Unit == "layer4" && strings.HasPrefix(op.Name, "attention") || op.Name == "pipeline/send"
			if below && op.Phase != ir.Forward && !strings.HasSuffix(op.Name, "grad_norm") {
				t.Fatalf("%s runs in %s", op.Path(), op.Phase)
			}
		}
	}
	const adapters = 2 * 2 * 8 * ((2048 + 2*1024) + (1024 + 2048)) // layers × routed and shared
	near(t, "gradient traffic", sum(r, bytesOf, named("grad_sync")), 4*adapters, 0)
	near(t, "trainable", float64(r.Job.Trainable()), adapters, 0)
}

func TestFreezingTheEmbeddingDropsItsState(t *testing.T) {
	for _, tied := range []string{"false", "true"} {
		all, frozen := compile(t, parse(t, plain, "model.tied_embeddings="+tied)), compile(t, parse(t, plain, "model.tied_embeddings="+tied, "training.freeze=embedding"))
		tables := map[string]float64{"false": 1, "true": 2}[tied] // each end of the pipeline holds a tied one
		near(t, "state freed", resident(all, ir.Optimizer)-resident(frozen, ir.Optimizer), tables*12*32768*2048, 0)
		near(t, "trainable", float64(frozen.Job.Trainable()), float64(all.Job.Model.Params().Total-32768*2048), 0)
	}
}

func TestMuonStepsWholeMatrices(t *testing.T) {
	steps := func(m, n float64) float64 { return 5 * (4*m*m*n + 2*m*m*m) }
	const h, ffn = 2048, 5632
	const matrices = 4*h*h + 3*h*ffn
	one := compile(t, parse(t, plain, "training.optimizer=muon"))
	near(t, "Newton-Schulz", sum(one, flopsOf, named("muon_")), 6*(steps(h, 3*h)+steps(h, h)+steps(h, 2*ffn)+steps(h, ffn)), 1e-9)
	near(t, "state", resident(one, ir.Optimizer), 12*float64(one.Job.Model.Params().Total)-4*6*matrices, 0)
	// With more devices than matrices, the slowest has the largest one and nothing else.
	many := compile(t, parse(t, plain, "training.optimizer=muon", "parallel.dp=16", "training.global_batch=32"))
	near(t, "Newton-Schulz on 16 devices", sum(many, flopsOf, named("muon_")), 2*steps(h, 2*ffn), 1e-9)
	gathered := compile(t, parse(t, plain, "training.optimizer={kind: muon, muon_tp: duplicated}", "parallel.tp=2"))
	near(t, "Newton-Schulz on gathered matrices", sum(gathered, flopsOf, named("muon_")), sum(one, flopsOf, named("muon_")), 1e-9)
}

func TestHSDPShardsWithinACopyAndSumsAcrossCopies(t *testing.T) {
	sets := []string{"parallel={pp: 1, dp: 32, zero: 3}", "training.global_batch=64"}
	hybrid := compile(t, parse(t, plain, append(sets, "parallel.shard=8")...))
	node := compile(t, parse(t, plain, append(sets, "parallel.dp=8", "training.global_batch=16")...))
	params := float64(node.Params[0])
	near(t, "state", resident(hybrid, ir.Optimizer), 12*params/8, 1e-6)
	near(t, "sums across copies", sum(hybrid, bytesOf, named("replica_grad_sync")), 4*params/8, 1e-6)
	between := func(op *ir.Op) int64 { return op.Cost.InterNodeBytes }
	if sum(hybrid, between, named("weight_gather")) != 0 || sum(hybrid, between, named("replica_grad_sync")) == 0 {
		t.Error("the weights should stay in the node, and the sums leave it")
	}
}

func TestFSDP2KeepsNoShardInHalfPrecision(t *testing.T) {
	for software, bytes := range map[string]float64{"torchtitan": 16, "megatron-core": 18} {
		r := compile(t, parse(t, plain, "parallel={pp: 1, dp: 8, zero: 3}", "software="+software))
		held := resident(r, ir.Weights) + resident(r, ir.Gradients) + resident(r, ir.Optimizer)
		near(t, software, held, bytes*float64(r.Params[0])/8, 1e-6)
	}
}

func TestWeightsAreGatheredAsOftenAsTheyAreResharded(t *testing.T) {
	for sets, gathers := range map[string]float64{
		"parallel.pp=1 parallel.reshard=always": 2 * 4, "parallel.pp=1 parallel.reshard=never": 4,
		"software=torchtitan": 1, "software=torchtitan parallel.reshard=always": 2 * 4,
	} {
		r := compile(t, parse(t, plain, append(strings.Fields(sets), "parallel.dp=2", "parallel.zero=3")...))
		layer := func(op *ir.Op) bool { return op.Unit == "layer1" && op.Name == "weight_gather" }
		near(t, sets, sum(r, func(*ir.Op) int64 { return 1 }, layer), gathers, 0)
	}
}

func TestByOpRunsEveryOtherMatmulAgain(t *testing.T) {
	const tokens, h, ffn = 2048, 2048, 5632
	with := func(recompute string, layers int) *passes.Result {
		return compile(t, parse(t, plain, "parallel.pp=1", "training.global_batch=1", "passes.recompute="+recompute, fmt.Sprint("model.layers=", layers)))
	}
	r := with("by_op", 6)
	again := func(op *ir.Op) bool {
		return op.Phase == ir.Recompute && (op.Kind == ir.Matmul || op.Kind == ir.Attention)
	}
	near(t, "recomputed FLOPs, of k, the output and one of the MLP's two", sum(r, flopsOf, again), 6*2*tokens*h*(h+h+ffn), 1e-6)
	activations := func(r *passes.Result) float64 {
		return float64(r.Summary.PeakMemory) - resident(r, ir.Weights) - resident(r, ir.Gradients) - resident(r, ir.Optimizer)
	}
	// A layer keeps its input, q, v, attention's output, the other of the MLP's two, and the MLP's output.
	near(t, "kept by a layer", activations(with("by_op", 7))-activations(r), 2*tokens*(5*h+ffn), 0.01)
}

func TestOffloadGrowsWithItsShare(t *testing.T) {
	none := compile(t, parse(t, plain))
	params := float64(none.Job.Model.Params().Total)
	added := map[float64]float64{}
	for _, share := range []float64{0.25, 1} {
		r := compile(t, parse(t, plain, fmt.Sprint("training.optimizer.offload_share=", share)))
		near(t, "freed", resident(none, ir.Optimizer)-resident(r, ir.Optimizer), 8*share*params, 1e-6)
		added[share] = (r.Timeline.Step - none.Timeline.Step).Seconds()
	}
	near(t, "a quarter's time", added[0.25], added[1]/4, 0.02)
	swapped := compile(t, parse(t, plain, "training.optimizer={offload: true, step_on: device}"))
	if resident(swapped, ir.Optimizer) != 0 || sum(swapped, func(*ir.Op) int64 { return 1 }, named("optimizer_cpu")) != 0 {
		t.Error("state that is stepped on the device should all be on the host between steps, and need no CPU")
	}
}

// The differences are those measured in NVIDIA-NeMo/Megatron-Bridge's thread 3062, on Qwen3-30B-A3B.
func TestOffloadCostsWhatWasMeasured(t *testing.T) {
	offloading := func(share float64) (seconds, bytes float64) {
		r := compile(t, parse(t, plain, "model={layers: 48, hidden: 2048, heads: 32, kv_heads: 4, head_dim: 128, vocab: 151936, moe: {experts: 128, top_k: 8, ffn: 768}}",
			"training={seq: 4096, global_batch: 8}", "parallel={tp: 2, pp: 2, dp: 4, ep: 4, etp: 1}", "passes.recompute=full",
			testenv.FrozenDevice(), fmt.Sprint("training.optimizer.offload_share=", share)))
		return r.Timeline.Step.Seconds(), float64(r.Summary.PeakMemory)
	}
	step, peak := offloading(0)
	for share, want := range map[float64][2]float64{0.25: {0.88, 3.8e9}, 1: {3.19, 15.2e9}} {
		seconds, bytes := offloading(share)
		near(t, "the time added", seconds-step, want[0], 1.0/3)
		near(t, "the memory freed", peak-bytes, want[1], 0.05)
	}
}

func TestTheBalancingLossSumsCountsOverItsGroup(t *testing.T) {
	for scope, want := range map[string]ir.Group{"sequence": ir.NoGroup, "micro_batch": ir.NoGroup, "ep_group": ir.EP, "dp_group": ir.DP} {
		r := compile(t, parse(t, plain, moe, "parallel={pp: 2, dp: 4, ep: 2}", "training.routing.loss_scope="+scope))
		bytes := sum(r, bytesOf, func(op *ir.Op) bool { return op.Name == "moe/loss_counts" && op.Group == want })
		near(t, scope, bytes, float64(min(want, 1))*5*2*16*4, 0) // MoE layers × micro-batches × experts × bytes
	}
}

// randomTraining returns settings of the ways to train.
func randomTraining(random *rand.Rand) []string {
	return []string{
		pick(random, "training.lora=null", "training.lora=16", "training.lora={rank: 3, targets: [out]}", "training.lora={targets: down, per_expert: true}", "training.freeze=embedding"),
		pick(random, "training.optimizer.kind=adam", "training.optimizer.offload_share=0.3", "training.optimizer=muon", "training.optimizer={kind: muon, muon_tp: distributed}"),
		"parallel.shard=" + pick(random, "auto", "1"), "parallel.reshard=" + pick(random, "auto", "never"), "software=" + pick(random, "megatron-core", "torchtitan"),
		pick(random, "name=job", "passes.recompute=by_op"), "training.routing.loss_scope=" + pick(random, "sequence", "ep_group", "dp_group"),
	}
}

// The passes check the IR after each of them, and the replay fails on a deadlock.
func TestEveryWayToTrainCompilesUnderEveryPlan(t *testing.T) {
	cases := 15
	if testenv.Thorough() {
		cases = 200
	}
	random := rand.New(rand.NewPCG(16, 16))
	for done := 0; done < cases; {
		sets := randomModel(random)
		sets = append(append(sets, randomPlan(random, sets[len(sets)-1] == moe)...), randomTraining(random)...)
		job, err := spec.Parse("job.yaml", []byte(plain), sets...)
		if err != nil {
			continue
		}
		r, err := passes.Compile(job)
		if err != nil && (strings.Contains(err.Error(), "bug in pipec") || strings.Contains(err.Error(), "deadlock")) {
			t.Fatalf("%v\n%s", err, job.YAML())
		} else if err != nil {
			continue
		}
		done++
		if again := compile(t, parse(t, string(r.Job.YAML()))); again.Timeline.Step != r.Timeline.Step {
			t.Fatalf("the resolved job takes %v, not %v\n%s", again.Timeline.Step, r.Timeline.Step, r.Job.YAML())
		}
	}
}
