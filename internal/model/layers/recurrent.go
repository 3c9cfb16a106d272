package layers

import (
	"github.com/pipec-dev/pipec/internal/model/graph"
	"github.com/pipec-dev/pipec/internal/model/module"
	"github.com/pipec-dev/pipec/ir"
)

// recurrent holds what the mixers with a fixed-size state share. Their heads are split among
// the TP ranks. Under CP an all-to-all trades a share of the sequence for a share of those
// heads, as Megatron's does; a rank's tensors keep their size, and so are not reshaped here.
type recurrent struct {
	*builder
	path string
}

// headLimit is the limit on a recurrent mixer's heads, which no ring can spare.
func headLimit(key string, heads int) Limit {
	return Limit{Key: key, Size: heads, ByCP: true, NoRing: true}
}

// project is the column-parallel matmul into results of the given whole widths.
func (b recurrent) project(x value, widths ...int) []value {
	outs := make([]value, len(widths))
	for i, width := range widths {
		outs[i] = b.Value(b.Tokens, width/b.TP)
	}
	b.Column(graph.Linear{Name: b.path + "/in"}, x, outs...)
	return outs
}

// toHeads gives each CP rank whole sequences of some heads.
func (b recurrent) toHeads(vs ...value) []value {
	if b.CP == 1 {
		return vs
	}
	outs := make([]value, len(vs))
	for i, v := range vs {
		outs[i] = b.Value(v.Rows, v.Cols)
	}
	b.Emit(ir.Op{Kind: ir.AllToAll, Name: b.path + "/cp_in", Group: ir.CP, Bytes: b.Bytes(vs...), Pieces: len(vs)}, vs, outs...)
	return outs
}

// finish gates the scan's result, with a norm of so many weights if any, and projects it to the stream's width.
func (b recurrent) finish(y, gate value, normWeights, width int) value {
	kind := ir.Norm
	if normWeights == 0 {
		kind = ir.Activation
	}
	leave := b.In(module.GatedNorm)
	y = b.Elementwise(kind, b.path+"/gated_norm", y, gate)
	b.Last().Params = int64(normWeights)
	if b.CP > 1 {
		y = b.Collective(ir.AllToAll, b.path+"/cp_out", ir.CP, y, y.Rows)
	}
	leave()
	return b.Row(graph.Linear{Name: b.path + "/out"}, y, width)
}

// convolve is a causal convolution of each channel, with a SiLU.
func convolve(b *builder, name string, taps int, x value, outs ...value) *ir.Op {
	op := b.Vector(ir.Conv, name, []value{x}, outs...)
	op.Shape.N, op.Bytes = x.Cols, 2*b.Bytes(x)
	op.FLOPs, op.Params = 2*int64(taps)*int64(x.Rows)*int64(x.Cols), int64(taps)*int64(x.Cols)
	return op
}

// Scan is the size of a chunked recurrence: each head keeps a state of KeyDim × ValueDim.
type Scan struct {
	Kind             ir.Kind
	Heads            int // on one device, over all of its sequences
	Seq, Chunk       int
	KeyDim, ValueDim int
	HeadsInGroup     int // that share their keys and queries, in a state-space scan
}

// Op returns the scan's kernel. Its FLOPs are those of the chunks as they run; the model's own
// are those of the plain recurrence, as Megatron counts them.
func (s Scan) Op() ir.Op {
	k, v, c := float64(s.KeyDim), float64(s.ValueDim), float64(s.Chunk)
	var run, model, numbers float64 // for each token of a head
	switch s.Kind {
	case ir.DeltaRule, ir.ChannelDeltaRule:
		// Its kernels pass k, v, the chunk's triangle and their corrected forms to each other through memory.
		run, model, numbers = 6*k*v+c*(6*k+4*v), 8*k*v, 7*k+6*v+4*c
	case ir.LinearAttention:
		run, model, numbers = 4*k*v+2*c*(k+v), 4*k*v, 3*k+3*v
	default:
		shared := k / float64(s.HeadsInGroup)
		run, model, numbers = 4*k*v+2*c*(v+shared), 7*k*v, 3*v+5*shared
	}
	numbers += 2 * k * v / c // each chunk's state is written and read
	n := float64(s.Heads) * float64(s.Seq)
	bytes := graph.Bytes(int64(n*numbers), graph.Half)
	return ir.Op{
		Kind: s.Kind, Shape: ir.Shape{Batch: s.Heads, M: s.Seq, N: s.ValueDim, K: s.KeyDim},
		FLOPs: int64(n * run), ModelFLOPs: n * model, Bytes: bytes, BackBytes: int64(float64(bytes) * s.Kind.Info().BackwardWork),
	}
}

// scan appends the recurrence over s.Heads heads of the whole model, with so many weights of its own.
func (b recurrent) scan(s Scan, weights int, reads []value, writes ...value) {
	s.Heads, s.Seq = b.MicroBatch*s.Heads/(b.TP*b.CP), b.Seq
	op := s.Op()
	if b.Decoding() {
		op = s.step()
	}
	op.Name, op.Params = b.path+"/scan", int64(weights/b.TP)
	b.Emit(op, reads, writes...)
}
