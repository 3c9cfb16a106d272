package layers

import (
	"github.com/pipec-dev/pipec/internal/model/graph"
	"github.com/pipec-dev/pipec/internal/model/module"
	"github.com/pipec-dev/pipec/ir"
)

// Indexer picks the keys that each query of sparse attention sees. The zero value is none.
// Every TP rank has a copy, and scores all of its tokens, as in Megatron.
type Indexer struct {
	Heads, HeadDim int
	TopK           int  // keys that a query then sees
	Pool           int  // tokens whose keys are scored as one
	Reuses         bool // it has no ops: the layer takes the last indexer's picks
}

func (ix Indexer) cache() float64 {
	if ix.Reuses || ix.Heads == 0 {
		return 0
	}
	return float64(ix.HeadDim) / float64(ix.Pool)
}

// picks is the name under which an indexer's choice is kept for later layers.
const picks = "picks"

// scoredAtOnce is the queries whose scores an indexer holds at a time (assumed).
const scoredAtOnce = 2048

// copied is a matmul of which every TP rank has the whole weight.
func copied(b *builder, name string, x value, cols int) value {
	y := b.Value(x.Rows, cols)
	b.Matmul(graph.Linear{Name: name, Waste: b.Copies(x.Rows)}, x, y)
	return y
}

// allTokens gathers what sequence parallelism has split.
func allTokens(b *builder, name string, x value) value {
	if b.Shard == b.Tokens {
		return x
	}
	return b.Collective(ir.AllGather, name+"_gather", ir.TP, x, x.Rows*b.TP)
}

// wholeSequence gathers keys from the CP ranks, since a query may pick any of them.
func wholeSequence(b *builder, name string, x value) value {
	if b.CP == 1 {
		return x
	}
	return b.Collective(ir.AllGather, name+"_cp_gather", ir.CP, x, x.Rows*b.CP)
}

// weighted is DeepSeek's indexer: its queries come from the query latent, and a weight for each head from the stream.
func (ix Indexer) weighted(b *builder, x, qLatent value, top int, keys func() value) []value {
	if ix.Reuses {
		return b.Recall(picks)
	}
	q := copied(b, "attention/indexer/q", allTokens(b, "attention/indexer/q", qLatent), ix.Heads*ix.HeadDim)
	weights := allTokens(b, "attention/indexer/weights", copied(b, "attention/indexer/weights", x, ix.Heads))
	return ix.pick(b, top, b.Elementwise(ir.Rope, "attention/indexer/q_rope", q), keys(), weights)
}

// latent is the indexer of MLA.
func (ix Indexer) latent(b *builder, x, qLatent value) []value {
	return ix.weighted(b, x, qLatent, graph.Ceil(ix.TopK, ix.Pool), func() value {
		k := Norm{Bias: true}.over(b, "attention/indexer/k_norm", copied(b, "attention/indexer/k", x, ix.HeadDim), ix.HeadDim)
		if ix.Pool > 1 {
			k = pool(b, "attention/indexer/pool", ix.Pool, ix.HeadDim, k, copied(b, "attention/indexer/gate", x, ix.HeadDim))
		}
		return allTokens(b, "attention/indexer/k", k)
	})
}

// plain is the indexer of grouped-query attention, whose pool is a mean.
func (ix Indexer) plain(b *builder, x value) []value {
	if ix.Reuses {
		return b.Recall(picks)
	}
	q := Norm{}.over(b, "attention/indexer/q_norm", copied(b, "attention/indexer/q", x, ix.Heads*ix.HeadDim), ix.HeadDim)
	k := Norm{}.over(b, "attention/indexer/k_norm", copied(b, "attention/indexer/k", x, ix.HeadDim), ix.HeadDim)
	if ix.Pool > 1 {
		k = pool(b, "attention/indexer/pool", ix.Pool, ix.HeadDim, k)
	}
	return ix.pick(b, graph.Ceil(ix.TopK, ix.Pool), allTokens(b, "attention/indexer/q", q), allTokens(b, "attention/indexer/k", k))
}

// pool makes one row of the given width from each run of tokens. With a gate it is a softmax, which has a bias for each place in the run.
func pool(b *builder, name string, tokens, width int, x value, gate ...value) value {
	y := b.Value(graph.Ceil(x.Rows, tokens), width)
	op := b.Vector(ir.Mix, name, append([]value{x}, gate...), y)
	if len(gate) > 0 {
		op.Params = int64(tokens) * int64(x.Cols)
	}
	return y
}

