package layers

import (
	"github.com/pipec-dev/pipec/internal/model/module"
	"github.com/pipec-dev/pipec/ir"
)

// Lightning is linear attention with a fixed decay for each head.
type Lightning struct {
	Heads, HeadDim int
	QKNorm         bool // Ling norms and rotates its queries and keys; MiniMax applies a SiLU to all three
}

func (Lightning) name() string { return "lightning" }

func (l Lightning) limits() []Limit { return []Limit{headLimit("model.lightning.heads", l.Heads)} }

func (l Lightning) cache() Cache { return Cache{State: l.Heads * l.HeadDim * l.HeadDim} }

func (l Lightning) forward(b *builder, x value) value {
	defer b.In(module.Recurrent)()
	r := recurrent{b, l.name()}
	width := l.Heads * l.HeadDim
	in := r.toHeads(r.project(b.Cast("lightning/in", x), 2*width, width, width)...)
	qk, v, gate := in[0], in[1], in[2]
	if l.QKNorm {
		qk = b.Elementwise(ir.Rope, "lightning/qk_rope", Norm{}.over(b, "lightning/qk_norm", qk, 2*l.HeadDim))
	} else {
		qk, v = b.Elementwise(ir.Activation, "lightning/qk_silu", qk), b.Elementwise(ir.Activation, "lightning/v_silu", v)
	}
	y := b.Value(b.Tokens, v.Cols)
	r.scan(Scan{Kind: ir.LinearAttention, Heads: l.Heads, Chunk: DeltaChunk, KeyDim: l.HeadDim, ValueDim: l.HeadDim}, 0, []value{qk, v}, y)
	return r.finish(y, gate, y.Cols, x.Cols)
}
