// Package layers describes a model as a list of units. Each type of unit, mixer and MLP is a
// comparable value with one file here, which gives its limits and writes its forward ops.
// All else is read off those ops: its parameters, its modules, its backward and its memory.
package layers

import (
	"slices"

	"github.com/pipec-dev/pipec/internal/model/graph"
	"github.com/pipec-dev/pipec/ir"
)

type (
	builder = graph.Builder
	value   = graph.Value
)

// Body is what a unit computes. Units with equal bodies have the same ops, so it is the planner's key.
type Body interface {
	limits() []Limit
	// lower returns the stream after the unit. It may change the one that it is given.
	lower(b *builder, stream []value) []value
}

// Limit is a size that the TP ranks must share equally.
type Limit struct {
	Key     string // of the job file
	Size    int
	OrFewer bool   // it may instead divide tp, and is then copied
	ByCP    bool   // an all-to-all shares it among the CP ranks too
	NoRing  bool   // it does so whatever the job's exchange
	Why     string // the reason, where the size is no key's
}

// Stream is what passes from one unit to the next: the hidden state, and a second tensor for each MTP layer,
// which is its output once it has run. Before that it is the layer's embedding, where the software has no
// second copy of the table for it to look in, as in Pangu Ultra MoE (arXiv 2505.04519, section 4.1).
type Stream struct {
	Tensors, Width int
	Embeddings     bool // no MTP layer has run yet
	Untrained      bool // no trained weight lies before it, so it needs no gradient
	Wider          int  // more columns in the hidden state, of a residual with several streams
	Carried        int  // columns of a tensor beside it: snapshots, or the embedding for each layer's table
}

// live is how many of the stream's tensors exist.
func (s Stream) live(c *graph.Config) int {
	if s.Embeddings && c.MTPTable {
		return 1
	}
	return s.Tensors
}

// Bytes is what one device sends of the stream for a micro-batch. Where sends are split, the gather on the far side is left out.
func (s Stream) Bytes(c *graph.Config) int64 {
	rows := graph.Ceil(c.MicroBatch*c.Seq, c.CP)
	if c.SequenceParallel || c.SplitSends {
		rows = graph.Ceil(rows, c.TP)
	}
	return graph.Bytes(int64(rows)*int64(s.live(c)*s.Width+s.Wider+s.Carried), graph.Half)
}

// Unit is a part of a model that is placed on a stage whole.
type Unit struct {
	ir.UnitID
	Body
	In Stream // what it is given; for the embedding, what it makes
	// Rule is its index in spec.Rules, which counts decoder layers and then MTP layers, or -1.
	// A vision encoder shares the first layer's: they have no module in common.
	Rule int
	// Joined says that it reads what an earlier layer made, which is not sent on, so no stage can start with it.
	Joined bool
}

// Limits lists the sizes that bound tp and cp.
func (u Unit) Limits() []Limit { return u.limits() }

// Alone is the forward graph of a stage that holds only u.
func (u Unit) Alone(c *graph.Config) *ir.Graph { return Stage(c, 0, u.In, []Unit{u}, 0, 0) }

// opsPerUnit is room for a MoE layer with its backward, so that graphs seldom grow.
const opsPerUnit = 112

// Stage is the forward graph of a stage that holds units, between the pipeline ranks prev and next.
// It receives the stream in, unless it has the embedding, and sends its own on, unless it has the head.
func Stage(c *graph.Config, stage int, in Stream, units []Unit, prev, next int) *ir.Graph {
	b := graph.New(c, stage, opsPerUnit*len(units)+4)
	stream := make([]value, in.live(c))
	if len(units) == 0 || units[0].Kind != ir.EmbeddingUnit {
		received := in.fill(b, stream)
		b.Emit(ir.Op{Kind: ir.Receive, Name: "pipeline/receive", Group: ir.Pipeline, Peer: prev, BackBytes: in.Bytes(c)}, nil, received...)
	}
	for place, u := range units {
		b.Begin(u.UnitID, place)
		stream = u.lower(b, stream)
		if u.Kind == ir.HeadUnit {
			return b.Graph
		}
	}
	b.Begin(ir.UnitID{}, max(len(units)-1, 0))
	sent, out := slices.Concat(stream, b.Recall(carried)), Stream{Tensors: 1}
	for _, v := range sent {
		out.Width += v.Cols
	}
	b.Emit(ir.Op{Kind: ir.Send, Name: "pipeline/send", Group: ir.Pipeline, Peer: next, Bytes: out.Bytes(c)}, sent)
	return b.Graph
}

// carried is the name under which the builder keeps the tensor of Stream.Carried.
const carried = "carried"

// fill makes the stream's tensors, and returns them with the one that it carries.
func (s Stream) fill(b *builder, stream []value) []value {
	stream[0] = b.Value(b.Shard, s.Width+s.Wider)
	for i := 1; i < len(stream); i++ {
		stream[i] = b.Value(b.Shard, s.Width)
	}
	for _, v := range stream {
		b.Graph.Tensors[v.ID].Constant = s.Untrained
	}
	if s.Carried > 0 {
		b.Keep(carried, b.Constant(b.Shard, s.Carried, graph.Half))
	}
	return slices.Concat(stream, b.Recall(carried))
}
