package layers

import (
	"cmp"

	"github.com/pipec-dev/pipec/internal/model/graph"
	"github.com/pipec-dev/pipec/internal/model/module"
	"github.com/pipec-dev/pipec/ir"
)

// Compressed is DeepSeek-V4's attention. One head is both the key and the value. A query sees
// a window of tokens, and pooled keys for those before: all of them, or the ones that an indexer picks.
type Compressed struct {
	Core
	HeadDim, QRank     int
	OutRank, OutGroups int
	Ratio              int // tokens to a pooled key; 0 for the window alone
}

func (Compressed) name() string { return "attention" }

func (Compressed) limits() []Limit {
	return []Limit{{Key: "model.compressed", Size: 1, Why: "compressed attention has no tensor parallelism"}}
}

func (a Compressed) cache() Cache {
	c := Cache{Token: float64(a.HeadDim), Window: a.Window, Pooled: a.Indexer.cache()}
	if a.Ratio > 0 {
		c.Pooled += float64(a.HeadDim) / float64(a.Ratio)
	}
	return c
}

func (a Compressed) forward(b *builder, x value) value {
	cast := b.Cast("attention/down", x)
	qLatent := b.Cast("attention/q_up", Norm{}.over(b, "attention/q_norm", copied(b, "attention/q_down", cast, a.QRank), a.QRank))
	leave := b.In(module.MLAQKV)
	q := b.Value(b.Tokens, a.Heads*a.HeadDim)
	b.Column(graph.Linear{Name: "attention/q_up"}, qLatent, q)
	q = Norm{}.over(b, "attention/q_head_norm", q, 0) // with its rotation
	leave()

	kv := Norm{}.over(b, "attention/kv_norm", copied(b, "attention/kv", cast, a.HeadDim), a.HeadDim)
	reads := []value{q, b.Elementwise(ir.Rope, "attention/kv_rope", kv)}
	if b.CP > 1 { // a rank's first queries see the last keys of the rank before
		edge := b.Value(b.MicroBatch*min(a.Window, b.Seq/b.CP), a.HeadDim)
		b.Emit(ir.Op{Kind: ir.Ring, Name: "attention/cp_window", Group: ir.CP, Pieces: 1, Bytes: b.Bytes(edge)}, reads[1:], edge)
		reads = append(reads, edge)
	}
	core := Gathered{KVHeads: 1, Latent: true, QKDim: a.HeadDim, VDim: a.HeadDim, Seen: a.seen(b), Slots: min(a.Window, b.Seq)}
	if a.Ratio > 0 {
		reads = append(reads, wholeSequence(b, "attention/compressor", a.compress(b, "attention/compressor", x, a.HeadDim)))
		reach := Core{Window: a.Indexer.TopK * a.Ratio}
		core.Seen += reach.seen(b) / float64(a.Ratio)
		core.Slots += min(b.Seq/a.Ratio, cmp.Or(a.Indexer.TopK, b.Seq))
	}
	if a.Indexer.Heads > 0 {
		keys := func() value { return a.compress(b, "attention/indexer/compressor", x, a.Indexer.HeadDim) }
		reads = append(reads, a.Indexer.weighted(b, x, qLatent, a.Indexer.TopK, keys)...)
	}
	out := b.Elementwise(ir.Rope, "attention/out_rope", a.gathered(b, core, reads...))
	out = blocks(b, "attention/out_groups", b.Cast("attention/out_groups", out), a.OutGroups, out.Cols/a.OutGroups, a.OutRank)
	return b.Row(graph.Linear{Name: "attention/out"}, out, x.Cols)
}

// compress pools each Ratio tokens into one key of the given width.
func (a Compressed) compress(b *builder, path string, x value, width int) value {
	overlap := 1 // the pools that an indexer picks from take in the tokens of their neighbours
	if a.Indexer.Heads > 0 {
		overlap = 2
	}
	kv, gate := b.Value(x.Rows, overlap*width), b.Value(x.Rows, overlap*width)
	b.Matmul(graph.Linear{Name: path + "/in"}, x, kv, gate)
	return Norm{}.over(b, path+"/norm", pool(b, path+"/pool", a.Ratio, width, kv, gate), width)
}
