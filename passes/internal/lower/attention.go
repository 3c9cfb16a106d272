package lower

import (
	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/ir/spec"
)

// attention is MHA or GQA. With fewer KV heads than TP ranks, each rank has a copy of one.
func (b *builder) attention(x value, index int) value {
	m, tp := b.m, b.p.TP
	heads, kvHeads := m.Heads/tp, ceil(m.KVHeads, tp)
	q, k, v := b.value(b.tokens, heads*m.HeadDim), b.value(b.tokens, kvHeads*m.HeadDim), b.value(b.tokens, kvHeads*m.HeadDim)
	qkv := linear{name: "attention/qkv", bias: m.QKVBias, waste: padding(heads+2*kvHeads, tp, m.Heads+2*m.KVHeads)}
	b.column(qkv, b.cast(qkv.name, x), q, k, v)
	if m.QKNorm {
		q, k = b.norm("attention/q_norm", q, m.HeadDim), b.norm("attention/k_norm", k, m.HeadDim)
	}
	if m.Positions == 0 {
		q, k = b.elementwise(ir.Rope, "attention/q_rope", q), b.elementwise(ir.Rope, "attention/k_rope", k)
	}
	return b.row(linear{name: "attention/out", bias: m.OutputBias}, b.core(q, k, v, heads, index))
}

// latentAttention is MLA. The down-projections are copied on every TP rank and work
// on its share of the sequence, so that only the small latents are gathered.
func (b *builder) latentAttention(x value, index int) value {
	mla, heads := b.m.MLA, b.m.Heads/b.p.TP
	down := func(name string, rank, extra int) value {
		latent := b.value(x.rows, rank+extra)
		b.matmul(linear{name: name + "_down", bias: b.m.QKVBias, waste: b.copies(x.rows)}, x, latent)
		return b.norm(name+"_norm", latent, rank)
	}
	x = b.cast("attention/down", x)
	qLatent := x
	if mla.QRank > 0 {
		qLatent = b.cast("attention/q_up", down("attention/q", mla.QRank, 0))
	}
	// The keys' rotary part rides with the latent, and is not multiplied.
	kvLatent := b.cast("attention/kv_up", down("attention/kv", mla.KVRank, mla.RopeDim))

	defer b.in(0)()
	outer := b.modules
	b.modules |= spec.MLAQKV
	q := b.value(b.tokens, heads*(mla.NopeDim+mla.RopeDim))
	b.column(linear{name: "attention/q_up"}, qLatent, q)
	q = b.elementwise(ir.Rope, "attention/q_rope", q)

	b.modules |= spec.MLAKV
	nope, v := b.value(b.tokens, heads*mla.NopeDim), b.value(b.tokens, heads*mla.VDim)
	b.column(linear{name: "attention/kv_up"}, kvLatent, nope, v)
	narrow(b.last(), mla.KVRank)
	k := b.value(b.tokens, q.cols)
	b.vector(ir.Rope, "attention/k_rope", []value{nope}, k)

	b.modules = outer
	return b.row(linear{name: "attention/out", bias: b.m.OutputBias}, b.core(q, k, v, heads, index))
}

// narrow makes a matmul use only the first k columns of its input.
func narrow(op *ir.Op, k int) {
	all := int64(op.Shape.K)
	op.Shape.K = k
	op.FLOPs, op.Params = op.FLOPs/all*int64(k), op.Params/all*int64(k)
	op.ModelFLOPs = float64(op.FLOPs)
}

// core is attention proper, over the sequence that the CP ranks hold between them.
func (b *builder) core(q, k, v value, heads, index int) value {
	cp := b.p.CP
	a := scores{batch: b.t.MicroBatch * heads, queries: b.t.Seq / cp, qk: q.cols / heads, seen: b.keysSeen(index)}
	if a.v = a.qk; b.m.MLA != nil {
		a.v = b.m.MLA.VDim
	}
	if b.m.AttentionSinks {
		a.sinks = heads
	}
	out := b.value(q.rows, heads*a.v)
	switch {
	case cp == 1:
		b.attend(a, q, k, v, out)
	case b.p.CPExchange == "alltoall": // each rank takes whole sequences of fewer heads
		a.batch, a.queries = b.t.MicroBatch*ceil(heads, cp), b.t.Seq
		a.waste = padding(ceil(heads, cp), cp, heads)
		q2, k2, v2 := b.value(q.rows, q.cols), b.value(k.rows, k.cols), b.value(v.rows, v.cols)
		b.emit(ir.Op{Kind: ir.AllToAll, Name: "attention/cp_qkv", Group: ir.CP, Bytes: b.bytes(q, k, v), Pieces: 3}, []value{q, k, v}, q2, k2, v2)
		b.attend(a, q2, k2, v2, out)
		out = b.collective(ir.AllToAll, "attention/cp_out", ir.CP, out, out.rows)
	default:
		b.ring(a, q, k, v, out)
	}
	return out
}

