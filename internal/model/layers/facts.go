package layers

import (
	"sync"

	"github.com/pipec-dev/pipec/internal/model/graph"
)

// Facts is what a unit's ops say of it on one device. The counts are floats, which are
// exact for any model within pipec's limits, and cannot overflow for one beyond them.
type Facts struct {
	Params    float64 // but for the vocabulary's table, which is padded and may be tied
	Unvisited float64 // of them, those of the experts that a token is not routed to
	Modules   uint16
}

// alone is one token on one device.
var alone = graph.Config{MicroBatch: 1, Seq: 1, TP: 1, CP: 1, EP: 1, ETP: 1, EPNodes: 1, Load: 1, Flash: true, Fused: true}

// known remembers the facts of the last units asked about: a search asks for each candidate.
var known = struct {
	sync.Mutex
	facts map[Unit]Facts
}{facts: map[Unit]Facts{}}

const mostKnown = 1024

// Facts lowers u, and reads its weights and its modules off the ops.
func (u Unit) Facts() Facts {
	key := Unit{Body: u.Body, In: u.In}
	known.Lock()
	defer known.Unlock()
	f, ok := known.facts[key]
	if ok {
		return f
	}
	b, stream := graph.New(&alone, 0, opsPerUnit/4), make([]value, u.In.Tensors)
	u.In.fill(b, stream)
	u.lower(b, stream)
	f.Unvisited = b.Unvisited
	for i := range b.Graph.Ops {
		op := &b.Graph.Ops[i]
		f.Modules |= op.Modules
		if !op.Weight.Vocabulary {
			f.Params += float64(op.Params)
		}
	}
	if len(known.facts) == mostKnown {
		clear(known.facts)
	}
	known.facts[key] = f
	return f
}
