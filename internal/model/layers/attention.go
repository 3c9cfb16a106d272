package layers

import (
	"github.com/pipec-dev/pipec/internal/model/graph"
	"github.com/pipec-dev/pipec/ir"
)

// Attention is multi-head or grouped-query attention.
type Attention struct {
	Core
	KVHeads, HeadDim    int
	QKNorm              bool
	Norm                Norm
	Rotary              bool
	QKVBias, OutputBias bool
}

func (Attention) name() string { return "attention" }

func (a Attention) limits() []Limit {
	return []Limit{a.limit(), {Key: "model.kv_heads", Size: a.KVHeads, OrFewer: true}}
}

func (a Attention) forward(b *builder, x value) value {
	heads, kvHeads := a.Heads/b.TP, graph.Ceil(a.KVHeads, b.TP)
	q, k, v := b.Value(b.Tokens, heads*a.HeadDim), b.Value(b.Tokens, kvHeads*a.HeadDim), b.Value(b.Tokens, kvHeads*a.HeadDim)
	qkv := graph.Linear{Name: "attention/qkv", Bias: a.QKVBias}
	x = b.Cast(qkv.Name, x)
	if a.KVHeads >= b.TP {
		b.Column(qkv, x, q, k, v)
	} else { // Megatron still gives each rank an equal share of the matrix, and gathers the results to pick a rank's heads
		all := (a.Heads + 2*a.KVHeads) * a.HeadDim
		share := b.Value(b.Tokens, graph.Ceil(all, b.TP))
		qkv.Waste = graph.Padding(share.Cols, b.TP, all)
		b.Column(qkv, x, share)
		b.Emit(ir.Op{Kind: ir.AllGather, Name: "attention/qkv_exchange", Group: ir.TP, Bytes: int64(b.TP) * b.Bytes(share)}, []value{share}, q, k, v)
	}
	if a.QKNorm {
		q, k = a.Norm.over(b, "attention/q_norm", q, a.HeadDim), a.Norm.over(b, "attention/k_norm", k, a.HeadDim)
	}
	if a.Rotary {
		q, k = b.Elementwise(ir.Rope, "attention/q_rope", q), b.Elementwise(ir.Rope, "attention/k_rope", k)
	}
	out := a.Core.forward(b, q, k, v, a.HeadDim, a.HeadDim)
	return b.Row(graph.Linear{Name: "attention/out", Bias: a.OutputBias}, out, x.Cols)
}
