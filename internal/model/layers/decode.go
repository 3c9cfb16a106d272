package layers

import (
	"cmp"
	"math"

	"github.com/pipec-dev/pipec/internal/model/graph"
	"github.com/pipec-dev/pipec/internal/model/module"
	"github.com/pipec-dev/pipec/ir"
)

// This file has the ops that differ when a model decodes. Each request is then a sequence of one token.

// StateBits is the size of a number in a recurrent mixer's state, which servers keep in single precision.
const StateBits = graph.Single

// LowLatency is the dispatcher that sends tokens with no exchange of sizes, as DeepEP's kernels of that name do.
const LowLatency = "low_latency"

// keysCached is the keys that the next token sees. Where it lies in a chunk is not known, so it sees half of one.
func (c Core) keysCached(context int) float64 {
	if c.Chunked && context > c.Window {
		return float64(c.Window) / 2
	}
	return float64(min(context, cmp.Or(c.Window, context)))
}

// cached appends the attention of each request's query over its cache, and returns its output. The heads that
// share a key are the rows of its matmuls, so the cache is read once for them all.
func (c Core) cached(b *builder, g Gathered, reads ...value) value {
	defer b.In(module.Attention)()
	heads, width := c.Heads/b.TP, g.QKDim+g.VDim
	kept := width
	if g.Latent {
		kept = g.QKDim
	}
	added := b.Tensor(b.Tokens, g.KVHeads*kept, b.CacheBits)
	b.Vector(ir.Cast, "attention/cache_write", reads, added).Bytes = 2 * b.Bytes(added)

	keys, out := float64(b.Tokens)*g.Seen, b.Value(b.Tokens, heads*g.VDim)
	op := ir.Op{
		Kind: ir.Attention, Name: "attention/core", FLOPs: int64(2 * keys * float64(heads*width)),
		Shape: ir.Shape{Batch: b.Tokens * g.KVHeads, M: max(heads/g.KVHeads, 1), N: int(math.Ceil(g.Seen)), K: width / 2},
		Bytes: graph.Bytes(int64(keys)*int64(g.KVHeads*kept), b.CacheBits) + graph.Bytes(int64(b.Tokens)*int64(heads*width), graph.Half),
	}
	if c.Sinks {
		op.Params = int64(heads)
	}
	b.Emit(op, append(reads, added), out)
	return out
}

// pickCached scores every key in the indexer's cache, and returns the indices of the best.
func (ix Indexer) pickCached(b *builder, top int, reads ...value) []value {
	keys := graph.Ceil(b.Context, ix.Pool)
	score, choose := IndexOps(b.Tokens, 1, keys, ix.Heads, ix.HeadDim, top, float64(keys))
	score.Name, choose.Name = "attention/indexer/scores", "attention/indexer/top_k"
	score.Kind, score.Shape.Batch, score.Shape.M, score.Shape.K = ir.Attention, b.Tokens, ix.Heads, ix.HeadDim/2 // it has one of attention's two products
	score.Bytes += graph.Bytes(int64(b.Tokens)*int64(keys)*int64(ix.HeadDim), b.CacheBits)
	scores, indices := b.Constant(b.Tokens, keys, graph.Single), b.Constant(b.Tokens, min(top, keys), graph.Single)
	b.Emit(score, reads, scores)
	b.Emit(choose, []value{scores}, indices)
	b.Keep(picks, indices)
	return []value{indices}
}

// step is the scan of one token: it reads each head's state, and writes it back.
func (s Scan) step() ir.Op {
	numbers := int64(s.Heads) * int64(s.KeyDim) * int64(s.ValueDim)
	return ir.Op{
		Kind: ir.StateStep, Shape: ir.Shape{M: s.Heads * s.KeyDim, N: s.ValueDim},
		FLOPs: ir.StateStep.Info().Work * numbers, Bytes: 2 * graph.Bytes(numbers, StateBits),
	}
}

// sample gathers the logits, and draws the next token from their softmax.
func sample(b *builder, logits value) {
	if b.TP > 1 {
		logits = b.Collective(ir.AllGather, "logits_gather", ir.TP, logits, logits.Rows*b.TP)
	}
	chances := b.Tensor(logits.Rows, logits.Cols, graph.Single)
	b.Vector(ir.Softmax, "softmax", []value{logits}, chances)
	b.Vector(ir.Softmax, "sample", []value{chances}, b.Constant(b.Tokens, 1, graph.Single))
}

// staysPut reports whether a decoded token's experts are all on the TP ranks that have the token already.
func staysPut(b *builder) bool { return b.Decoding() && b.EP*b.ETP == b.TP }

// inPlaceDispatch has each TP rank run its experts on the tokens that are theirs. With shared experts, their sum takes these results along.
func (b *dispatcher) inPlaceDispatch(x value, r routing) value {
	picked := b.permute(x, graph.Ceil(b.busiest(x.Rows), b.EP), r.counts)
	y := b.unpermute(b.moe.experts(b.builder, picked, x.Rows), r, b.Value(x.Rows, x.Cols))
	if b.moe.Shared.Width > 0 && b.moe.Latent == 0 && !b.moe.BranchNorms {
		return y
	}
	return b.Reduce("moe/reduce", y)
}

// lowLatencyDispatch writes a copy of a token straight into each of its experts' memory, in FP8 where the
// matmuls are narrow. A kernel starts each transfer and another ends it; between them no core is taken.
func (b *dispatcher) lowLatencyDispatch(x value, r routing) value {
	bits, copies, arrived := graph.Half, x.Rows*b.moe.TopK, b.busiest(x.Rows)
	if b.Quantized.Dispatch {
		bits = graph.Byte
	}
	copied := func(name string, rows, bits int, reads ...value) value {
		y := b.Tensor(rows, x.Cols, bits)
		b.Vector(ir.Permute, name, reads, y)
		return y
	}
	sent := copied("moe/dispatch_send", copies, bits, x, r.counts)
	got := copied("moe/dispatch_receive", arrived, bits, b.Collective(ir.DirectAllToAll, "moe/dispatch", ir.EP, sent, arrived))
	y := copied("moe/combine_send", arrived, graph.Half, b.localExperts(got, x.Rows))
	return b.unpermute(b.Collective(ir.DirectAllToAll, "moe/combine", ir.EP, y, copies), r, b.Value(x.Rows, x.Cols))
}
