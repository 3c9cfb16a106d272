package layers

import (
	"github.com/pipec-dev/pipec/internal/model/graph"
	"github.com/pipec-dev/pipec/internal/model/module"
	"github.com/pipec-dev/pipec/ir"
)

// DeltaChunk is the tokens in a chunk of flash-linear-attention's kernels.
const DeltaChunk = 64

// DeltaNet is Qwen's gated delta net, whose decay is one number for each head.
type DeltaNet struct {
	KeyHeads, ValueHeads int
	KeyDim, ValueDim     int
	Conv                 int
}

func (DeltaNet) name() string { return "delta_net" }

func (d DeltaNet) limits() []Limit {
	return []Limit{headLimit("model.delta_net.key_heads", d.KeyHeads)}
}

func (d DeltaNet) cache() Cache {
	return Cache{State: d.ValueHeads*d.KeyDim*d.ValueDim + (d.Conv-1)*(2*d.KeyHeads*d.KeyDim+d.ValueHeads*d.ValueDim)}
}

func (d DeltaNet) forward(b *builder, x value) value {
	defer b.In(module.Recurrent)()
	r := recurrent{b, d.name()}
	keys, values := d.KeyHeads*d.KeyDim, d.ValueHeads*d.ValueDim
	in := r.toHeads(r.project(b.Cast("delta_net/in", x), 2*keys+values, values, 2*d.ValueHeads)...)
	qkv, gate, rates := in[0], in[1], in[2]

	qk, v := b.Value(b.Tokens, 2*keys/b.TP), b.Value(b.Tokens, values/b.TP)
	convolve(b, "delta_net/conv", d.Conv, qkv, qk, v)
	repeated := b.Value(b.Tokens, 2*d.ValueHeads*d.KeyDim/b.TP) // normed, with a copy for each value head
	b.Vector(ir.Permute, "delta_net/qk_repeat", []value{qk}, repeated)

	y := b.Value(b.Tokens, v.Cols)
	scan := Scan{Kind: ir.DeltaRule, Heads: d.ValueHeads, Chunk: DeltaChunk, KeyDim: d.KeyDim, ValueDim: d.ValueDim}
	r.scan(scan, 2*d.ValueHeads, []value{repeated, v, rates}, y, b.Constant(b.Tokens, d.ValueHeads/b.TP*DeltaChunk, graph.Half))
	return r.finish(y, gate, d.ValueDim, x.Cols)
}

// KDA is a delta net whose decay is one number for each channel.
type KDA struct {
	Heads, HeadDim, Conv int
	FullGate, FullDecay  bool // each is one matrix, and not two of rank HeadDim
}

func (KDA) name() string { return "kda" }

func (k KDA) limits() []Limit { return []Limit{headLimit("model.kda.heads", k.Heads)} }

func (k KDA) cache() Cache { return DeltaNet{k.Heads, k.Heads, k.HeadDim, k.HeadDim, k.Conv}.cache() }

func (k KDA) forward(b *builder, x value) value {
	defer b.In(module.Recurrent)()
	r := recurrent{b, k.name()}
	width := k.Heads * k.HeadDim
	cast := b.Cast("kda/in", x)
	widths := []int{3 * width, k.Heads}
	var lowRank []value
	for _, part := range [...]struct {
		name string
		full bool
	}{{"kda/decay", k.FullDecay}, {"kda/gate", k.FullGate}} {
		if part.full {
			widths = append(widths, width)
			continue
		}
		low, y := b.Value(x.Rows, k.HeadDim), b.Value(b.Tokens, width/b.TP)
		b.Matmul(graph.Linear{Name: part.name + "_down", Waste: b.Copies(x.Rows)}, cast, low)
		b.Column(graph.Linear{Name: part.name + "_up"}, low, y)
		lowRank = append(lowRank, y)
	}
	in := r.toHeads(append(r.project(cast, widths...), lowRank...)...)
	qkv, rates, decay, gate := in[0], in[1], in[2], in[3] // the last two have one shape, so their order is of no account

	mixed, y := b.Value(b.Tokens, qkv.Cols), b.Value(b.Tokens, gate.Cols)
	convolve(b, "kda/conv", k.Conv, qkv, mixed)
	scan := Scan{Kind: ir.ChannelDeltaRule, Heads: k.Heads, Chunk: DeltaChunk, KeyDim: k.HeadDim, ValueDim: k.HeadDim}
	r.scan(scan, k.Heads+width, []value{mixed, decay, rates}, y, b.Constant(b.Tokens, 2*k.Heads/b.TP*DeltaChunk, graph.Half))
	return r.finish(y, gate, k.HeadDim, x.Cols)
}
