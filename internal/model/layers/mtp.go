package layers

import (
	"github.com/pipec-dev/pipec/internal/model/graph"
	"github.com/pipec-dev/pipec/internal/model/module"
	"github.com/pipec-dev/pipec/ir"
)

// MTP is DeepSeek-V3's multi-token prediction module, but for its final norm, which the head applies.
type MTP struct {
	Layer
	Table Vocabulary
}

func (m MTP) lower(b *builder, stream []value) []value {
	depth := int(b.Owner.Number)
	if b.MTPTable {
		stream = append(stream[:depth+1], m.Table.lookup(b, depth == 0))
	}
	defer b.In(module.Full)()
	hidden, embedded := stream[depth], stream[depth+1]
	h := hidden.Cols
	hidden, embedded = m.Norm.over(b, "hidden_norm", hidden, h), m.Norm.over(b, "embedding_norm", embedded, h)
	both := b.Value(b.Shard, 2*h)
	b.Vector(ir.Permute, "concat", []value{hidden, embedded}, both)
	width := graph.Ceil(h, b.TP)
	x := b.Value(b.Tokens, width)
	b.Column(graph.Linear{Name: "project", Waste: graph.Padding(width, b.TP, h)}, b.Cast("project", both), x)
	if b.TP > 1 { // from a share of the columns to whole rows
		y, kind := b.Value(b.Shard, h), ir.AllGather
		if b.SequenceParallel {
			kind = ir.AllToAll
		}
		b.Emit(ir.Op{Kind: kind, Name: "project_exchange", Group: ir.TP, Bytes: b.Bytes(y)}, []value{x}, y)
		x = y
	}
	stream[depth+1] = m.forward(b, x)
	return stream
}