// IndexOps returns the kernels that score every earlier key for each query of some sequences, and then pick the best.
func IndexOps(sequences, queries, keys, heads, headDim, top int, seen float64) (score, pick ir.Op) {
	rows := float64(sequences) * float64(queries)
	scores := graph.Bytes(int64(rows*seen), graph.Single)
	score = ir.Op{
		Kind: ir.IndexScores, Shape: ir.Shape{Batch: sequences * heads, M: queries, N: keys, K: headDim},
		FLOPs: int64(2 * rows * seen * float64(heads*headDim)), Bytes: scores + graph.Bytes(int64(rows)*int64(heads*headDim), graph.Half),
	}
	pick = ir.Op{Kind: ir.TopK, Shape: ir.Shape{M: int(rows), N: keys}, Bytes: scores + graph.Bytes(int64(rows)*int64(min(top, keys)), graph.Single)}
	return score, pick
}

// pick returns the indices of the top keys, and the indexer's own loss. The scores have no gradient. That loss
// compares the picked keys' scores with the attention's, and it rides on the attention's output, as in Megatron.
func (ix Indexer) pick(b *builder, top int, q, k value, weights ...value) []value {
	if b.Decoding() {
		return ix.pickCached(b, top, append(weights, q, k)...)
	}
	k = wholeSequence(b, "attention/indexer/k", k)
	keys := graph.Ceil(b.Seq, ix.Pool)
	score, choose := IndexOps(b.MicroBatch, b.Seq/b.CP, keys, ix.Heads, ix.HeadDim, top, Core{}.seen(b)/float64(ix.Pool))
	score.Name, choose.Name = "attention/indexer/scores", "attention/indexer/top_k"
	score.ModelFLOPs = float64(score.FLOPs) / float64(b.TP)
	scores := b.Constant(min(b.Tokens, scoredAtOnce), keys, graph.Single)
	indices := b.Constant(b.Tokens, min(top, keys), graph.Single)
	reads := append([]value{q, k}, weights...)
	b.Emit(score, reads, scores)
	b.Emit(choose, []value{scores}, indices)
	b.Keep(picks, indices)

	loss, target := b.Value(b.Tokens, 1), b.Constant(b.Tokens, indices.Cols, graph.Single)
	again := Gathered{Queries: b.Tokens, Heads: ix.Heads, KVHeads: 1, QKDim: ix.HeadDim, Seen: Core{Window: top * ix.Pool}.seen(b) / float64(ix.Pool)}.Op()
	again.Name, again.ModelFLOPs = "attention/indexer/loss", 0
	b.Emit(again, append(reads, indices), loss, target)
	if b.TP > 1 { // the target is summed over all heads
		return []value{indices, loss, b.Collective(ir.AllReduce, "attention/indexer/target_reduce", ir.TP, target, target.Rows)}
	}
	return []value{indices, loss}
}

// Gathered is the size of an attention in which each query fetches keys of its own.
type Gathered struct {
	Queries, Heads, KVHeads int
	QKDim, VDim             int
	Seen                    float64 // keys that a query sees, on average
	Slots                   int     // keys that the kernel works through for each, if more
	Latent                  bool    // the values are a part of the keys
}

// Op returns the kernel. A query's heads are the rows of its matmuls.
func (g Gathered) Op() ir.Op {
	perKey := 2 * float64(g.Queries) * float64(g.Heads) * float64(g.QKDim+g.VDim)
	slots := max(g.Seen, float64(g.Slots))
	return ir.Op{
		Kind: ir.SparseAttention, Shape: ir.Shape{Batch: g.Queries * g.KVHeads, M: max(1, g.Heads/g.KVHeads), N: int(slots), K: g.QKDim},
		FLOPs: int64(perKey * slots), ModelFLOPs: perKey * g.Seen,
		Bytes: graph.Bytes(int64(g.Queries)*int64(g.Heads)*int64(g.QKDim+g.VDim), graph.Half),
	}
}

// gathered appends the sparse core over this device's heads, and returns its output.
func (c Core) gathered(b *builder, g Gathered, reads ...value) value {
	if b.Decoding() {
		return c.cached(b, g, reads...)
	}
	defer b.In(module.Attention)()
	g.Queries, g.Heads = b.Tokens, c.Heads/b.TP
	op, out := g.Op(), b.Value(b.Tokens, g.Heads*g.VDim)
	op.Name = "attention/core"
	if c.Sinks {
		op.Params = int64(g.Heads)
	}
	b.Emit(op, reads, out, b.Constant(b.Tokens, g.Heads, graph.Single))
	return out
}

// blocks multiplies each of some groups of x's columns by a matrix of its own.
func blocks(b *builder, name string, x value, groups, in, out int) value {
	y := b.Value(x.Rows, groups*out)
	x.Rows, x.Cols = x.Rows*groups, in
	b.Matmul(graph.Linear{Name: name, Blocks: groups}, x, value{ID: y.ID, Rows: x.Rows, Cols: out, Bits: y.Bits})
	return y
}
