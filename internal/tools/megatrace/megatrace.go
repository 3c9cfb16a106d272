// Package megatrace writes, for tests, the kernels of a made-up run of Megatron's 1F1B: with no markers, with
// sends and receives in batches that block, and with a clock for each rank. It uses none of pipec's own code.
package megatrace

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// Run describes the run. The rank of a stage in a replica is stage × DP + replica.
type Run struct {
	PP, DP, Microbatches, Steps int
	Seed                        uint64
	Skew                        time.Duration // the most that a clock is off
	Slow                        map[int]float64
	SlowLink                    [2]int  // ranks whose transfers take four times as long
	Uneven                      float64 // the share by which a micro-batch may be longer
}

// Truth is what the ranks did, in the order of their numbers.
type Truth struct {
	Dir  string
	Step time.Duration   // the mean
	Wait []time.Duration // for a neighbour, in sends and receives
}

// task is a kernel, or with peers a call that they all make.
type task struct {
	name   string
	length time.Duration
	peers  []int
}

const sendRecv = "ncclDevKernel_SendRecv"

// tasks lists a rank's step. lengths scales each micro-batch.
func (r Run) tasks(rank int, lengths []float64, random *rand.Rand) (list []task) {
	stage, forwards, backwards := rank/r.DP, 0, 0
	compute := func(scale float64, names ...string) {
		for _, name := range names {
			list = append(list, task{name: name, length: time.Duration(4e5 * scale * cmp.Or(r.Slow[rank], 1) * (1 + 0.04*random.Float64()))})
		}
	}
	forward := func() {
		layer := []string{"rmsnorm_fwd", "gemm", "flash_fwd", "gemm", "gemm", "elementwise"}
		compute(lengths[forwards], append(layer, layer...)...)
		if stage == r.PP-1 {
			compute(lengths[forwards], "gemm", "cross_entropy")
		}
		forwards++
	}
	backward := func() {
		if stage == r.PP-1 {
			compute(2*lengths[backwards], "cross_entropy_bwd", "gemm")
		}
		layer := []string{"elementwise", "gemm", "gemm", "flash_bwd", "gemm", "rmsnorm_bwd"}
		compute(2*lengths[backwards], append(layer, layer...)...)
		backwards++
	}
	call := func(way int) {
		if peer := rank + way*r.DP; peer >= 0 && peer < r.PP*r.DP {
			length := 300 * time.Microsecond
			if r.SlowLink == [2]int{min(rank, peer), max(rank, peer)} {
				length *= 4
			}
			list = append(list, task{sendRecv, length, []int{peer}})
		}
	}
	ahead := min(r.PP-1-stage, r.Microbatches)
	for range ahead {
		call(-1)
		forward()
		call(1)
	}
	if ahead < r.Microbatches {
		call(-1)
	}
	for range r.Microbatches - ahead {
		forward()
		call(1)
		backward()
		call(-1)
	}
	for range ahead {
		call(1)
		backward()
		call(-1)
	}
	meet := func(name string, first, end int) {
		t := task{name: name, length: time.Millisecond}
		for peer := first; peer < end; peer++ {
			if peer != rank {
				t.peers = append(t.peers, peer)
			}
		}
		if len(t.peers) > 0 {
			list = append(list, t)
		}
	}
	meet("ncclDevKernel_ReduceScatter", stage*r.DP, (stage+1)*r.DP)
	meet("ncclDevKernel_AllReduce", 0, r.PP*r.DP)
	compute(1, "multi_tensor_adam")
	return list
}

// Write writes a Kineto file for each rank into a new folder.
func (r Run) Write(tb testing.TB) Truth {
	random, ranks := rand.New(rand.NewPCG(r.Seed, 0)), r.PP*r.DP
	queues, now, skews, events := make([][]task, ranks), make([]time.Duration, ranks), make([]time.Duration, ranks), make([][]string, ranks)
	for range r.Steps {
		for replica := range r.DP {
			lengths := make([]float64, r.Microbatches)
			for i := range lengths {
				lengths[i] = 1 + r.Uneven*random.Float64()
			}
			for rank := replica; rank < ranks; rank += r.DP {
				queues[rank], skews[rank] = append(queues[rank], r.tasks(rank, lengths, random)...), time.Duration(random.Int64N(int64(r.Skew)+1))
			}
		}
	}
	truth := Truth{Dir: tb.TempDir(), Wait: make([]time.Duration, ranks)}
	// run starts a rank's next task if all its peers have come to it, and reports whether they have.
	run := func(rank int) bool {
		t, ready := queues[rank][0], now[rank]
		for _, peer := range t.peers {
			if theirs := queues[peer][0]; theirs.name != t.name || t.name == sendRecv && theirs.peers[0] != rank {
				return false
			}
			ready = max(ready, now[peer])
		}
		for _, member := range append([]int{rank}, t.peers...) {
			end, stream := ready+t.length, 7
			if t.peers != nil {
				end, stream = end+time.Duration(random.IntN(20_000)), len(t.name)
			}
			if t.name == sendRecv {
				truth.Wait[member] += ready - now[member]
			}
			events[member] = append(events[member], fmt.Sprintf(`{"ph":"X","cat":"kernel","name":%q,"tid":%d,"ts":%.3f,"dur":%.3f}`,
				t.name, stream, float64(now[member]+skews[member])/1e3, float64(end-now[member])/1e3))
			queues[member], now[member] = queues[member][1:], end+2*time.Microsecond
		}
		return true
	}
	for moved := true; moved; {
		moved = false
		for rank := range queues {
			for len(queues[rank]) > 0 && run(rank) {
				moved = true
			}
		}
	}
	for rank, list := range events {
		content := fmt.Sprintf(`{"distributedInfo":{"rank":%d},"traceEvents":[%s]}`, rank, strings.Join(list, ",\n"))
		if err := os.WriteFile(filepath.Join(truth.Dir, fmt.Sprintf("rank%d.json", rank)), []byte(content), 0o600); err != nil {
			tb.Fatal(err)
		}
	}
	truth.Step = now[0] / time.Duration(r.Steps)
	return truth
}
