package layers

import (
	"cmp"

	"github.com/pipec-dev/pipec/internal/model/graph"
	"github.com/pipec-dev/pipec/internal/model/module"
	"github.com/pipec-dev/pipec/ir"
)

// Core is attention proper: what lies between a mixer's projections.
type Core struct {
	Heads         int
	Window        int  // keys that a query sees; 0 for all
	Chunked       bool // the window is a fixed chunk of the sequence, and does not slide
	Sinks         bool
	Bidirectional bool // there is no causal mask, as within an image
	Gate          Gate
	Indexer       Indexer // with one, a query sees only the keys that it picks
	Keys          string  // the section of the job file that gives its heads, if not model
}

// Gate is what multiplies attention's output: a sigmoid of a projection of the mixer's input.
type Gate uint8

// The gates.
const (
	NoGate      Gate = iota
	HeadGate         // one number for each head
	ElementGate      // one for each element
)

// gateWidth is the columns of the gate for some heads.
func (c Core) gateWidth(heads, vDim int) int {
	return [...]int{NoGate: 0, HeadGate: heads, ElementGate: heads * vDim}[c.Gate]
}

func (c Core) key(name string) string { return cmp.Or(c.Keys, "model") + "." + name }

// Sparse attention gathers its keys, so CP does not split its heads.
func (c Core) limit() Limit {
	return Limit{Key: c.key("heads"), Size: c.Heads, ByCP: c.Indexer.Heads == 0}
}

// picked is the size of the attention over the keys that the indexer picks.
func (c Core) picked(b *builder, kvHeads, qkDim, vDim int) Gathered {
	top := min(c.Indexer.TopK, max(b.Seq, b.Context))
	return Gathered{KVHeads: kvHeads, QKDim: qkDim, VDim: vDim, Seen: Core{Window: top}.seen(b), Slots: top}
}

// forward attends over the sequence that the CP ranks hold between them, with heads of the given sizes.
func (c Core) forward(b *builder, q, k, v value, qkDim, vDim int) value {
	if b.Decoding() {
		return c.cached(b, Gathered{KVHeads: k.Cols / qkDim, QKDim: qkDim, VDim: vDim, Seen: c.seen(b)}, q, k, v)
	}
	cp, heads := b.CP, c.Heads/b.TP
	a := scores{qk: qkDim, v: vDim, seen: c.seen(b)}
	a.share(b, heads, cp)
	if c.Sinks {
		a.sinks = heads
	}
	if b.Quantized.Attention && b.Flash {
		q, k, v = b.CastTo("attention/q", q, graph.Byte), b.CastTo("attention/k", k, graph.Byte), b.CastTo("attention/v", v, graph.Byte)
	}
	out := b.Value(q.Rows, heads*a.v)
	switch {
	case cp == 1:
		a.attend(b, q, k, v, out)
	case b.CPExchange == "alltoall": // each rank takes whole sequences of fewer heads
		a.share(b, graph.Ceil(heads, cp), 1)
		a.waste = graph.Padding(graph.Ceil(heads, cp), cp, heads)
		q2, k2, v2 := b.Tensor(q.Rows, q.Cols, q.Bits), b.Tensor(k.Rows, k.Cols, k.Bits), b.Tensor(v.Rows, v.Cols, v.Bits)
		b.Emit(ir.Op{Kind: ir.AllToAll, Name: "attention/cp_qkv", Group: ir.CP, Bytes: b.Bytes(q, k, v), Pieces: 3}, []value{q, k, v}, q2, k2, v2)
		a.attend(b, q2, k2, v2, out)
		out = b.Collective(ir.AllToAll, "attention/cp_out", ir.CP, out, out.Rows)
	default:
		a.ring(b, q, k, v, out)
	}
	if b.Quantized.Compressed { // one copy of 12 bits serves attention's backward and the projection's, whose cast counts for the rest
		b.Graph.Tensors[out.ID].Bytes = graph.Bytes(int64(out.Rows)*int64(out.Cols), 12-b.Quantized.Bits)
	}
	return out
}

// seen is the keys that a query of the micro-batch sees, on average.
func (c Core) seen(b *builder) float64 {
	if b.Decoding() {
		return c.keysCached(b.Context)
	}
	return b.PerToken(c.keysSeen)
}

// keysSeen is the mean over a sequence, under the causal mask and the window.
func (c Core) keysSeen(seq int) float64 {
	s, w := float64(seq), float64(c.Window)
	switch {
	case c.Bidirectional:
		return min(s, cmp.Or(w, s))
	case c.Window == 0 || w >= s:
		return s / 2
	case c.Chunked:
		rest := float64(seq % c.Window)
		return ((s-rest)*w + rest*rest) / (2 * s)
	}
	return w - w*w/(2*s)
}

