// Package lower writes a model as ops. Each layer type is written once, forward
// only and for one device; Backward derives the rest from one rule for each kind of op.
package lower

import (
	"strconv"

	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/replay/hardware"
)

// UnitKind is a part of a model that is placed whole.
type UnitKind uint8

// The kinds of unit, in forward order.
const (
	Embedding UnitKind = iota
	Layer
	MTP
	Head
)

// Unit is the embedding, the head, or a decoder or MTP layer.
type Unit struct {
	Kind UnitKind
	// Index counts decoder layers and then MTP layers, as spec.Rules does.
	Index int
}

// Units lists what each stage of a layout holds.
func Units(layout spec.Layout) [][]Unit {
	stages, next := make([][]Unit, len(layout)), 0
	for s, stage := range layout {
		if stage.Embedding {
			stages[s] = append(stages[s], Unit{Kind: Embedding})
		}
		for i := range stage.Layers + stage.MTP {
			kind := Layer
			if i >= stage.Layers {
				kind = MTP
			}
			stages[s] = append(stages[s], Unit{kind, next})
			next++
		}
		if stage.Head {
			stages[s] = append(stages[s], Unit{Kind: Head})
		}
	}
	return stages
}

// Name is the first part of the module path of u's ops.
func (u Unit) Name(m *spec.Model) string {
	switch u.Kind {
	case Embedding:
		return "embedding"
	case Layer:
		return "layer" + strconv.Itoa(u.Index)
	case MTP:
		return "mtp" + strconv.Itoa(u.Index-m.Layers)
	}
	return "head"
}

// Layer is the decoder layer whose type u has. An MTP layer is like the last.
func (u Unit) Layer(m *spec.Model) int { return min(u.Index, m.Layers-1) }

// Target is what lowering needs beyond the job.
type Target struct {
	Job      *spec.Job
	Dispatch string
	EPNodes  int // how many nodes an EP group spans
	Routing
}

// NewTarget returns the target for a job on its hardware.
func NewTarget(job *spec.Job, hw *hardware.Model, dispatch string) Target {
	t := Target{Job: job, Dispatch: dispatch, EPNodes: EPNodes(job, hw)}
	if job.Model.MoE != nil {
		t.Routing = Route(job)
	}
	return t
}

// EPNodes is how many nodes an EP group spans.
func EPNodes(job *spec.Job, hw *hardware.Model) int {
	if job.Model.MoE == nil {
		return 1
	}
	_, nodes := hw.Span(ir.EP, 0)
	return min(nodes, job.Parallel.ExpertRanks())
}

// Stage is the forward graph of a stage that holds units, between the pipeline
// ranks prev and next. It receives unless it has the embedding, and sends unless it has the head.
func (t *Target) Stage(stage int, units []Unit, prev, next int) *ir.Graph {
	b := newBuilder(t, stage, len(units))
	// The stream carries the hidden state and a second tensor for each MTP layer: its
	// embedding before that layer, and its output after. That is how Pangu Ultra MoE
	// avoids a second copy of the table (arXiv 2505.04519, section 4.1).
	stream := make([]value, 1+b.m.MTPLayers)
	if len(units) == 0 || units[0].Kind != Embedding {
		for i := range stream {
			stream[i] = b.value(b.shard, b.m.Hidden)
		}
		b.emit(ir.Op{Kind: ir.Receive, Name: "pipeline/receive", Group: ir.Pipeline, Peer: prev, BackBytes: SendBytes(t.Job)}, nil, stream...)
	}
	for place, u := range units {
		b.unit, b.place, b.modules = u.Name(b.m), place, 0
		switch u.Kind {
		case Embedding:
			b.embedding(stream)
		case Layer:
			b.modules = spec.Full
			stream[0] = b.layer(stream[0], u.Index)
		case MTP:
			b.modules = spec.Full
			depth := u.Index - b.m.Layers
			stream[depth+1] = b.mtp(stream[depth], stream[depth+1], u.Layer(b.m))
		case Head:
			b.head(stream)
			return b.g
		}
	}
	b.unit, b.modules = "", 0
	b.emit(ir.Op{Kind: ir.Send, Name: "pipeline/send", Group: ir.Pipeline, Peer: next, Bytes: SendBytes(t.Job)}, stream)
	return b.g
}

// SendBytes is what one device passes to the next stage for a micro-batch. Without
// sequence parallelism each TP rank still sends only its share, as Megatron's
// scatter-gather pipeline does; the gather on the far side is left out.
func SendBytes(job *spec.Job) int64 {
	p, t := &job.Parallel, &job.Training
	rows := ceil(t.MicroBatch*t.Seq, p.CP*p.TP)
	return int64(1+job.Model.MTPLayers) * int64(rows) * int64(job.Model.Hidden) * half
}

// Width is the bytes in a number of a job file's dtype.
func Width(dtype string) int {
	switch dtype {
	case "fp32":
		return single
	case "fp8":
		return 1
	}
	return half
}

func ceil(a, b int) int { return (a + b - 1) / b }
