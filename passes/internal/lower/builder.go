package lower

import (
	"slices"

	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/ir/spec"
)

// Bytes in a number. Activations and weights are half precision, FP8 training included.
const (
	half   = 2
	single = 4
)

// opsPerUnit is room for a MoE layer with its backward, so that graphs seldom grow.
const opsPerUnit = 112

// builder appends forward ops to a graph.
type builder struct {
	*Target
	g *ir.Graph
	m *spec.Model
	p *spec.Parallel
	t *spec.Training

	tokens int // of a micro-batch on this device, inside a TP region
	shard  int // of them outside it: fewer under sequence parallelism

	// What the next ops are part of.
	unit    string
	place   int
	modules spec.Modules

	ids []ir.TensorID // the block from which ops' lists are cut
}

func newBuilder(t *Target, stage, units int) *builder {
	job := t.Job
	b := &builder{Target: t, m: &job.Model, p: &job.Parallel, t: &job.Training}
	room := opsPerUnit*units + 4
	b.g = &ir.Graph{Stage: stage, Ops: make([]ir.Op, 0, room), Tensors: make([]ir.Tensor, 0, room)}
	b.tokens = b.t.MicroBatch * b.t.Seq / b.p.CP
	b.shard = b.tokens
	if b.p.SequenceParallel {
		b.shard = ceil(b.tokens, b.p.TP)
	}
	return b
}

// value is a tensor and its shape.
type value struct {
	id         ir.TensorID
	rows, cols int
}

func (b *builder) value(rows, cols int) value { return b.tensor(rows, cols, half, false) }

func (b *builder) constant(rows, cols, width int) value { return b.tensor(rows, cols, width, true) }

func (b *builder) tensor(rows, cols, width int, constant bool) value {
	return value{b.g.NewTensor(ir.Tensor{Bytes: int64(rows) * int64(cols) * int64(width), Constant: constant}), rows, cols}
}

func (b *builder) bytes(vs ...value) (n int64) {
	for _, v := range vs {
		n += b.g.Tensors[v.id].Bytes
	}
	return n
}

// in makes the next ops part of modules too, until the function it returns is called.
func (b *builder) in(modules spec.Modules) func() {
	before := b.modules
	b.modules |= modules
	return func() { b.modules = before }
}

// emit appends op. The pointer it returns holds until the next call.
func (b *builder) emit(op ir.Op, reads []value, writes ...value) *ir.Op {
	op.Unit, op.Place, op.Modules = b.unit, b.place, uint16(b.modules)
	op.Reads, op.Writes = b.list(reads), b.list(writes)
	if op.Width == 0 {
		op.Width = half
	}
	b.g.Ops = append(b.g.Ops, op)
	return b.last()
}

func (b *builder) last() *ir.Op { return &b.g.Ops[len(b.g.Ops)-1] }

func (b *builder) list(vs []value) []ir.TensorID {
	if cap(b.ids)-len(b.ids) < len(vs) {
		b.ids = make([]ir.TensorID, 0, max(256, len(vs)))
	}
	first := len(b.ids)
	for _, v := range vs {
		b.ids = append(b.ids, v.id)
	}
	return b.ids[first:len(b.ids):len(b.ids)]
}

// vectorWork is the FLOPs that a vector op spends on an element, by a count of its formula.
var vectorWork = map[ir.Kind]int64{
	ir.Softmax: 5, ir.Dropout: 2, ir.Norm: 4, ir.Activation: 8, ir.Rope: 3,
	ir.Add: 1, ir.Route: 8, ir.Unpermute: 2, ir.Loss: 5,
}

// vector appends a kernel that makes one pass over what it reads and writes.
func (b *builder) vector(kind ir.Kind, name string, reads []value, writes ...value) *ir.Op {
	shape := ir.Shape{M: writes[0].rows, N: writes[0].cols}
	return b.emit(ir.Op{
		Kind: kind, Name: name, Shape: shape, FLOPs: vectorWork[kind] * int64(shape.M) * int64(shape.N),
		Bytes: b.bytes(reads...) + b.bytes(writes...),
	}, reads, writes...)
}

// elementwise is a vector op whose result has the shape of its first operand.
func (b *builder) elementwise(kind ir.Kind, name string, reads ...value) value {
	y := b.value(reads[0].rows, reads[0].cols)
	b.vector(kind, name, reads, y)
	return y
}

// norm normalises x in pieces of the given size.
func (b *builder) norm(name string, x value, size int) value {
	y := b.elementwise(ir.Norm, name, x)
	b.last().Params = int64(size)
	if b.m.Norm == "layer" {
		b.last().Params *= 2
	}
	return y
}

