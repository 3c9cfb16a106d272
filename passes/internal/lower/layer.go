package lower

import (
	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/ir/spec"
)

// layer is a decoder layer of the type of layer index.
func (b *builder) layer(x value, index int) value {
	y := b.preNorm("attention/norm", x)
	if b.m.MLA != nil {
		y = b.latentAttention(y, index)
	} else {
		y = b.attention(y, index)
	}
	x = b.residual("attention", x, y)

	if b.m.IsMoE(index) {
		return b.residual("moe", x, b.moe(b.preNorm("moe/norm", x)))
	}
	y = b.preNorm("mlp/norm", x)
	leave := b.in(spec.MLP)
	y = b.mlp("mlp", y, b.m.FFN)
	leave()
	return b.residual("mlp", x, y)
}

func (b *builder) preNorm(name string, x value) value {
	defer b.in(spec.Norm)()
	return b.norm(name, x, x.cols)
}

func (b *builder) residual(module string, x, y value) value {
	if b.m.SandwichNorm {
		y = b.norm(module+"/post_norm", y, y.cols)
	}
	return b.elementwise(ir.Add, module+"/residual", x, b.dropout(module+"/dropout", y))
}

func (b *builder) mlp(module string, x value, ffn int) value {
	width := ceil(ffn, b.p.TP)
	waste := padding(width, b.p.TP, ffn)
	up := b.value(b.tokens, width*b.gates())
	name := module + "/up"
	b.column(linear{name: name, bias: b.m.MLPBias, waste: waste}, b.cast(name, x), up)
	return b.row(linear{name: module + "/down", bias: b.m.MLPBias, waste: waste}, b.activation(module+"/activation", up))
}

// gates is how many matrices lie side by side in an MLP's first matmul.
func (b *builder) gates() int {
	if b.m.MLP == "gelu" {
		return 1
	}
	return 2
}

func (b *builder) activation(name string, x value) value {
	defer b.in(spec.Activation)()
	y := b.value(x.rows, x.cols/b.gates())
	b.vector(ir.Activation, name, []value{x}, y)
	return y
}

// embedding looks up the tokens, and for each MTP layer the tokens one further on.
func (b *builder) embedding(stream []value) {
	h := b.m.Hidden
	for i := range stream {
		x := b.value(b.tokens, h)
		op := b.vector(ir.Lookup, "tokens", nil, x)
		op.Bytes *= 2
		if i == 0 {
			op.Params = tableParams(b.Job)
		}
		x = b.reduce("tokens_reduce", x)
		if b.m.Positions > 0 {
			positions := b.value(x.rows, h)
			if op := b.vector(ir.Lookup, "positions", nil, positions); i == 0 {
				op.Params = int64(b.m.Positions) * int64(h)
			}
			x = b.elementwise(ir.Add, "add", x, positions)
		}
		stream[i] = b.dropout("dropout", x)
	}
}

// tableParams is one device's share of the embedding table, or of the head's.
func tableParams(job *spec.Job) int64 {
	return int64(job.PaddedVocab()/job.Parallel.TP) * int64(job.Model.Hidden)
}

// mtp is DeepSeek-V3's multi-token prediction module, but for its final norm, which head applies.
func (b *builder) mtp(hidden, embedded value, index int) value {
	h := b.m.Hidden
	hidden, embedded = b.norm("hidden_norm", hidden, h), b.norm("embedding_norm", embedded, h)
	both := b.value(b.shard, 2*h)
	b.vector(ir.Permute, "concat", []value{hidden, embedded}, both)
	width := ceil(h, b.p.TP)
	x := b.value(b.tokens, width)
	b.column(linear{name: "project", waste: padding(width, b.p.TP, h)}, b.cast("project", both), x)
	if b.p.TP > 1 { // from a share of the columns to whole rows
		y, kind := b.value(b.shard, h), ir.AllGather
		if b.p.SequenceParallel {
			kind = ir.AllToAll
		}
		b.emit(ir.Op{Kind: kind, Name: "project_exchange", Group: ir.TP, Bytes: b.bytes(y)}, []value{x}, y)
		x = y
	}
	return b.layer(x, index)
}

// head computes the loss of the model's output, and of each MTP layer's, with one matrix.
func (b *builder) head(stream []value) {
	vocab := b.Job.PaddedVocab() / b.p.TP
	for i, x := range stream {
		prefix := ""
		if i > 0 {
			prefix = "mtp/"
		}
		logits := b.value(b.tokens, vocab)
		b.column(linear{name: prefix + "logits", waste: padding(vocab, b.p.TP, b.m.Vocab)}, b.norm(prefix+"norm", x, x.cols), logits)
		if i > 0 {
			b.last().Params = 0
		}
		b.loss(prefix+"loss", logits)
	}
}

// loss is cross-entropy over a vocabulary that is split among the TP ranks.
func (b *builder) loss(name string, logits value) {
	// Bytes moved for each logit. Fused, there is a pass for the maximum, one that leaves
	// the softmax in place, and one to scale it. Unfused, Megatron casts to fp32 and makes
	// five more passes (maximum, subtract, exp, sum, divide), and two on the way back.
	kept, forward, backward := half, int64(3*half), int64(2*half)
	if !b.t.FusedKernels {
		kept, forward, backward = single, 6+4+8+8+4+8, 8+6
	}
	sums := b.constant(logits.rows, 3, single)
	op := b.vector(ir.Loss, name, []value{logits}, b.constant(logits.rows, logits.cols, kept), sums)
	count := int64(logits.rows) * int64(logits.cols)
	op.Bytes, op.BackBytes = forward*count, backward*count
	if b.p.TP > 1 {
		b.collective(ir.AllReduce, name+"_reduce", ir.TP, sums, sums.rows)
		b.last().Pieces = 3 // the maximum, the target's logit and the sum
	}
}

// ShareTable makes the head in g, if there is one, use the embedding's weights and have none of its own.
func ShareTable(g *ir.Graph) {
	for i := range g.Ops {
		if op := &g.Ops[i]; op.Name == "logits" {
			op.Params = 0
		}
	}
}
