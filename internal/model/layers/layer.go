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
	NormAfter  bool // it only follows

	// With a Shortcut, as in LongCat, the mixer and the MLP are there twice. It reads the first MLP's input, and is added at the end.
	Shortcut Sublayer
	Table    Table

	Residual        Residual // nil for a plain sum
	Hidden, Streams int      // of a Residual
	Snapshot        bool     // the stream carries this layer's input from here on
	Merges          bool     // it ends with one stream
	Last            bool     // nothing is carried past it
}

func (l Layer) limits() (limits []Limit) {
	for _, s := range [...]Sublayer{l.Mixer, l.MLP, l.Shortcut} {
		if s != nil {
			limits = append(limits, s.limits()...)
		}
	}
	return limits
}

func (l Layer) cache() Cache {
	c := cacheOf(l.Mixer)
	if l.Shortcut != nil {
		c.Token, c.Pooled, c.State = 2*c.Token, 2*c.Pooled, 2*c.State
	}
	return c
}

func (l Layer) lower(b *builder, stream []value) []value {
	if l.Snapshot {
		carry(b, "streams/snapshot", stream[0])
	}
	stream[0] = l.forward(b, stream[0])
	if l.Last {
		b.Keep(carried)
	}
	return stream
}

func (l Layer) forward(b *builder, x value) value {
	defer b.In(module.Full)()
	if x.Cols == l.Hidden { // an MTP layer starts from one stream
		x = widen(b, x, l.Streams)
	}
	if l.Table.Rows > 0 && !l.Table.PerLayer {
		x = l.Table.gated(b, x, x.Cols/max(l.Streams, 1))
	}
	x, _ = l.sublayer(b, l.Mixer, x)
	x, in := l.sublayer(b, l.MLP, x)
	if l.Shortcut != nil {
		leave := b.Within(ir.ExpertScope)
		late := l.Shortcut.forward(b, in)
		x, _ = l.sublayer(b, l.Mixer, x)
		x, _ = l.sublayer(b, l.MLP, x)
		x = b.Elementwise(ir.Add, "moe/residual", x, late)
		leave()
	}
	if l.Table.PerLayer {
		x = l.Table.perLayer(b, x)
	}
	if l.Merges {
		x = l.Residual.merge(b, x)
	}
	return x
}

// sublayer returns the stream after s, and the input that s was given.
func (l Layer) sublayer(b *builder, s Sublayer, x value) (out, in value) {
	if s == nil {
		return x, x
	}
	entry, body := scopesOf(s)
	defer b.Within(entry)()
	var write func(value) value
	in = x
	if l.Residual != nil {
		in, write = l.Residual.read(b, s.name(), x)
	}
	if !l.NormAfter {
		leave := b.In(module.Norm)
		in = l.Norm.over(b, s.name()+"/norm", in, in.Cols)
		leave()
	}
	defer b.Within(body)()
	y := s.forward(b, in)
	if l.Sandwich || l.NormAfter {
		y = l.Norm.over(b, s.name()+"/post_norm", y, y.Cols)
	}
	y = b.Drop(s.name()+"/dropout", y)
	if write != nil {
		return write(y), in
	}
	return b.Elementwise(ir.Add, s.name()+"/residual", x, y), in
}

// scopesOf returns the scope of what precedes a sublayer, and that of the rest.
func scopesOf(s Sublayer) (entry, body ir.Scope) {
	switch s.(type) {
	case MoE:
		return ir.RouterScope, ir.ExpertScope
	case MLP:
		return ir.MLPScope, ir.MLPScope
	case Mamba:
		return ir.MambaScope, ir.MambaScope
	}
	return ir.MixerScope, ir.MixerScope
}

// Norm is RMSNorm, or with a bias LayerNorm.
type Norm struct {
	Bias bool
	None bool // the residual has done it
}

// over normalises x in pieces of the given size.
func (n Norm) over(b *builder, name string, x value, size int) value {
	if n.None {
		return x
	}
	y := b.Elementwise(ir.Norm, name, x)
	b.Last().Params = int64(size)
	if n.Bias {
		b.Last().Params *= 2
	}
	return y
}
