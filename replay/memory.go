package replay

import (
	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/traces"
)

// tensor is the state of a tensor of a run.
type tensor struct {
	readers int32 // that have not ended
	index   int32 // in its rank's tensors
}

var classes = [...]traces.Class{
	ir.Activations: traces.Activations, ir.Weights: traces.Weights, ir.Gradients: traces.Gradients,
	ir.Optimizer: traces.Optimizer, ir.Workspace: traces.Workspace,
}

func onDevice(t ir.Tensor) bool { return t.Bytes > 0 && t.Class != ir.HostCopy }

// allocate brings the outputs of t to life.
func (d *device) allocate(t task) {
	d.held += t.op.written
	if d.rank != nil || t.op.counts {
		d.enter(t)
	}
}

func (d *device) enter(t task) {
	for i := range t.op.writes {
		w := &t.op.writes[i]
		x := &t.run.tensors[w.id]
		x.readers = w.readers
		if d.rank != nil {
			x.index = int32(len(d.rank.Tensors))
			born := next(&d.rank.Tensors)
			born.Born, born.Bytes, born.Op, born.Microbatch, born.Class = d.now, w.bytes, t.op.info, t.run.microbatch, w.class
		}
	}
}

// free ends the life of each tensor that t was the last to use.
func (d *device) free(t task) {
	d.held -= t.op.freed
	if d.rank != nil {
		for _, id := range t.op.frees {
			d.rank.Tensors[t.run.tensors[id].index].Died = d.now
		}
	}
	for _, id := range t.op.shared {
		x := &t.run.tensors[id]
		x.readers--
		if x.readers > 0 {
			continue
		}
		d.held -= t.run.template.writes[id].bytes
		if d.rank != nil {
			d.rank.Tensors[x.index].Died = d.now
		}
	}
}
