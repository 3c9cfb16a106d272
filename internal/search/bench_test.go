package search

import (
	"context"
	"runtime"
	"testing"

	"github.com/pipec-dev/pipec/internal/testenv"
	"github.com/pipec-dev/pipec/ir/spec"
)

func example(tb testing.TB, name string, sets ...string) *spec.Job {
	tb.Helper()
	job, err := spec.Load(testenv.Root("examples", name+".yaml"), sets...)
	if err != nil {
		tb.Fatal(err)
	}
	return job
}

func BenchmarkPangu(b *testing.B) {
	job := example(b, "pangu-ultra-moe")
	for b.Loop() {
		r, err := Run(context.Background(), job, Options{Top: DefaultTop})
		if err != nil {
			b.Fatal(err)
		}
		b.Log(r.Text("job.yaml", nil))
	}
}

// BenchmarkGPT175B evaluates every plan on one core, from empty tables. Those that a bound on
// memory drops are not counted, though the time that it takes is.
func BenchmarkGPT175B(b *testing.B) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	job, evaluated := example(b, "gpt-175b"), 0
	for b.Loop() {
		s := &searcher{Options: Options{Top: 1, Every: true}, ctx: context.Background(), base: job, families: map[int]*family{}}
		if err := s.setUp(); err != nil {
			b.Fatal(err)
		}
		s.weighPlans(s.space.(*plans))
		for _, e := range s.entries {
			if e.weighed {
				evaluated++
			}
		}
	}
	b.ReportMetric(float64(evaluated)/b.Elapsed().Seconds(), "candidates/s")
	b.ReportMetric(float64(evaluated)/float64(b.N), "candidates")
}
