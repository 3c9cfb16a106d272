package replay

import (
	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/traces"
)

// tensor is the state of a tensor of a run.
type tensor struct {
	users int32 // its writer and readers that have not ended
	index int32 // in its rank's tensors
}

var classes = [...]traces.Class{
	ir.Activations: traces.Activations, ir.Weights: traces.Weights, ir.Gradients: traces.Gradients,
	ir.Optimizer: traces.Optimizer, ir.Workspace: traces.Workspace,
}

func onDevice(t ir.Tensor) bool { return t.Bytes > 0 && t.Class != ir.HostCopy }

// allocate brings the outputs of t to life.
func (e *engine) allocate(d *device, t task) {
	for _, w := range t.op.writes {
		e.tensors[t.run.tensorBase+w.id] = tensor{users: w.users, index: int32(len(d.rank.Tensors))}
		d.rank.Tensors = append(d.rank.Tensors, traces.Tensor{
			Born: d.now, Bytes: w.bytes, Op: t.op.info, Microbatch: t.run.microbatch, Class: w.class,
		})
	}
}

// free ends the life of each tensor that t was the last to use.
func (e *engine) free(d *device, t task) {
	for _, id := range t.op.uses {
		x := &e.tensors[t.run.tensorBase+id]
		if x.users--; x.users == 0 {
			d.rank.Tensors[x.index].Died = d.now
		}
	}
}