// scores is the size of an attention.
type scores struct {
	batch, queries int     // sequences × heads, and each one's queries
	qk, v          int     // head sizes
	seen           float64 // keys that a query sees, on average
	sinks          int
	waste          float64 // as in linear
}

// flops counts the products by keys and by values, of the keys that each query meets.
func (a scores) flops(keys float64) float64 {
	return 2 * float64(a.batch) * float64(a.queries) * keys * float64(a.qk+a.v)
}

func (a scores) modelFLOPs() float64 { return a.flops(a.seen) / max(a.waste, 1) }

// keysSeen is the mean over a sequence, under the causal mask and the layer's window.
func (b *builder) keysSeen(index int) float64 {
	s, w := float64(b.t.Seq), float64(b.m.Window)
	switch {
	case !b.m.Windowed(index) || w >= s:
		return s / 2
	case b.m.WindowChunked:
		rest := float64(b.t.Seq % b.m.Window)
		return ((s-rest)*w + rest*rest) / (2 * s)
	}
	return w - w*w/(2*s)
}

func (b *builder) attend(a scores, q, k, v, out value) {
	defer b.in(spec.Attention)()
	if b.t.FlashAttention {
		b.flash("attention/core", a, 1, 1, []value{q, k, v}, out)
		return
	}
	// Without flash the whole score matrix is computed, masked half and all, and is kept for backward.
	product := func(name string, shape ir.Shape, size int, x, y, z value) {
		share := float64(size) / float64(a.qk+a.v)
		b.emit(ir.Op{
			Kind: ir.BatchMatmul, Name: name, Shape: shape, Bytes: b.bytes(x, y, z),
			FLOPs: int64(a.flops(float64(b.t.Seq)) * share), ModelFLOPs: a.modelFLOPs() * share,
		}, []value{x, y}, z)
	}
	s := b.value(a.batch*a.queries, b.t.Seq)
	product("attention/core/scores", ir.Shape{Batch: a.batch, M: a.queries, N: b.t.Seq, K: a.qk}, a.qk, q, k, s)
	s = b.elementwise(ir.Softmax, "attention/core/softmax", s)
	b.last().Params = int64(a.sinks)
	s = b.dropout("attention/core/dropout", s)
	product("attention/core/context", ir.Shape{Batch: a.batch, M: a.queries, N: a.v, K: b.t.Seq}, a.v, s, v, out)
}

// flash appends fused attention over some of the equal blocks into which the keys are cut.
func (b *builder) flash(name string, a scores, blocks, of int, reads []value, out value) {
	share, model := float64(blocks)/float64(of), a.modelFLOPs()
	if multiple := b.Job.Cluster.Device.HeadMultiple; multiple > 0 && a.qk != a.v {
		a.qk = ceil(max(a.qk, a.v), multiple) * multiple
		a.v = a.qk
	}
	b.emit(ir.Op{
		Kind: ir.Attention, Name: name, Shape: ir.Shape{Batch: a.batch, M: a.queries, N: b.t.Seq / of, K: a.qk}, Pieces: blocks,
		FLOPs: int64(a.flops(a.seen) * share), ModelFLOPs: model * share, Params: int64(a.sinks),
		Bytes: int64(blocks) * (b.bytes(reads...) + b.bytes(out)),
	}, reads, out, b.constant(a.batch, a.queries, single))
}

// ring passes keys and values round the CP ranks, each step beside the attention over
// the block before. Two kernels stand for the cp steps: all but the last, which run
// beside the transfers, and the last, which waits for them.
func (b *builder) ring(a scores, q, k, v, out value) {
	cp := b.p.CP
	leave := b.in(spec.Attention)
	remote := b.value(k.rows, k.cols+v.cols)
	bytes := int64(cp-1) * b.bytes(k, v)
	b.emit(ir.Op{
		Kind: ir.Ring, Name: "attention/cp_ring", Group: ir.CP, Pieces: cp - 1, Async: b.t.FlashAttention,
		Bytes: bytes, BackBytes: 2 * bytes, // backward passes their gradients round too
	}, []value{k, v}, remote)
	leave()
	if !b.t.FlashAttention {
		b.attend(a, q, remote, remote, out)
		return
	}
	defer b.in(spec.Attention)()
	partial := b.value(0, 0)
	b.flash("attention/core", a, cp-1, cp, []value{q, k, v}, partial)
	a.sinks = 0
	b.flash("attention/core_last", a, 1, cp, []value{q, remote, partial}, out)
}
