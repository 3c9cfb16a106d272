// Package decode replays one decode step of a job's model: each request of a batch gets one more token.
//
// It is a short list of passes over the lowering, the prices and the replay that training uses, with
// no planner. One device stands for all. Queues, prefill and speculative tokens are left out.
package decode

import (
	"cmp"
	"errors"
	"sort"
	"time"

	"github.com/pipec-dev/pipec/internal/model/graph"
	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/replay"
	"github.com/pipec-dev/pipec/traces"
)

// Estimate is a step's time and memory.
type Estimate struct {
	Batch     int // requests on one replica of attention
	TokenTime time.Duration
	// Rate is the tokens a second for each device.
	Rate   float64
	Memory Memory
	// KVBytes is a request's keys and values over the tokens of its context, and StateBytes
	// its recurrent layers' state. Both are of the whole model, without the copies that TP makes.
	KVBytes, StateBytes float64
}

// Memory is the bytes that one device holds.
type Memory struct {
	Weights   int64
	Cache     int64 // of the whole batch
	Workspace int64 // activations, and the buffers of the dispatch
	Limit     int64 // what the device has for these
}

// Total is all that the device holds.
func (m Memory) Total() int64 { return m.Weights + m.Cache + m.Workspace }

// Fits reports whether the device has room.
func (m Memory) Fits() bool { return m.Total() <= m.Limit }

// Result is a step, replayed op by op.
type Result struct {
	Estimate
	MaxBatch int   // the most requests that fit; 0 if one does not
	Costs    Costs // they add up to the token's time
	Program  *ir.Program
	Timeline *traces.Timeline
}

// Costs divides a step's time by what each op waits for.
type Costs struct {
	Cache, Weights time.Duration // kernels that wait for memory to read these
	Cores          time.Duration // kernels that wait for the matrix cores
	Small          time.Duration // norms, casts, routing and the like
	Transfers      time.Duration // those that no kernel hides, and their drag on those that do
}

// Run replays a step of the job's decode section. A batch that does not fit is no error: the result says so.
func Run(job *spec.Job) (*Result, error) {
	var tables Tables
	s, err := newServer(job)
	if err != nil {
		return nil, err
	}
	r := &Result{MaxBatch: tables.maxBatch(s)}
	r.Estimate = tables.estimate(s, cmp.Or(s.Batch, max(r.MaxBatch, 1)))
	c := s.compile(s.units, r.Batch)
	r.Program = c.program
	device := &r.Program.Devices[0]
	for _, held := range []struct {
		name  string
		class ir.Class
		bytes int64
	}{{"weights", ir.Weights, r.Memory.Weights}, {"cache", ir.Activations, r.Memory.Cache}, {"dispatch_buffers", ir.Workspace, s.buffers(r.Batch)}} {
		if held.bytes > 0 {
			device.Resident = append(device.Resident, ir.Resident{Name: held.name, Tensor: ir.Tensor{Bytes: held.bytes, Class: held.class}})
		}
	}
	if err := r.Program.Check(); err != nil {
		return nil, errors.Join(errors.New("decode's passes left the IR broken, which is a bug in pipec"), err)
	}
	r.Timeline, err = replay.Run(r.Program)
	if err != nil {
		return nil, err
	}
	r.setTime(r.Timeline.Step, s.TP)
	r.Costs = c.costs(r.TokenTime)
	return r, nil
}

func (e *Estimate) setTime(step time.Duration, tp int) {
	e.TokenTime, e.Rate = step, float64(e.Batch)/float64(tp)/step.Seconds()
}

// mostRequests is the limit of decode.batch.
const mostRequests = 1 << 16

// maxBatch finds the most requests that fit. The cache alone bounds them, and the workspace takes a few more away.
func (t *Tables) maxBatch(s *server) int {
	one := t.estimate(s, 1).Memory
	most := min(graph.Ceil(int(max(one.Limit-one.Weights, 0)), int(max(one.Cache, 1))), mostRequests)
	return sort.Search(most, func(n int) bool { return !t.estimate(s, n+1).Memory.Fits() })
}
