package layers

import (
	"github.com/pipec-dev/pipec/internal/model/module"
	"github.com/pipec-dev/pipec/ir"
)

// Mamba is the Mamba-2 mixer.
type Mamba struct {
	Heads, HeadDim int
	State, Groups  int
	Conv, Chunk    int
	NoNorm         bool
}

func (Mamba) name() string { return "mamba" }

// CP ranks that outnumber the groups each take a copy of one, so only tp must divide them.
func (m Mamba) limits() []Limit {
	return []Limit{headLimit("model.mamba.heads", m.Heads), {Key: "model.mamba.groups", Size: m.Groups}}
}

func (m Mamba) convolved() int { return m.Heads*m.HeadDim + 2*m.Groups*m.State }

func (m Mamba) cache() Cache {
	return Cache{State: m.Heads*m.HeadDim*m.State + (m.Conv-1)*m.convolved()}
}

func (m Mamba) forward(b *builder, x value) value {
	defer b.In(module.Recurrent)()
	defer b.Within(ir.MambaScope)()
	r := recurrent{b, m.name()}
	in := r.toHeads(r.project(b.Cast("mamba/in", x), m.convolved(), m.Heads*m.HeadDim, m.Heads)...)
	xbc, gate, steps := in[0], in[1], in[2]

	// The fused kernel keeps no result of the convolution, and backward runs it again. So that tensor has no size here.
	mixed := b.Value(0, 0)
	conv := convolve(b, "mamba/conv", m.Conv, xbc, mixed)
	conv.Shape.M, conv.BackBytes = xbc.Rows, conv.Bytes+3*b.Bytes(xbc)
	conv.Params += int64(xbc.Cols) // its bias

	y := b.Value(b.Tokens, gate.Cols)
	scan := Scan{Kind: ir.StateScan, Heads: m.Heads, Chunk: m.Chunk, KeyDim: m.State, ValueDim: m.HeadDim, HeadsInGroup: m.Heads / max(m.Groups, 1)}
	r.scan(scan, 3*m.Heads, []value{mixed, steps}, y)
	if m.NoNorm {
		return r.finish(y, gate, 0, x.Cols)
	}
	return r.finish(y, gate, y.Cols, x.Cols)
}

// Both is two mixers that read the same input and add their results, as in Falcon-H1.
type Both struct{ First, Second Sublayer }

func (Both) name() string { return "mixer" }

func (p Both) limits() []Limit { return append(p.First.limits(), p.Second.limits()...) }

func (p Both) cache() Cache {
	c := cacheOf(p.Second)
	c.State += cacheOf(p.First).State
	return c
}

func (p Both) forward(b *builder, x value) value {
	return b.Elementwise(ir.Add, "mixer/sum", p.First.forward(b, x), p.Second.forward(b, x))
}
