package layers

import (
	"github.com/pipec-dev/pipec/internal/model/module"
	"github.com/pipec-dev/pipec/ir"
)

// Sublayer is a mixer or an MLP. Its type must be comparable.
type Sublayer interface {
	name() string // the first part of its ops' paths, which its norms and its residual share
	limits() []Limit
	// forward takes this device's share of the normed stream, and returns as many rows and columns.
	forward(b *builder, x value) value
}

// Layer is a decoder layer. Either of its sublayers may be nil.
type Layer struct {
	Mixer, MLP Sublayer
	Norm       Norm
	Sandwich   bool // a norm follows each sublayer too
}

func (l Layer) limits() (limits []Limit) {
	for _, s := range [...]Sublayer{l.Mixer, l.MLP} {
		if s != nil {
			limits = append(limits, s.limits()...)
		}
	}
	return limits
}

func (l Layer) lower(b *builder, stream []value) []value {
	stream[0] = l.forward(b, stream[0])
	return stream
}

func (l Layer) forward(b *builder, x value) value {
	defer b.In(module.Full)()
	for _, s := range [...]Sublayer{l.Mixer, l.MLP} {
		if s == nil {
			continue
		}
		leave := b.In(module.Norm)
		y := l.Norm.over(b, s.name()+"/norm", x, x.Cols)
		leave()
		y = s.forward(b, y)
		if l.Sandwich {
			y = l.Norm.over(b, s.name()+"/post_norm", y, y.Cols)
		}
		x = b.Elementwise(ir.Add, s.name()+"/residual", x, b.Drop(s.name()+"/dropout", y))
	}
	return x
}

// Norm is RMSNorm, or with a bias LayerNorm.
type Norm struct{ Bias bool }

// over normalises x in pieces of the given size.
func (n Norm) over(b *builder, name string, x value, size int) value {
	y := b.Elementwise(ir.Norm, name, x)
	b.Last().Params = int64(size)
	if n.Bias {
		b.Last().Params *= 2
	}
	return y
}
