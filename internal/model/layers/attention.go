package layers

import (
	"cmp"
	"strconv"

	"github.com/pipec-dev/pipec/internal/model/graph"
	"github.com/pipec-dev/pipec/ir"
)

// Attention is multi-head or grouped-query attention.
type Attention struct {
	Core
	KVHeads, HeadDim    int
	VDim                int // if not HeadDim
	QKNorm              bool
	NormWhole           bool // over all heads together
	Norm                Norm
	Rotary              bool
	QKVBias, OutputBias bool
	KeysAsValues        bool // one projection makes both
	// A layer that reuses keys and values takes those of the last layer with its window that keeps them.
	KeepsKV, ReusesKV bool
}

func (Attention) name() string { return "attention" }

func (a Attention) limits() []Limit {
	return []Limit{a.limit(), {Key: a.key("kv_heads"), Size: a.KVHeads, OrFewer: true}}
}

func (a Attention) vDim() int { return cmp.Or(a.VDim, a.HeadDim) }

func (a Attention) cache() Cache {
	if a.ReusesKV {
		return Cache{}
	}
	return Cache{Heads: a.KVHeads, Token: float64(a.KVHeads * (a.HeadDim + a.vDim())), Window: a.Window, Pooled: a.Indexer.cache()}
}

func (a Attention) forward(b *builder, x value) value {
	heads, kvHeads := a.Heads/b.TP, graph.Ceil(a.KVHeads, b.TP)
	// The projection's results, and their width over all TP ranks.
	var outs []value
	var all int
	result := func(local, whole int) value {
		outs, all = append(outs, b.Value(b.Tokens, local)), all+whole
		return outs[len(outs)-1]
	}
	q := result(heads*a.HeadDim, a.Heads*a.HeadDim)
	var k, v, gate value
	if !a.ReusesKV {
		k = result(kvHeads*a.HeadDim, a.KVHeads*a.HeadDim)
		v = k
		if !a.KeysAsValues {
			v = result(kvHeads*a.vDim(), a.KVHeads*a.vDim())
		}
	}
	if a.Gate != NoGate {
		gate = result(a.gateWidth(heads, a.vDim()), a.gateWidth(a.Heads, a.vDim()))
	}
	a.project(b, x, all, outs)

	if a.QKNorm {
		q = a.normed(b, "attention/q_norm", q)
	}
	if a.QKNorm && !a.ReusesKV {
		k = a.normed(b, "attention/k_norm", k)
	}
	if a.Rotary {
		q = b.Elementwise(ir.Rope, "attention/q_rope", q)
	}
	if a.Rotary && !a.ReusesKV {
		k = b.Elementwise(ir.Rope, "attention/k_rope", k)
	}
	k, v = a.share(b, k, v)

	var out value
	if a.Indexer.Heads > 0 {
		reads := append(a.Indexer.plain(b, x), q, wholeSequence(b, "attention/k", k), wholeSequence(b, "attention/v", v))
		out = a.gathered(b, a.picked(b, kvHeads, a.HeadDim, a.vDim()), reads...)
	} else {
		out = a.Core.forward(b, q, k, v, a.HeadDim, a.vDim())
	}
	if a.Gate != NoGate {
		out = b.Elementwise(ir.Activation, "attention/gated", out, gate)
	}
	return b.Row(graph.Linear{Name: "attention/out", Bias: a.OutputBias}, out, x.Cols)
}

// project makes outs from x with one matrix, which has all columns over the TP ranks together.
func (a Attention) project(b *builder, x value, all int, outs []value) {
	qkv := graph.Linear{Name: "attention/qkv", Bias: a.QKVBias}
	x = b.Cast(qkv.Name, x)
	if a.KVHeads >= b.TP || a.ReusesKV || b.Decoding() { // a server gives each rank a whole copy of its key head
		b.Column(qkv, x, outs...)
		return
	}
	// Megatron still gives each rank an equal share of the matrix, and gathers the results to pick a rank's heads.
	share := b.Value(b.Tokens, graph.Ceil(all, b.TP))
	qkv.Waste = graph.Padding(share.Cols, b.TP, all)
	b.Column(qkv, x, share)
	b.Emit(ir.Op{Kind: ir.AllGather, Name: "attention/qkv_exchange", Group: ir.TP, Bytes: int64(b.TP) * b.Bytes(share)}, []value{share}, outs...)
}

func (a Attention) normed(b *builder, name string, x value) value {
	if a.NormWhole {
		return a.Norm.over(b, name, x, x.Cols)
	}
	return a.Norm.over(b, name, x, a.HeadDim)
}

// share keeps keys and values for later layers, or returns those that were kept.
func (a Attention) share(b *builder, k, v value) (value, value) {
	if !a.KeepsKV && !a.ReusesKV {
		return k, v
	}
	name := "kv" + strconv.Itoa(a.Window)
	if a.KeepsKV {
		b.Keep(name, k, v)
	}
	if b.Recall(name) == nil { // the planner is measuring the layer alone
		heads := graph.Ceil(a.KVHeads, b.TP)
		k, v = b.Value(b.Tokens, heads*a.HeadDim), b.Value(b.Tokens, heads*a.vDim())
		b.Emit(ir.Op{Kind: ir.Opaque, Name: "attention/kv"}, nil, k, v)
		b.Keep(name, k, v)
	}
	kept := b.Recall(name)
	return kept[0], kept[1]
}
