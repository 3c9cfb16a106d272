package passes_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/passes"
	"github.com/pipec-dev/pipec/traces"
)

func TestEqualDocumentsCostWhatSeparateSequencesDo(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 16))
	for range 12 {
		sets := []string{
			pick(random, mla, "model.kv_heads=4", "model.window=300"), pick(random, moe, "name=dense"), "passes.overlap=" + pick(random, "none", "[tp, dp, p2p]"),
			"parallel.tp=" + pick(random, "1", "2"), "parallel.cp=" + pick(random, "1", "2"), "parallel.cp_exchange=" + pick(random, "ring", "alltoall"),
			"parallel.dp=2", "training.packing=" + pick(random, "first-fit", "balanced"),
		}
		length := pick(random, 1024, 1200) // of which a sequence of 5000 tokens holds four, and some padding
		packed := compile(t, parse(t, plain, append(sets, "training.seq=5000", fmt.Sprint("training.documents=", length))...))
		apart := compile(t, parse(t, plain, append(sets, fmt.Sprint("training.seq=", length), "training.micro_batch=4", "training.global_batch=32")...))
		near(t, fmt.Sprint("step of ", sets), packed.Timeline.Step.Seconds(), apart.Timeline.Step.Seconds(), 1e-9)
		near(t, "peak", float64(packed.Summary.PeakMemory), float64(apart.Summary.PeakMemory), 0)
		near(t, "FLOPs", packed.ModelFLOPs, apart.ModelFLOPs, 1e-9)
		near(t, "MFU", packed.MFU, apart.MFU, 1e-9)
		near(t, "tokens", float64(packed.Job.StepTokens()), float64(apart.Job.StepTokens()), 0)
	}
}

func TestFLOPsOfAnyPackingAreTheClosedForm(t *testing.T) {
	const layers, h, ffn, vocab = 6, 2048, 5632, 32768
	random := rand.New(rand.NewPCG(2, 16))
	for seed := range 10 {
		window, dp := pick(random, 0, 500), pick(random, 1, 2)
		job := parse(t, plain, "training.seq=8192", "training.global_batch=32", fmt.Sprintf("training.documents={median: %d, sigma: 1.2, seed: %d}", 200+random.IntN(4000), seed),
			fmt.Sprint("model.window=", window), fmt.Sprint("parallel.dp=", dp), "parallel.tp="+pick(random, "1", "2"), "parallel.cp="+pick(random, "1", "2"),
			"training.micro_batch="+pick(random, "1", "2"), "training.packing="+pick(random, "first-fit", "balanced"))
		want := 0.0
		for _, length := range slices.Concat(job.Sequences()...) {
			s, w := float64(length), float64(window)
			pairs := s * s / 2
			if window > 0 && w < s {
				pairs = s*w - w*w/2
			}
			want += 3 * (2*s*(layers*(4*h*h+3*h*ffn)+vocab*h) + layers*4*h*pairs)
		}
		r := compile(t, job)
		near(t, "the reported FLOPs", r.ModelFLOPs, want, 1e-9)
		if dp == 1 { // the one replica runs them all, with a little padding
			ran := total(r, func(op *ir.Op) float64 { return op.ModelFLOPs })
			near(t, "the replayed FLOPs", ran*float64(job.Parallel.TP*job.Parallel.CP), want, 0.005)
		}
	}
}

func TestBalancedPackingGainsWhatItSays(t *testing.T) {
	sets := []string{"training={seq: 32768, global_batch: 32, documents: {median: 4000, sigma: 1.3}}", "parallel={pp: 2, dp: 4}"}
	plainly, balanced := compile(t, parse(t, plain, sets...)), compile(t, parse(t, plain, append(sets, "training.packing=balanced")...))
	if p := balanced.Packing; p.FirstFit != plainly.Timeline.Step || balanced.Timeline.Step > p.FirstFit*19/20 || p.Wait >= plainly.Packing.Wait {
		t.Errorf("first-fit takes %v with %+v, and balanced %v with %+v", plainly.Timeline.Step, plainly.Packing, balanced.Timeline.Step, p)
	}
}

func TestThePeakIsThatOfTheFullestReplica(t *testing.T) {
	// The first replica is the slower, by its attention. The second has more tokens.
	sets := []string{"parallel={pp: 1, dp: 2}", "training={seq: 65536, global_batch: 2, documents: [50000, 16384, 16384, 16384, 16384]}"}
	r := compile(t, parse(t, plain, sets...))
	full := compile(t, parse(t, plain, append(sets, "training.documents=16384")...))
	if r.Packing.Replica != 0 || r.Timeline.Step <= full.Timeline.Step || r.Summary.PeakMemory != full.Summary.PeakMemory {
		t.Errorf("replica %d takes %v and %d bytes, and full sequences %v and %d", r.Packing.Replica, r.Timeline.Step, r.Summary.PeakMemory, full.Timeline.Step, full.Summary.PeakMemory)
	}
}

func TestReplicasThatShareExpertsWaitInEveryMicrobatch(t *testing.T) {
	// Each replica has one heavy micro-batch, but not at the same place.
	sets := []string{moe, "training={seq: 32768, global_batch: 4, documents: [32768, 8192, 8192, 8192, 8192, 8192, 8192, 8192, 8192, 32768]}", "parallel={pp: 1, dp: 2, ep: 2}"}
	shared := compile(t, parse(t, plain, sets...))
	heavy := compile(t, parse(t, plain, append(sets, "training.documents=32768")...))
	near(t, "the step", shared.Timeline.Step.Seconds(), heavy.Timeline.Step.Seconds(), 1e-9)
}

// The two must stay within a factor of three.
func BenchmarkDocuments(b *testing.B) {
	for name, documents := range map[string]string{"equal": "4096", "drawn": "{median: 2000, sigma: 1.2}"} {
		for _, packing := range []string{"first-fit", "balanced"} {
			b.Run(name+"/"+packing, func(b *testing.B) {
				for b.Loop() {
					job := parse(b, "model: llama-3-70b\nparallel: {tp: 8, pp: 8, dp: 128}\ncluster: {device: h100}",
						"training={seq: 32768, global_batch: 12800}", "training.documents="+documents, "training.packing="+packing)
					r, err := passes.Compile(job)
					if err != nil {
						b.Fatal(err)
					}
					b.ReportMetric(float64(r.Packing.Documents), "documents")
				}
			})
		}
	}
}

func TestABubbleIsBlamedOnTheHeavyMicrobatch(t *testing.T) {
	documents := "[" + strings.Repeat("2048, ", 8*16) + "32768" + strings.Repeat(", 2048", 7*16) + "]"
	r := compile(t, parse(t, plain, "model.vocab=128", "training={seq: 32768, global_batch: 16, documents: "+documents+"}"))
	bubbles := traces.Explain(r.Timeline).Bubbles
	longest := slices.MaxFunc(bubbles, func(a, b traces.Wait) int { return int(a.End - a.Start - b.End + b.Start) })
	if !longest.Heavy || r.Timeline.Span(longest.Origin).Microbatch != 8 || r.Summary.Mean.Idle[traces.Straggler] > 0 {
		t.Errorf("the longest bubble is %+v, and the mean rank has %+v", longest, r.Summary.Mean)
	}
	if even := compile(t, parse(t, plain, "training.documents=512")); even.Summary.Mean.HeavyMicrobatch > 0 {
		t.Error("equal micro-batches are called heavy")
	}
}
