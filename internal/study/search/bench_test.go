package search

import (
	"runtime"
	"testing"
)

func BenchmarkPangu(b *testing.B) {
	job := example(b, "pangu-ultra-moe")
	for b.Loop() {
		run(b, job, Options{})
	}
}

// BenchmarkGPT175B evaluates two spaces on one core, from empty tables. Candidates that cannot
// run, or that a bound on memory drops, are not counted, though the time that they take is.
func BenchmarkGPT175B(b *testing.B) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	for _, c := range []struct {
		name string
		sets []string
		Options
	}{
		{"plans", []string{"framework=any"}, Options{Every: true}},
		// As in Calculon's search, a candidate fixes recompute, overlap and sharding, and its stages are equal.
		{"sweep", []string{"passes={balance: even, schedule: interleaved, split_backward: false, swap: none}"}, Options{Vary: axes(b,
			"parallel.tp=1,2,4,8,16,32", "parallel.pp=1,2,4,8,16,32", "parallel.vpp=1,2,3,4,6,8,12,16,24,32,48", "training.micro_batch=1,2,4,8",
			"parallel.zero=0,1", "parallel.sequence_parallel=true,false",
			"passes.recompute=none,[attention],full", "passes.overlap=[p2p],[p2p,tp],[p2p,dp],[p2p,tp,dp]")}},
	} {
		b.Run(c.name, func(b *testing.B) {
			job, r := example(b, "gpt-175b", c.sets...), new(Result)
			for b.Loop() {
				var err error
				if r.search, err = newSearcher(b.Context(), job, c.Options); err != nil {
					b.Fatal(err)
				}
				r.search.evaluate()
				r.count()
			}
			b.ReportMetric(float64(r.Evaluated)/b.Elapsed().Seconds(), "candidates/s")
			b.ReportMetric(float64(r.Evaluated)/float64(b.N), "candidates")
		})
	}
}
