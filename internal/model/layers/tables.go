package layers

import (
	"github.com/pipec-dev/pipec/internal/model/graph"
	"github.com/pipec-dev/pipec/ir"
)

// Table is a lookup table beside the vocabulary's, split by rows among the TP ranks. The zero value is none.
type Table struct {
	Rows, Width int
	Reads       int // rows that a token reads
	Conv        int // taps after the gate, in a layer
	PerLayer    bool
}

// read returns each token's rows, side by side. Its gradient is sparse: only those rows are added to.
func (t Table) read(b *builder) value {
	x := lookup(b, "lookup/table", b.Tokens*t.Reads, graph.Ceil(t.Rows, b.TP), t.Width, true)
	op := b.Last()
	op.Bytes *= 2
	op.BackBytes = b.Bytes(x) + graph.Bytes(int64(x.Rows)*int64(x.Cols), 2*b.GradBits)
	x.Rows, x.Cols = b.Tokens, t.Reads*t.Width
	return b.Reduce("lookup/table_reduce", x)
}

// atInput is LongCat's n-gram embedding, which is projected and added to the token's.
func (t Table) atInput(b *builder, x value) value {
	return b.Elementwise(ir.Add, "lookup/sum", x, copied(b, "lookup/project", t.read(b), x.Cols))
}

// gated is Qwen3.8's n-gram embedding: its key, against each stream, decides how much of its value joins that stream.
func (t Table) gated(b *builder, x value, hidden int) value {
	rows := t.read(b)
	key := Norm{}.over(b, "lookup/key_norm", copied(b, "lookup/key", rows, x.Cols), x.Cols)
	y := mix(b, "lookup/gate", x.Cols, key, Norm{}.over(b, "lookup/query_norm", x, x.Cols), copied(b, "lookup/value", rows, hidden))
	if t.Conv == 0 {
		return b.Elementwise(ir.Add, "lookup/sum", x, y)
	}
	mixed := b.Value(x.Rows, x.Cols)
	convolve(b, "lookup/conv", t.Conv, Norm{}.over(b, "lookup/conv_norm", y, y.Cols), mixed)
	return b.Elementwise(ir.Add, "lookup/sum", x, y, mixed)
}

// perLayer is Gemma 4's input for one layer: its part of the table, and a projection of the
// token's embedding, which the stream carries. The layers share one norm, which the input unit holds.
func (t Table) perLayer(b *builder, x value) value {
	embedded := append(b.Recall(carried), x)[0]
	in := b.Elementwise(ir.Add, "lookup/input", t.read(b), Norm{}.over(b, "lookup/norm", copied(b, "lookup/project", embedded, t.Width), 0))
	y := copied(b, "lookup/out", b.Elementwise(ir.Activation, "lookup/activation", copied(b, "lookup/gate", x, t.Width), in), x.Cols)
	return b.Elementwise(ir.Add, "lookup/sum", x, Norm{}.over(b, "lookup/post_norm", y, y.Cols))
}

// Input is the embedding with what else makes the first layer's stream.
type Input struct {
	Embedding
	Vision  Vision
	Table   Table
	Streams int
}

func (in Input) lower(b *builder, stream []value) []value {
	images := in.Vision.encode(b, in.Hidden)
	stream = in.Embedding.lower(b, stream)
	x := stream[0]
	if len(images) > 0 { // their tokens take the places of the text's placeholders
		x = b.Value(x.Rows, x.Cols)
		b.Vector(ir.Permute, "images", append([]value{stream[0]}, images...), x)
	}
	switch {
	case in.Table.PerLayer:
		carry(b, "lookup/input", x).Params = int64(in.Table.Width)
	case in.Table.Rows > 0:
		x = in.Table.atInput(b, x)
	}
	stream[0] = widen(b, x, in.Streams)
	return stream
}
