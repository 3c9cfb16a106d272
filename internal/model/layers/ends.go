package layers

import (
	"github.com/pipec-dev/pipec/internal/model/graph"
	"github.com/pipec-dev/pipec/ir"
)

// Vocabulary is the shape of the embedding's table, and of the head's.
type Vocabulary struct {
	Size, Hidden int
	Multiple     int // Megatron pads Size to a multiple of this × tp
}

// Share is the rows that each of tp devices holds.
func (v Vocabulary) Share(tp int) int { return graph.Ceil(v.Size, v.Multiple*tp) * v.Multiple }

func (Vocabulary) limits() []Limit { return nil }

// lookup finds a micro-batch's tokens in the table, and sums the TP ranks' rows. Only one lookup holds the weights.
func (v Vocabulary) lookup(b *builder, holds bool) value {
	x := lookup(b, "tokens", b.Tokens, v.Share(b.TP), v.Hidden, holds)
	b.Last().Bytes *= 2
	b.Last().Weight.Vocabulary = true
	return b.Reduce("tokens_reduce", x)
}

func lookup(b *builder, name string, tokens, rows, cols int, holds bool) value {
	x := b.Value(tokens, cols)
	op := b.Vector(ir.Lookup, name, nil, x)
	op.Weight.Count, op.Weight.Rows, op.Weight.Cols = 1, int32(rows), int32(cols)
	if holds {
		op.Params = op.Weight.Size()
	}
	return x
}

// Embedding looks up the tokens, and for each MTP layer that has no table the tokens one further on.
type Embedding struct {
	Vocabulary
	Positions int // rows of a learned table
}

func (e Embedding) lower(b *builder, stream []value) []value {
	for i := range stream {
		x := e.lookup(b, i == 0)
		if e.Positions > 0 {
			x = b.Elementwise(ir.Add, "add", x, lookup(b, "positions", x.Rows, e.Positions, e.Hidden, i == 0))
		}
		stream[i] = b.Drop("dropout", x)
	}
	return stream
}

// Head computes the loss of the model's output, and of each MTP layer's, with one matrix.
type Head struct {
	Vocabulary
	Norm Norm
}

func (h Head) lower(b *builder, stream []value) []value { //nolint:unparam // it is a Body, and the last
	vocab := h.Share(b.TP)
	for i, x := range stream {
		prefix := ""
		if i > 0 {
			prefix = "mtp/"
		}
		logits := b.Value(b.Tokens, vocab)
		l := graph.Linear{Name: prefix + "logits", Vocabulary: true, Waste: graph.Padding(vocab, b.TP, h.Size)}
		b.Column(l, h.Norm.over(b, prefix+"norm", x, x.Cols), logits)
		if i > 0 {
			b.Last().Params = 0
		}
		if b.Decoding() {
			sample(b, logits)
		} else {
			loss(b, prefix+"loss", logits)
		}
	}
	return nil
}

// loss is cross-entropy over a vocabulary that is split among the TP ranks.
func loss(b *builder, name string, logits value) {
	k := b.Loss
	rows := graph.Ceil(logits.Rows, max(k.Chunks, 1))
	b.Graph.Tensors[logits.ID].Bytes = graph.Bytes(int64(rows)*int64(logits.Cols), logits.Bits)
	sums := b.Constant(logits.Rows, 3, graph.Single)
	writes := []value{b.Constant(rows, logits.Cols, k.Kept), sums}
	if k.Scratch > 0 {
		writes = append(writes, b.Tensor(rows, logits.Cols, k.Scratch))
	}
	op := b.Vector(ir.Loss, name, []value{logits}, writes...)
	count := int64(logits.Rows) * int64(logits.Cols)
	op.Bytes, op.BackBytes = k.Forward*count, k.Backward*count
	if b.TP > 1 {
		b.Collective(ir.AllReduce, name+"_reduce", ir.TP, sums, sums.Rows)
		b.Last().Pieces = 3 // the maximum, the target's logit and the sum
	}
}

// ShareTable makes the unit of a kind in g, if there is one, use another unit's table and have none of its own.
func ShareTable(g *ir.Graph, kind ir.UnitKind) {
	for i := range g.Ops {
		if op := &g.Ops[i]; op.Weight.Vocabulary && op.Owner.Kind == kind {
			op.Params = 0
		}
	}
}
