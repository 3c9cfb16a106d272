package layers

import (
	"sync"

	"github.com/pipec-dev/pipec/internal/model/graph"
	"github.com/pipec-dev/pipec/internal/model/module"
	"github.com/pipec-dev/pipec/ir"
)

// Facts is what a unit's ops say of it on one device. The counts are floats, which are
// exact for any model within pipec's limits, and cannot overflow for one beyond them.
type Facts struct {
	Params    float64 // but for the vocabulary's table, which is padded and may be tied
	Unvisited float64 // of them, those of the experts that a token is not routed to
	Vision    float64 // a vision encoder's, which are not among them
	// Those of Params and Vision that are trained, and those of them that belong to routed experts.
	Trained, TrainedExperts float64
	Modules                 uint16
}

// alone is one token, and the smallest image, on one device.
var alone = graph.Config{MicroBatch: 1, Seq: 1, TP: 1, CP: 1, EP: 1, ETP: 1, EPNodes: 1, Load: 1, Images: 1, Flash: true, Fused: true}

// known remembers the facts of the last units asked about: a search asks for each candidate.
var known = struct {
	sync.Mutex
	facts map[factsKey]Facts
}{facts: map[factsKey]Facts{}}

type factsKey struct {
	Unit
	graph.Tuning
}

const mostKnown = 1024

// Facts lowers u, and reads its weights and its modules off the ops.
func (u Unit) Facts() Facts { return u.FactsUnder(graph.Tuning{}) }

// FactsUnder is Facts with some weights frozen, and with any adapters among the parameters.
func (u Unit) FactsUnder(t graph.Tuning) Facts {
	key := factsKey{Unit{UnitID: ir.UnitID{Kind: u.Kind}, Body: u.Body, In: u.In}, t}
	known.Lock()
	defer known.Unlock()
	f, ok := known.facts[key]
	if ok {
		return f
	}
	c := alone
	c.Tuning = t
	b, stream := graph.New(&c, 0, opsPerUnit/4), make([]value, u.In.Tensors)
	u.In.fill(b, stream)
	b.Begin(key.UnitID, 0)
	u.lower(b, stream)
	f.Unvisited = b.Unvisited
	for i := range b.Graph.Ops {
		op := &b.Graph.Ops[i]
		f.Modules |= op.Modules
		if op.Weight.Vocabulary {
			continue
		}
		if op.Scope == ir.VisionScope {
			f.Vision += float64(op.Params)
		} else {
			f.Params += float64(op.Params)
		}
		if op.Trains() {
			f.Trained += float64(op.Params)
		}
		if op.Trains() && op.Weight.Group == ir.ExpertDP {
			f.TrainedExperts += float64(op.Params)
		}
	}
	if f.Modules&module.Full != 0 {
		f.Modules |= module.ByOp
	}
	if len(known.facts) == mostKnown {
		clear(known.facts)
	}
	known.facts[key] = f
	return f
}
