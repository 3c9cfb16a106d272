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
}

func (MLA) name() string { return "attention" }

func (a MLA) limits() []Limit { return []Limit{a.limit()} }

// The down-projections are copied on every TP rank and work on its share of the
// sequence, so that only the small latents are gathered.
func (a MLA) forward(b *builder, x value) value {
	heads := a.Heads / b.TP
	down := func(name string, rank, extra int) value {
		latent := b.Value(x.Rows, rank+extra)
		b.Matmul(graph.Linear{Name: name + "_down", Bias: a.DownBias, Waste: b.Copies(x.Rows)}, x, latent)
		return b.Cast(name+"_up", a.Norm.over(b, name+"_norm", latent, rank))
	}
	x = b.Cast("attention/down", x)
	qLatent := x
	if a.QRank > 0 {
		qLatent = down("attention/q", a.QRank, 0)
	}
	kvLatent := down("attention/kv", a.KVRank, a.RopeDim)

	leave := b.In(module.MLAQKV)
	q := b.Value(b.Tokens, heads*(a.NopeDim+a.RopeDim))
	b.Column(graph.Linear{Name: "attention/q_up"}, qLatent, q)
	q = b.Elementwise(ir.Rope, "attention/q_rope", q)

	b.In(module.MLAKV)
	nope, v := b.Value(b.Tokens, heads*a.NopeDim), b.Value(b.Tokens, heads*a.VDim)
	// The keys' rotary part rides with the latent, and is not multiplied.
	b.Column(graph.Linear{Name: "attention/kv_up", Inputs: a.KVRank}, kvLatent, nope, v)
	k := b.Value(b.Tokens, q.Cols)
	b.Vector(ir.Rope, "attention/k_rope", []value{nope}, k)
	leave()

	out := a.Core.forward(b, q, k, v, a.NopeDim+a.RopeDim, a.VDim)
	return b.Row(graph.Linear{Name: "attention/out", Bias: a.OutputBias}, out, x.Cols)
}