// scores is the size of an attention.
type scores struct {
	batch, queries int     // sequences × heads, and each one's queries
	rows           float64 // queries in all; batch × queries is rounded where documents differ
	qk, v          int     // head sizes
	seen           float64 // keys that a query sees, on average
	sinks          int
	waste          float64 // as in graph.Linear
}

// share gives a the queries of so many heads, of which a device has one of some equal parts.
// Fused attention works document by document; without it the mask covers a whole sequence.
func (a *scores) share(b *builder, heads, parts int) {
	length := b.Seq
	if b.Flash {
		length = b.Length()
	}
	a.rows, a.queries = float64(b.MicroBatch*heads*(b.Seq/parts)), max(length/parts, 1)
	a.batch = max(int(a.rows/float64(a.queries)+0.5), 1)
}

// flops counts the products by keys and by values, of the keys that each query meets.
func (a scores) flops(keys float64) float64 {
	return 2 * a.rows * keys * float64(a.qk+a.v)
}

func (a scores) modelFLOPs() float64 { return a.flops(a.seen) / max(a.waste, 1) }

func (a scores) attend(b *builder, q, k, v, out value) {
	defer b.In(module.Attention)()
	if b.Flash {
		a.flash(b, "attention/core", 1, 1, []value{q, k, v}, out)
		return
	}
	// Without flash the whole score matrix is computed, masked half and all, and is kept for backward.
	product := func(name string, shape ir.Shape, size int, x, y, z value) {
		share := float64(size) / float64(a.qk+a.v)
		b.Emit(ir.Op{
			Kind: ir.BatchMatmul, Name: name, Shape: shape, Bytes: b.Bytes(x, y, z),
			FLOPs: int64(a.flops(float64(b.Seq)) * share), ModelFLOPs: a.modelFLOPs() * share,
		}, []value{x, y}, z)
	}
	s := b.Value(a.batch*a.queries, b.Seq)
	product("attention/core/scores", ir.Shape{Batch: a.batch, M: a.queries, N: b.Seq, K: a.qk}, a.qk, q, k, s)
	s = b.Elementwise(ir.Softmax, "attention/core/softmax", s)
	b.Last().Params = int64(a.sinks)
	s = b.Drop("attention/core/dropout", s)
	product("attention/core/context", ir.Shape{Batch: a.batch, M: a.queries, N: a.v, K: b.Seq}, a.v, s, v, out)
}

// flash appends fused attention over some of the equal blocks into which the keys are cut.
func (a scores) flash(b *builder, name string, blocks, of int, reads []value, out value) {
	share, model := float64(blocks)/float64(of), a.modelFLOPs()
	if multiple := b.HeadMultiple; multiple > 0 && a.qk != a.v {
		a.qk = graph.Ceil(max(a.qk, a.v), multiple) * multiple
		a.v = a.qk
	}
	b.Emit(ir.Op{
		Kind: ir.Attention, Name: name, Shape: ir.Shape{Batch: a.batch, M: a.queries, N: b.Longest() / of, K: a.qk}, Pieces: blocks, Bits: uint8(reads[0].Bits),
		FLOPs: int64(a.flops(a.seen) * share), ModelFLOPs: model * share, Params: int64(a.sinks),
		Bytes: int64(blocks) * (b.Bytes(reads...) + b.Bytes(out)),
	}, reads, out, b.Constant(1, int(a.rows), graph.Single))
}

// ring passes keys and values round the CP ranks, each step beside the attention over
// the block before. Two kernels stand for the cp steps: all but the last, which run
// beside the transfers, and the last, which waits for them.
func (a scores) ring(b *builder, q, k, v, out value) {
	cp := b.CP
	leave := b.In(module.Attention)
	remote := b.Tensor(k.Rows, k.Cols+v.Cols, k.Bits)
	bytes := int64(cp-1) * b.Bytes(k, v)
	b.Emit(ir.Op{
		Kind: ir.Ring, Name: "attention/cp_ring", Group: ir.CP, Pieces: cp - 1, Async: b.Flash,
		Bytes: bytes, BackBytes: 2 * bytes, // backward passes their gradients round too
	}, []value{k, v}, remote)
	leave()
	if !b.Flash {
		a.attend(b, q, remote, remote, out)
		return
	}
	defer b.In(module.Attention)()
	partial := b.Value(0, 0)
	a.flash(b, "attention/core", cp-1, cp, []value{q, k, v}, partial)
	a.sinks = 0
	a.flash(b, "attention/core_last", 1, cp, []value{q, remote, partial}, out)
}
