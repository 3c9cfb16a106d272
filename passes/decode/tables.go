package decode

import (
	"slices"
	"sync"
	"time"

	"github.com/pipec-dev/pipec/internal/model/graph"
	"github.com/pipec-dev/pipec/internal/model/layers"
	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/replay"
)

// Tables estimates many steps, and measures each distinct layer once. The jobs that it is given must have
// the same kind of cluster and the same costs. The zero value is ready to use, and is safe for concurrent use.
type Tables struct {
	samples sync.Map // a sample for each sampleKey
}

type sampleKey struct {
	body       layers.Body
	in         layers.Stream
	deployment spec.Decode
	batch      int
	tied       bool
}

// sample is what a unit costs a device.
type sample struct {
	alone, further     time.Duration // by itself, and after others of its kind, with which it shares a kernel and hides transfers
	weights, workspace int64
}

// Estimate adds up the layers of the job's model, each as it was replayed among a few of its kind.
func (t *Tables) Estimate(job *spec.Job) (Estimate, error) {
	s, err := newServer(job)
	if err != nil {
		return Estimate{}, err
	}
	batch := s.Batch
	if batch == 0 {
		batch = max(t.maxBatch(s), 1)
	}
	return t.estimate(s, batch), nil
}

// MaxBatch is the most requests that fit.
func (t *Tables) MaxBatch(job *spec.Job) (int, error) {
	s, err := newServer(job)
	if err != nil {
		return 0, err
	}
	return t.maxBatch(s), nil
}

func (t *Tables) estimate(s *server, batch int) Estimate {
	e := Estimate{Batch: batch, Memory: Memory{Limit: s.limit()}}
	var step, ends time.Duration
	var share float64
	var last sample
	for i, u := range s.units {
		if i == 0 || u.Body != s.units[i-1].Body {
			last = t.sample(s, u, batch)
		}
		step, ends = step+last.further, max(ends, last.alone-last.further)
		e.Memory.Weights += last.weights
		e.Memory.Workspace = max(e.Memory.Workspace, last.workspace)
		kv, state := s.cacheBytes(u.Cache())
		e.KVBytes, e.StateBytes = e.KVBytes+kv, e.StateBytes+state
		kv, state = s.cacheBytes(u.Cache().Share(s.TP))
		share += kv + state
	}
	e.KVBytes /= float64(s.Context)
	e.Memory.Cache = int64(min(share*float64(batch), mostBytes))
	e.Memory.Workspace += s.buffers(batch)
	e.setTime(step+ends, s.TP)
	return e
}

// mostBytes keeps sums of sizes from overflowing.
const mostBytes = 1 << 61

func (s *server) cacheBytes(c layers.Cache) (kv, state float64) {
	state, c.State = float64(c.State)*layers.StateBits/graph.Byte, 0
	return c.Numbers(s.Context) * float64(bitsOf[s.KVDType]) / graph.Byte, state
}

func (t *Tables) sample(s *server, u layers.Unit, batch int) sample {
	key := sampleKey{u.Body, u.In, s.Decode, batch, s.job.Model.TiedEmbeddings}
	if known, ok := t.samples.Load(key); ok {
		return known.(sample)
	}
	c := s.compile([]layers.Unit{u}, batch)
	m := sample{weights: c.weights()}
	m.alone, m.workspace = measure(c.program)
	m.further = m.alone
	if u.Kind == ir.LayerUnit {
		more := 1
		if len(c.graphs) > 1 { // the turns take a few layers to settle
			more = 4
		}
		longer, _ := measure(s.compile(slices.Repeat([]layers.Unit{u}, 1+more), batch).program)
		m.further = (longer - m.alone) / time.Duration(more)
	}
	t.samples.Store(key, m)
	return m
}

func measure(p *ir.Program) (step time.Duration, peak int64) {
	step, peaks, err := replay.Measure(p, nil)
	if err != nil {
		panic(err) // one device with no edges has nothing to deadlock on
	}
	return step, peaks[0]
}
