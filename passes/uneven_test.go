package passes

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/pipec-dev/pipec/internal/tools/testenv"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes/internal/pack"
)

// packedJob returns a small job with documents, its result, and the result of its typical job.
func packedJob(t *testing.T, sets ...string) (p *packed, r, even *Result) {
	t.Helper()
	job, err := spec.Parse("job.yaml", []byte(`
model: {layers: 4, hidden: 2048, heads: 16, ffn: 5632, vocab: 32768}
training: {seq: 32768}
cluster: {device: h100}
passes: {balance: even, recompute: none, swap: none, overlap: [dp, p2p]}`), sets...)
	if err != nil {
		t.Fatal(err)
	}
	r, err = Compile(job)
	if err != nil {
		t.Fatal(err)
	}
	p = newPacked(job, r.hw)
	even, err = (&shapes{jobs: []*spec.Job{p.typical()}}).replay(r.hw, r.plan)
	if err != nil {
		t.Fatal(err)
	}
	return p, r, even
}

// exactly replays one replica with graphs of their own for each of its micro-batches.
func exactly(t *testing.T, p *packed, even *Result, replica []pack.Microbatch) *Result {
	t.Helper()
	s := &shapes{}
	for i := range replica {
		s.jobs, s.classOf = append(s.jobs, p.shapeOf(replica[i:i+1])), append(s.classOf, i)
	}
	r, err := s.replay(p.hw, even.plan)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func TestClassesAreNearAnExactReplay(t *testing.T) {
	cases, worst, worstPeak := 4, 0.0, 0.0
	if testenv.Thorough() {
		cases = 60
	}
	random := rand.New(rand.NewPCG(3, 16))
	for seed := range cases {
		dp, microbatches := 1+random.IntN(8), 8*(1+random.IntN(6))
		kind := [][2]string{{"1f1b", "4"}, {"1f1b", "1"}, {"zb-h1", "4"}, {"zb-v", "2"}, {"dualpipe", "2"}}[random.IntN(5)]
		p, r, even := packedJob(t, fmt.Sprintf("parallel={pp: %s, dp: %d}", kind[1], dp), "passes.schedule="+kind[0], fmt.Sprint("training.global_batch=", dp*microbatches),
			fmt.Sprintf("training.documents={median: %d, sigma: %.1f, seed: %d}", 500<<random.IntN(5), 0.5+random.Float64(), seed),
			"training.packing="+[]string{"first-fit", "balanced"}[seed%2])
		deal := p.inOrder
		if seed%2 == 1 && r.Packing.FirstFit != r.Timeline.Step {
			deal = p.problem.Balanced(p.pipeline(even))
		}
		var step time.Duration
		var peak int64
		for _, replica := range deal {
			exact := exactly(t, p, even, replica)
			step, peak = max(step, exact.Timeline.Step), max(peak, exact.Summary.PeakMemory)
		}
		miss, missPeak := math.Abs(float64(r.Timeline.Step)/float64(step)-1), math.Abs(float64(r.Summary.PeakMemory)/float64(peak)-1)
		worst, worstPeak = max(worst, miss), max(worstPeak, missPeak)
		if miss > 0.01 || missPeak > 0.01 {
			t.Errorf("case %d, %s: %v and %d bytes, and exactly %v and %d", seed, kind, r.Timeline.Step, r.Summary.PeakMemory, step, peak)
		}
	}
	t.Logf("at worst %.2f%% off in time and %.2f%% in memory, in %d cases", 100*worst, 100*worstPeak, cases)
}

// Here every deal is replayed op by op, so the estimate that balanced works on is tested too.
func TestBalancedIsNearTheBestReplayedDeal(t *testing.T) {
	cases, worst := 2, 0.0
	if testenv.Thorough() {
		cases = 20
	}
	for seed := 0; cases > 0; seed++ {
		p, r, even := packedJob(t, "parallel={pp: 2, dp: 2}", "passes.schedule=1f1b", "training.global_batch=4", "training.packing=balanced",
			fmt.Sprintf("training.documents={median: 12000, sigma: 0.7, seed: %d}", seed))
		lengths := slices.Concat(p.problem.Sequences...)
		if len(lengths) < 6 || len(lengths) > 7 {
			continue
		}
		cases--
		steps := map[[2]int]time.Duration{} // of a replica, by the sets of documents in its two micro-batches
		step := func(sets [2]int) time.Duration {
			if _, ok := steps[sets]; !ok {
				replica := make([]pack.Microbatch, 2)
				for k, set := range sets {
					for i, length := range lengths {
						if set>>i&1 == 1 {
							replica[k].Lengths, replica[k].Tokens = append(replica[k].Lengths, length), replica[k].Tokens+float64(length)
						}
					}
				}
				steps[sets] = exactly(t, p, even, replica).Timeline.Step
			}
			return steps[sets]
		}
		best := time.Duration(math.MaxInt64)
		for code := range 1 << (2 * len(lengths)) {
			var sets, tokens [4]int
			for i, length := range lengths {
				sets[code>>(2*i)&3] |= 1 << i
				tokens[code>>(2*i)&3] += length
			}
			if slices.Min(tokens[:]) > 0 && slices.Max(tokens[:]) <= 32768 {
				best = min(best, max(step([2]int(sets[:2])), step([2]int(sets[2:]))))
			}
		}
		miss := float64(r.Timeline.Step)/float64(best) - 1
		worst = max(worst, miss)
		if miss > 0.02 || miss < -0.002 {
			t.Errorf("%v: %v, and the best deal takes %v", lengths, r.Timeline.Step, best)
		}
	}
	t.Logf("at worst %.2f%% above the best", 100*worst)
}
