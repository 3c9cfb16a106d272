package pack

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/pipec-dev/pipec/internal/base/documents"
	"github.com/pipec-dev/pipec/internal/tools/testenv"
	"github.com/pipec-dev/pipec/schedule"
)

const seq = 32768

// problem has stages whose attention over a whole sequence takes twice as long as the rest.
func problem(tb testing.TB, kind schedule.Kind, ranks, microbatches, replicas, lockstep, median int, seed int64) (*Problem, *Pipeline) {
	tb.Helper()
	order, err := schedule.Build(kind, schedule.Shape{Ranks: ranks, Microbatches: microbatches, Chunks: max(kind.Chunks(), 1)}, nil)
	if err != nil {
		tb.Fatal(err)
	}
	rates := map[schedule.Phase]Rate{schedule.Forward: {1, 2}, schedule.Backward: {2, 5}, schedule.Dx: {1, 5}, schedule.Dw: {1, 0}}
	stages := float64(order.Stages)
	return &Problem{
		Sequences: documents.FirstFit(documents.Draw(median, 1, seed), seq, microbatches*replicas).Sequences,
		Seq:       seq, MicroBatch: 1, Replicas: replicas, Lockstep: lockstep, Rate: Rate{3 * stages, 7 * stages},
		Load: func(length int) Load { return Load{float64(length), float64(length) * float64(length) / seq} },
	}, NewPipeline(order, func(_ int, phase schedule.Phase) Rate { return rates[phase] })
}

func TestEqualMicrobatchesTakeTheClosedForm(t *testing.T) {
	_, pipeline := problem(t, "1f1b", 4, 8, 1, 1, 1000, 1)
	equal := slices.Repeat([]Microbatch{{Load: Load{1, 1}}}, 8)
	if got := pipeline.Time(equal); got != (8+4-1)*10 {
		t.Errorf("1F1B takes %v", got)
	}
	if got := pipeline.Held(equal); !slices.Equal(got, []float64{4, 3, 2, 1}) {
		t.Errorf("1F1B holds %v", got)
	}
}

// exhaustive tries every way to put the documents into the micro-batches, which covers every order too.
func exhaustive(p *Problem, pipeline *Pipeline) float64 {
	lengths, deal, least := slices.Concat(p.Sequences...), p.newDeal(), math.Inf(1)
	var place func(i, empty int)
	place = func(i, empty int) {
		if empty > len(lengths)-i {
			return
		}
		if i == len(lengths) {
			least = min(least, slices.Max(p.Times(deal, pipeline)))
			return
		}
		for _, replica := range deal {
			for k, old := range replica {
				if old.filled+lengths[i] <= p.capacity() {
					replica[k].Load, replica[k].filled = old.plus(p.Load(lengths[i])), old.filled+lengths[i]
					place(i+1, empty-1+min(old.filled, 1))
					replica[k] = old
				}
			}
		}
	}
	place(0, len(p.Sequences))
	return least
}

func checkDeal(t *testing.T, p *Problem, deal Deal) {
	t.Helper()
	var dealt []int
	for _, m := range slices.Concat(deal...) {
		tokens := 0
		for _, length := range m.Lengths {
			tokens += length
		}
		if tokens == 0 || tokens > p.capacity() || float64(tokens) != m.Tokens {
			t.Fatalf("a micro-batch has %d tokens, and says %v", tokens, m.Tokens)
		}
		dealt = append(dealt, m.Lengths...)
	}
	given := slices.Concat(p.Sequences...)
	slices.Sort(given)
	slices.Sort(dealt)
	if !slices.Equal(given, dealt) {
		t.Fatal("the deal has other documents than the step")
	}
}

func TestBalancedIsNearAnExhaustiveSearch(t *testing.T) {
	cases, worst := 25, 1.0
	if testenv.Thorough() {
		cases = 300
	}
	random := rand.New(rand.NewPCG(1, 1))
	for tried := 0; tried < cases; {
		size := [][3]int{{4, 1, 1}, {2, 2, 1}, {2, 2, 2}, {3, 2, 1}, {5, 1, 1}}[random.IntN(5)]
		kind := []schedule.Kind{"1f1b", "gpipe", "zb-h1"}[random.IntN(3)]
		p, pipeline := problem(t, kind, 1+random.IntN(size[0]), size[0], size[1], size[2], 8000, random.Int64())
		if math.Pow(float64(len(p.Sequences)), float64(len(slices.Concat(p.Sequences...)))) > 2e7 {
			continue
		}
		tried++
		deal := p.Balanced(pipeline)
		checkDeal(t, p, deal)
		ratio := slices.Max(p.Times(deal, pipeline)) / exhaustive(p, pipeline)
		if worst = max(worst, ratio); ratio > 1.02 || ratio < 1-1e-9 {
			t.Errorf("%s %v %v: %.3f of the best", kind, size, p.Sequences, ratio)
		}
	}
	t.Logf("at worst %.4f of the best in %d cases", worst, cases)
}

func TestBalancedKeepsEveryDocumentAndNeverLoses(t *testing.T) {
	random := rand.New(rand.NewPCG(2, 2))
	for seed := range int64(20) {
		lockstep := 1 << random.IntN(3)
		p, pipeline := problem(t, "1f1b", 4, 4+random.IntN(20), lockstep*(1+random.IntN(8)), lockstep, 500<<random.IntN(8), seed)
		deal := p.Balanced(pipeline)
		checkDeal(t, p, deal)
		if got, plain := slices.Max(p.Times(deal, pipeline)), slices.Max(p.Times(p.InOrder(), pipeline)); got > plain {
			t.Errorf("seed %d: %v against %v in order", seed, got, plain)
		}
	}
}

func TestClassesAreBoundedAndKeepAnOutlierApart(t *testing.T) {
	p, _ := problem(t, "1f1b", 1, 200, 1, 1, 500, 1)
	microbatches := p.InOrder()[0]
	microbatches[77].Load = p.Load(seq)
	classes := Classes(microbatches, p.Rate, 8)
	if len(classes) != 8 || len(slices.Concat(classes...)) != 200 || !slices.ContainsFunc(classes, func(c []int) bool { return slices.Equal(c, []int{77}) }) {
		t.Errorf("classes %v", classes)
	}
	if equal := Classes(slices.Repeat(microbatches[:1], 9), p.Rate, 8); len(equal) != 1 {
		t.Errorf("equal micro-batches make %d classes", len(equal))
	}
}

func BenchmarkBalanced(b *testing.B) {
	p, pipeline := problem(b, "1f1b", 4, 100, 128, 1, 2500, 1)
	for b.Loop() {
		deal := p.Balanced(pipeline)
		b.ReportMetric(slices.Max(p.Times(p.InOrder(), pipeline))/slices.Max(p.Times(deal, pipeline)), "gain")
	}
}