func (b *builder) dropout(name string, x value) value {
	if !b.t.Dropout {
		return x
	}
	y := b.value(x.rows, x.cols)
	b.vector(ir.Dropout, name, []value{x}, y, b.constant(x.rows, x.cols, 1))
	return y
}

// cast makes the FP8 copy of a matmul's input, which is then what backward keeps.
// It counts as part of a norm or an activation that made x, so that recomputing that frees it.
func (b *builder) cast(name string, x value) value {
	if b.t.DType != "fp8" {
		return x
	}
	for i := range slices.Backward(b.g.Ops) {
		if op := &b.g.Ops[i]; slices.Contains(op.Writes, x.id) {
			defer b.in(spec.Modules(op.Modules) & (spec.Norm | spec.Activation))()
			break
		}
	}
	y := b.tensor(x.rows, x.cols, 1, false)
	b.vector(ir.Cast, name+"_cast", []value{x}, y)
	return y
}

// linear describes the weight of a matmul.
type linear struct {
	name    string
	bias    bool
	experts int     // local ones, in a grouped matmul
	waste   float64 // the work done over the model's own, where it is copied or padded
}

// matmul multiplies x by a weight into outs, which lie side by side in its result.
func (b *builder) matmul(l linear, x value, outs ...value) {
	op := ir.Op{Kind: ir.Matmul, Name: l.name, Shape: ir.Shape{Batch: 1, M: x.rows, K: x.cols}, Width: half}
	for _, y := range outs {
		op.Shape.N += y.cols
	}
	if l.experts > 0 {
		op.Kind, op.Shape.Batch, op.Shape.M = ir.GroupedMatmul, l.experts, ceil(x.rows, l.experts)
	}
	if b.bytes(x) == int64(x.rows)*int64(x.cols) {
		op.Width = 1
	}
	s := op.Shape
	op.Params = int64(s.Batch) * int64(s.N) * int64(s.K)
	op.FLOPs = 2 * int64(x.rows) * int64(s.N) * int64(s.K)
	op.Bytes = b.bytes(x) + op.Params*int64(op.Width) + b.bytes(outs...)
	if op.ModelFLOPs = float64(op.FLOPs); l.waste > 0 {
		op.ModelFLOPs /= l.waste
	}
	if l.bias {
		op.Params += int64(s.Batch) * int64(s.N)
	}
	b.emit(op, []value{x}, outs...)
}

// collective appends a transfer of x among group, whose result has the given rows.
func (b *builder) collective(kind ir.Kind, name string, group ir.Group, x value, rows int, after ...value) value {
	width := int(b.bytes(x) / max(1, int64(x.rows)*int64(x.cols)))
	y := b.tensor(rows, x.cols, width, b.g.Tensors[x.id].Constant)
	op := b.emit(ir.Op{Kind: kind, Name: name, Group: group, Bytes: max(b.bytes(x), b.bytes(y))}, append([]value{x}, after...), y)
	if width == 1 {
		op.BackBytes = op.Bytes * half // gradients travel in half precision
	}
	return y
}

// column is a column-parallel matmul: x enters the TP region, and each device computes its own columns.
// Its backward is Megatron's, which no flag orders otherwise: the gather of x runs beside the dx, and
// the sum of the dx beside the dw.
func (b *builder) column(l linear, x value, outs ...value) {
	if b.p.SequenceParallel && b.p.TP > 1 {
		x = b.collective(ir.AllGather, l.name+"_gather", ir.TP, x, b.tokens)
		b.last().Async = true
	}
	b.matmul(l, x, outs...)
	if !b.p.SequenceParallel && b.p.TP > 1 {
		b.last().Group = ir.TP
	}
}

// row is a row-parallel matmul, after which x leaves the TP region.
func (b *builder) row(l linear, x value) value {
	y := b.value(x.rows, b.m.Hidden)
	b.matmul(l, b.cast(l.name, x), y)
	width := b.last().Width
	y = b.reduce(l.name+"_reduce", y)
	b.last().Width = width // an FP8 matmul's gradient is cast before it is gathered
	return y
}

// reduce sums the TP ranks' partial results.
func (b *builder) reduce(name string, y value) value {
	switch {
	case b.p.TP == 1:
		return y
	case b.p.SequenceParallel:
		return b.collective(ir.ReduceScatter, name, ir.TP, y, b.shard)
	}
	return b.collective(ir.AllReduce, name, ir.TP, y, b.shard)
}

// copies is how many TP ranks repeat the work done on a value with the given rows, outside a TP region.
func (b *builder) copies(rows int) float64 {
	return float64(rows) * float64(b.p.TP) / float64(b.tokens)
}

// padding is the work of each of parts devices on its share of n, over an exact share.
func padding(share, parts, n int) float64 { return float64(share) * float64(parts) / float64(n) }
