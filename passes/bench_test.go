package passes_test

import (
	"container/heap"
	"testing"
	"time"

	"github.com/pipec-dev/pipec/replay"
)

var allAuto = []string{
	"framework=any", "passes.schedule=auto", "passes.split_backward=auto", "passes.dispatch=auto",
	"passes.recompute=auto", "passes.swap=auto", "passes.host_order=auto",
}

func BenchmarkCompile(b *testing.B) {
	for _, c := range []struct {
		name string
		sets []string
	}{
		{"pangu", nil},
		{"auto", allAuto},
		{"microbatches×10", []string{"training.global_batch=61440"}},
		{"devices×16", []string{"parallel.dp=768", "cluster.devices=98304", "training.global_batch=98304"}},
	} {
		b.Run(c.name, func(b *testing.B) {
			job := panguJob(b, c.sets...)
			b.ReportAllocs()
			for b.Loop() {
				compile(b, job)
			}
		})
	}
}

type timeHeap []time.Duration

func (h timeHeap) Len() int           { return len(h) }
func (h timeHeap) Less(i, j int) bool { return h[i] < h[j] }
func (h timeHeap) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *timeHeap) Push(any)          {}
func (h *timeHeap) Pop() any          { return nil }

// BenchmarkReplay runs the Pangu program, beside a bare loop that takes as many events off a heap.
func BenchmarkReplay(b *testing.B) {
	r := compile(b, panguJob(b))
	var replayed, bare time.Duration
	for b.Loop() {
		start := time.Now()
		if _, err := replay.Run(r.Program); err != nil {
			b.Fatal(err)
		}
		replayed += time.Since(start)

		start = time.Now()
		events := make(timeHeap, 2*len(r.Program.Devices))
		for i := range r.Ops() {
			events[0] += time.Duration(1 + i*7919%1000)
			heap.Fix(&events, 0)
		}
		bare += time.Since(start)
	}
	ops := float64(b.N * r.Ops())
	b.ReportMetric(ops/replayed.Seconds()/1e6, "Mops/s")
	b.ReportMetric(ops/bare.Seconds()/1e6, "bare-Mops/s")
	b.ReportMetric(float64(r.Ops()), "ops")
}
