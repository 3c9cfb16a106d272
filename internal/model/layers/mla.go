package layers

import (
	"github.com/pipec-dev/pipec/internal/model/graph"
	"github.com/pipec-dev/pipec/internal/model/module"
	"github.com/pipec-dev/pipec/ir"
)

// MLA is multi-head latent attention. QRank is 0 where queries are not compressed.
type MLA struct {
	Core
	QRank, KVRank          int
	NopeDim, RopeDim, VDim int
	Norm                   Norm
	DownBias, OutputBias   bool
	Conv                   int // taps of openPangu's convolutions on both latents and on the output; 0 for none
}

func (MLA) name() string { return "attention" }

func (a MLA) limits() []Limit { return []Limit{a.limit()} }

func (a MLA) cache() Cache {
	return Cache{Token: float64(a.KVRank + a.RopeDim), Window: a.Window, Pooled: a.Indexer.cache()}
}

// The down-projections are copied on every TP rank and work on its share of the
// sequence, so that only the small latents are gathered.
func (a MLA) forward(b *builder, x value) value {
	down := func(name string, rank, extra int) value {
		latent := b.Value(x.Rows, rank+extra)
		b.Matmul(graph.Linear{Name: name + "_down", Bias: a.DownBias, Waste: b.Copies(x.Rows)}, x, latent)
		return b.Cast(name+"_up", a.Norm.over(b, name+"_norm", a.convolved(b, name+"_conv", latent, rank), rank))
	}
	uncast := x
	x = b.Cast("attention/down", x)
	qLatent := x
	if a.QRank > 0 {
		qLatent = down("attention/q", a.QRank, 0)
	}
	kvLatent := down("attention/kv", a.KVRank, a.RopeDim)

	var out value
	switch {
	case a.Indexer.Heads > 0:
		picked := a.Indexer.latent(b, uncast, qLatent)
		out = a.absorbed(b, a.queries(b, qLatent), kvLatent, picked)
	case b.Decoding():
		out = a.absorbed(b, a.queries(b, qLatent), kvLatent, nil)
	default:
		out = a.expanded(b, a.queries(b, qLatent), kvLatent)
	}
	if a.Gate != NoGate {
		gate := b.Value(b.Tokens, a.gateWidth(a.Heads/b.TP, a.VDim))
		b.Column(graph.Linear{Name: "attention/gate"}, x, gate)
		out = b.Elementwise(ir.Activation, "attention/gated", out, gate)
	}
	out = a.convolved(b, "attention/out_conv", out, out.Cols)
	return b.Row(graph.Linear{Name: "attention/out", Bias: a.OutputBias}, out, x.Cols)
}

// convolved passes so many of x's channels through the convolution, if there is one.
func (a MLA) convolved(b *builder, name string, x value, channels int) value {
	if a.Conv == 0 {
		return x
	}
	y := b.Value(x.Rows, x.Cols)
	convolve(b, name, a.Conv, x, y).Params = int64(a.Conv) * int64(channels)
	return y
}

func (a MLA) queries(b *builder, latent value) value {
	defer b.In(module.MLAQKV)()
	q := b.Value(b.Tokens, a.Heads/b.TP*(a.NopeDim+a.RopeDim))
	b.Column(graph.Linear{Name: "attention/q_up"}, latent, q)
	return b.Elementwise(ir.Rope, "attention/q_rope", q)
}

// absorbed attends to the latent itself, as one head. The halves of the up-projection multiply the queries and the output instead.
func (a MLA) absorbed(b *builder, q, kvLatent value, picked []value) value {
	heads := a.Heads / b.TP
	leave := b.In(module.MLAQKV)
	wide := blocks(b, "attention/k_absorb", q, heads, a.NopeDim, a.KVRank)
	if !b.Decoding() { // decoding's kernels take the rotary part apart
		absorbed := wide
		wide = b.Value(b.Tokens, heads*(a.KVRank+a.RopeDim))
		b.Vector(ir.Permute, "attention/q_concat", []value{absorbed}, wide)
	}
	leave()
	keys := wholeSequence(b, "attention/kv", allTokens(b, "attention/kv", kvLatent))
	core := a.picked(b, 1, a.KVRank+a.RopeDim, a.KVRank)
	core.Latent = true
	if a.Indexer.Heads == 0 {
		core.Seen = a.seen(b)
	}
	out := a.gathered(b, core, append(picked, wide, keys)...)
	return blocks(b, "attention/v_absorb", out, heads, a.KVRank, a.VDim)
}

// expanded makes each head's keys and values from the latent.
func (a MLA) expanded(b *builder, q, kvLatent value) value {
	heads := a.Heads / b.TP
	leave := b.In(module.MLAQKV | module.MLAKV)
	nope, v := b.Value(b.Tokens, heads*a.NopeDim), b.Value(b.Tokens, heads*a.VDim)
	// The keys' rotary part rides with the latent, and is not multiplied.
	b.Column(graph.Linear{Name: "attention/kv_up", Inputs: a.KVRank}, kvLatent, nope, v)
	k := b.Value(b.Tokens, q.Cols)
	b.Vector(ir.Rope, "attention/k_rope", []value{nope}, k)
	leave()
	return a.Core.forward(b, q, k, v, a.NopeDim+a.RopeDim, a.VDim)
}
