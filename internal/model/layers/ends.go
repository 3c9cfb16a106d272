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

// Embedding looks up the tokens, and for each MTP layer the tokens one further on.
type Embedding struct {
	Vocabulary
	Positions int // rows of a learned table
}

func (e Embedding) lower(b *builder, stream []value) {
	for i := range stream {
		lookup := func(name string, tokens, rows int) value {
			x := b.Value(tokens, e.Hidden)
			op := b.Vector(ir.Lookup, name, nil, x)
			op.Weight.Count, op.Weight.Rows, op.Weight.Cols = 1, int32(rows), int32(e.Hidden)
			if i == 0 {
				op.Params = op.Weight.Size()
			}
			return x
		}
		x := lookup("tokens", b.Tokens, e.Share(b.TP))
		b.Last().Bytes *= 2
		b.Last().Weight.Vocabulary = true
		x = b.Reduce("tokens_reduce", x)
		if e.Positions > 0 {
			x = b.Elementwise(ir.Add, "add", x, lookup("positions", x.Rows, e.Positions))
		}
		stream[i] = b.Drop("dropout", x)
	}
}

// Head computes the loss of the model's output, and of each MTP layer's, with one matrix.
type Head struct {
	Vocabulary
	Norm Norm
}

func (h Head) lower(b *builder, stream []value) {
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
		loss(b, prefix+"loss", logits)
	}
}

// loss is cross-entropy over a vocabulary that is split among the TP ranks.
func loss(b *builder, name string, logits value) {
	// Bytes moved for each logit. Fused, there is a pass for the maximum, one that leaves
	// the softmax in place, and one to scale it. Unfused, Megatron casts to fp32 and makes
	// five more passes (maximum, subtract, exp, sum, divide), and two on the way back.
	kept, forward, backward := graph.Half, int64(2+2+2), int64(2+2)
	if !b.Fused {
		kept, forward, backward = graph.Single, 6+4+8+8+4+8, 8+6
	}
	sums := b.Constant(logits.Rows, 3, graph.Single)
	op := b.Vector(ir.Loss, name, []value{logits}, b.Constant(logits.Rows, logits.Cols, kept), sums)
	count := int64(logits.Rows) * int64(logits.Cols)
	op.Bytes, op.BackBytes = forward*count, backward*count
	if b.TP > 1 {
		b.Collective(ir.AllReduce, name+"_reduce", ir.TP, sums, sums.Rows)
		b.Last().Pieces = 3 // the maximum, the target's logit and the sum
	}
}

// ShareTable makes the head in g, if there is one, use the embedding's weights and have none of its own.
func ShareTable(g *ir.Graph) {
	for i := range g.Ops {
		if op := &g.Ops[i]; op.Weight.Vocabulary && op.Owner.Kind == ir.HeadUnit {
			op.Params = 0
		}
	}
}
