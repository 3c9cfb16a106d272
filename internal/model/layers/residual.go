package layers

import (
	"github.com/pipec-dev/pipec/internal/model/graph"
	"github.com/pipec-dev/pipec/internal/model/module"
	"github.com/pipec-dev/pipec/ir"
)

// Residual is a stream that is wider than a sublayer's input. Its type must be comparable.
// Every TP rank has a copy of its weights, and works on its share of the sequence.
type Residual interface {
	// read returns a sublayer's input, and the function that adds the sublayer's output to the stream.
	read(b *builder, path string, x value) (in value, write func(y value) value)
	// merge makes one stream of them, after the last layer.
	merge(b *builder, x value) value
}

func mix(b *builder, name string, cols int, reads ...value) value {
	y := b.Value(reads[0].Rows, cols)
	b.Vector(ir.Mix, name, reads, y)
	return y
}

// widen copies the hidden state into each stream.
func widen(b *builder, x value, streams int) value {
	if streams <= 1 {
		return x
	}
	y := b.Value(x.Rows, x.Cols*streams)
	b.Vector(ir.Permute, "streams/expand", []value{x}, y)
	return y
}

// Hyper is hyper-connections: each token weighs its streams to read them, and again to write them.
type Hyper struct {
	Streams int
	Remix   bool // mHC: it mixes the streams with each other too, by a doubly stochastic matrix
	Mean    bool // the merge has no weights
}

// weights returns each token's coefficients, which come in groups that each have a learned scale.
func (Hyper) weights(b *builder, path string, x value, count, groups int) value {
	w := b.Elementwise(ir.Softmax, path+"/weights", copied(b, path+"/logits", x, count))
	b.Last().Params = int64(count + groups)
	return w
}

func (h Hyper) read(b *builder, path string, x value) (value, func(value) value) {
	defer b.In(module.Streams)()
	count, groups := 2*h.Streams, 2
	if h.Remix {
		count, groups = count+h.Streams*h.Streams, 3
	}
	path += "/streams"
	w := h.weights(b, path, x, count, groups)
	return mix(b, path+"/read", x.Cols/h.Streams, x, w), func(y value) value {
		defer b.In(module.Streams)()
		return mix(b, path+"/write", x.Cols, x, y, w)
	}
}

func (h Hyper) merge(b *builder, x value) value {
	if h.Mean {
		return mix(b, "streams/merge", x.Cols/h.Streams, x)
	}
	return mix(b, "streams/merge", x.Cols/h.Streams, x, h.weights(b, "streams", x, h.Streams, 1))
}

// LowRank is Qwen3.8's residual: a gate for each channel of each stream. Its norm stands for the sublayer's.
type LowRank struct{ Streams, Rank int }

func (l LowRank) gated(b *builder, path string, x value) (normed, in value) {
	normed = Norm{}.over(b, path+"/norm", x, x.Cols)
	low := b.Elementwise(ir.Activation, path+"/activation", copied(b, path+"/down", normed, l.Rank))
	return normed, mix(b, path+"/read", x.Cols/l.Streams, normed, copied(b, path+"/up", low, x.Cols))
}

func (l LowRank) read(b *builder, path string, x value) (value, func(value) value) {
	defer b.In(module.Streams)()
	path += "/streams"
	normed, in := l.gated(b, path, x)
	w := copied(b, path+"/weights", normed, l.Streams)
	return in, func(y value) value {
		defer b.In(module.Streams)()
		return b.Elementwise(ir.Add, path+"/write", x, mix(b, path+"/spread", x.Cols, y, w))
	}
}

func (l LowRank) merge(b *builder, x value) value {
	_, y := l.gated(b, "streams", x)
	return y
}

// Snapshots is Kimi K3's attention residuals. A sublayer reads a softmax mix of the running
// sum and of a snapshot from each earlier block, and stages pass all of those on.
type Snapshots struct{}

// carry adds x to what the stream carries beside the hidden state. That has no gradient here, so the
// one that a micro-batch's backward holds for it is left out of memory, though not out of the traffic.
func carry(b *builder, name string, x value) *ir.Op {
	reads, cols := []value{x}, x.Cols
	for _, before := range b.Recall(carried) {
		reads, cols = append(reads, before), cols+before.Cols
	}
	all := b.Constant(x.Rows, cols, graph.Half)
	b.Keep(carried, all)
	return b.Vector(ir.Permute, name, reads, all)
}

func (Snapshots) mixed(b *builder, name string, x value) value {
	y := mix(b, name, x.Cols, append([]value{x}, b.Recall(carried)...)...)
	op := b.Last()
	op.Params = 2 * int64(x.Cols) // a norm and a query
	op.Bytes *= 2                 // one pass scores them, and one sums them
	op.BackBytes = 2 * op.Bytes
	return y
}

func (s Snapshots) read(b *builder, path string, x value) (value, func(value) value) {
	defer b.In(module.Streams)()
	return s.mixed(b, path+"/streams/read", x), func(y value) value { return b.Elementwise(ir.Add, path+"/residual", x, y) }
}

func (s Snapshots) merge(b *builder, x value) value { return s.mixed(b, "streams/merge", x) }
