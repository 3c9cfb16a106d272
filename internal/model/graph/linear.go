package graph

import (
	"cmp"
	"slices"

	"github.com/pipec-dev/pipec/internal/model/module"
	"github.com/pipec-dev/pipec/ir"
)

// Linear describes the weight of a matmul.
type Linear struct {
	Name       string
	Bias       bool
	Inputs     int     // the columns of its input that it multiplies, if not all
	Experts    int     // local ones, in a grouped matmul
	Blocks     int     // of a block-diagonal weight; x has a row for each block of each token
	Vocabulary bool    // the head's
	Target     Targets // which of LoRA's it is, in an MLP; those of a mixer follow from their split
	Waste      float64 // the work done over the model's own, where it is copied or padded
	split      ir.Split
	adapter    bool // one of LoRA's own
}

// Cast makes the quantized copy of a matmul's input, which is then what backward keeps.
// It counts as part of a norm or an activation that made x, so that recomputing that frees it.
func (b *Builder) Cast(name string, x Value) Value {
	return b.CastTo(name, x, b.Quantized.Bits)
}

// CastTo is Cast to a type of so many bits, or with 0 to none.
func (b *Builder) CastTo(name string, x Value, bits int) Value {
	if bits == 0 || bits == x.Bits && b.Decoding() { // the dispatch has cast it
		return x
	}
	for i := range slices.Backward(b.Graph.Ops) {
		if op := &b.Graph.Ops[i]; slices.Contains(op.Writes, x.ID) {
			defer b.In(op.Modules & (module.Norm | module.Activation))()
			break
		}
	}
	y := b.Tensor(x.Rows, x.Cols, bits)
	b.Vector(ir.Cast, name+"_cast", []Value{x}, y).Bytes = b.Quantized.CastBytes(int64(x.Rows) * int64(x.Cols))
	return y
}

// Matmul multiplies x by a weight into outs, which lie side by side in its result. It works in x's type.
func (b *Builder) Matmul(l Linear, x Value, outs ...Value) {
	op := ir.Op{Kind: ir.Matmul, Name: l.Name, Shape: ir.Shape{Batch: 1, M: x.Rows, K: cmp.Or(l.Inputs, x.Cols)}, Bits: uint8(x.Bits)}
	for _, y := range outs {
		op.Shape.N += y.Cols
	}
	if l.Experts > 0 {
		op.Kind, op.Weight.Group = ir.GroupedMatmul, ir.ExpertDP
		op.Shape.Batch, op.Shape.M = l.Experts, Ceil(x.Rows, l.Experts)
	}
	if l.Blocks > 0 {
		op.Shape.Batch, op.Shape.M = l.Blocks, x.Rows/l.Blocks
	}
	s, w := op.Shape, &op.Weight
	w.Count, w.Rows, w.Cols, w.Vocabulary = int32(s.Batch), int32(s.N), int32(s.K), l.Vocabulary
	op.Params = w.Size()
	op.FLOPs = 2 * int64(x.Rows) * int64(s.N) * int64(s.K)
	op.Bytes = b.Bytes(x) + Bytes(int64(s.Batch)*int64(s.N)*int64(x.Cols), x.Bits) + b.Bytes(outs...)
	op.ModelFLOPs = float64(op.FLOPs) / cmp.Or(l.Waste, 1)
	if l.Bias {
		op.Params += int64(s.Batch) * int64(s.N)
	}
	if x.Bits < Half && b.Quantized.CastsWeights {
		b.Emit(ir.Op{Kind: ir.Cast, Name: l.Name + "_weight_cast", Shape: ir.Shape{M: s.Batch * s.N, N: s.K}, Bytes: b.Quantized.CastBytes(w.Size())}, nil)
	}
	op.Weight.Split = l.split
	b.Emit(op, b.withAdapter(l, x, s.N), outs...)
}

// Column is a column-parallel matmul: x enters the TP region, and each device computes its own columns.
// Its backward is Megatron's, which no flag orders otherwise: the gather of x runs beside the dx, and
// the sum of the dx beside the dw.
func (b *Builder) Column(l Linear, x Value, outs ...Value) {
	l.split = ir.SplitOutputs
	if b.SequenceParallel && b.TP > 1 {
		x = b.Collective(ir.AllGather, l.Name+"_gather", ir.TP, x, b.Tokens)
		b.Last().Async = true
	}
	b.Matmul(l, x, outs...)
	if !b.SequenceParallel && b.TP > 1 {
		b.Last().Group = ir.TP
	}
}

// Row is a row-parallel matmul to so many columns, after which x leaves the TP region.
func (b *Builder) Row(l Linear, x Value, cols int) Value {
	l.split = ir.SplitInputs
	y := b.Value(x.Rows, cols)
	x = b.Cast(l.Name, x)
	b.Matmul(l, x, y)
	y = b.Reduce(l.Name+"_reduce", y)
	if !b.Quantized.GathersWide { // a quantized matmul's gradient is cast before it is gathered
		SetBits(b.Last(), x.Bits)
	}
	return y
}

// Reduce sums the TP ranks' partial results.
func (b *Builder) Reduce(name string, y Value) Value {
	switch {
	case b.TP == 1:
		return y
	case b.SequenceParallel:
		return b.Collective(ir.ReduceScatter, name, ir.TP, y, b.Shard)
	}
	return b.Collective(ir.AllReduce, name, ir.TP, y, b.Shard)
}

// Copies is how many TP ranks repeat the work done on a value with the given rows, outside a TP region.
func (b *Builder) Copies(rows int) float64 { return float64(rows) * float64(b.TP) / float64(b.Tokens) }

// Padding is the work of each of parts devices on its share of n, over an exact share.
func Padding(share, parts, n int) float64 { return float64(share) * float64(parts) / float64(n) }
