package scene

import (
	"slices"
	"time"

	"github.com/pipec-dev/pipec/traces"
)

// Sample is a value that a counter takes.
type Sample struct {
	At      time.Duration
	Counter int // an index into Counters
	Bytes   int64
}

// Counters names a rank's memory curves: one for each class, their sum, and what the device has.
var Counters = [...]string{"activations", "weights", "gradients", "optimizer", "workspace", Total: "total", Capacity: "capacity"}

// The indexes of the last two Counters.
const (
	Total = len(traces.Usage{}) + iota
	Capacity
)

// samplesPerRank returns how often memory is sampled: finer than a
// screen's pixels for a few ranks, and never a large part of the file.
func (s *Scene) samplesPerRank() int {
	return max(min(1000, s.limit/50_000/max(len(s.Ranks), 1)*8), 1)
}

// Memory returns the changes in a rank's counters, in order of time. They are exact where the rank
// has few tensors. Otherwise they are sampled at even intervals, and at the peak.
func (p *Process) Memory() []Sample {
	s := p.scene
	if s == nil || len(s.Ranks[p.rank].Tensors) == 0 {
		return nil
	}
	r := &s.Ranks[p.rank]
	var moments []time.Duration
	var usage []traces.Usage
	if n := s.samplesPerRank(); 2*len(r.Tensors) <= n {
		moments, usage = r.MemoryCurve()
	} else {
		_, peak := r.PeakMemory()
		moments = append(moments, peak)
		for i := range n {
			moments = append(moments, r.Begin+s.Step/time.Duration(n)*time.Duration(i))
		}
		slices.Sort(moments)
		moments = slices.Compact(moments)
		usage = r.MemoryAt(moments...)
	}
	var samples []Sample
	var shown [len(Counters)]int64
	for i, at := range moments {
		var now [len(Counters)]int64
		copy(now[:], usage[i][:])
		now[Total], now[Capacity] = usage[i].Total(), r.Capacity
		for c, bytes := range now {
			if bytes != shown[c] {
				samples = append(samples, Sample{max(at, 0), c, bytes})
			}
		}
		shown = now
	}
	return samples
}
