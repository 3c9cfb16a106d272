package graph

import (
	"cmp"
	"slices"

	"github.com/pipec-dev/pipec/internal/model/opinfo"
	"github.com/pipec-dev/pipec/ir"
)

// deriver appends to a graph the backward of its ops.
type deriver struct {
	*Config
	g *ir.Graph
	// The parts of each forward tensor's gradient so far, one from each op that reads it.
	parts     [][]ir.TensorID
	none      []bool        // the forward tensors that need no gradient
	quantized []ir.TensorID // gradients that were cast on their way, and need no cast for their matmul
}

// Backward appends to g, which holds forward ops only, the ops that compute its gradients.
func Backward(c *Config, g *ir.Graph) {
	d := deriver{Config: c, g: g, parts: make([][]ir.TensorID, len(g.Tensors)), none: withoutGradient(c, g)}
	for i := len(g.Ops) - 1; i >= 0; i-- {
		op := g.Ops[i]
		d.derive(&op)
	}
}

func (d *deriver) derive(op *ir.Op) {
	rule := op.Kind.Info().Backward
	if rule == opinfo.Received {
		if dx := d.inputGradients(op); dx != nil { // nothing comes back to a stage that has no trained weight in it or before it
			d.emit(op, ir.Receive, "pipeline/receive", nil, dx).Bytes = 0
		}
		return
	}
	var dy []ir.TensorID
	for _, t := range op.Writes {
		dy = append(dy, d.gradient(op, t)...)
	}
	if len(dy) == 0 && op.Kind != ir.Loss {
		return
	}
	switch rule {
	case opinfo.Sent:
		d.emit(op, ir.Send, "pipeline/send", dy, nil).Bytes = op.BackBytes
	case opinfo.Through:
		d.passThrough(op.Reads, dy)
	case opinfo.Weighted:
		d.matmul(op, dy)
	case opinfo.Product:
		d.batchMatmul(op, dy)
	case opinfo.Table:
		// PyTorch builds the table's whole gradient, zeros included, and adds it to the sum.
		dw := d.emit(op, op.Kind, op.Name, dy, nil)
		dw.Phase, dw.Bytes = ir.Dw, cmp.Or(op.BackBytes, op.Bytes+Bytes(op.Params, 2*Half+2*d.GradBits))
	case opinfo.Gathered:
		d.transfer(op, ir.AllGather, dy)
	case opinfo.Reduced:
		d.transfer(op, ir.ReduceScatter, dy)
	case opinfo.Returned:
		d.transfer(op, op.Kind, dy)
	case opinfo.Kernel:
		d.kernel(op, dy)
	}
}

func (d *deriver) passThrough(inputs, dy []ir.TensorID) {
	for _, t := range inputs {
		if !d.none[t] {
			d.parts[t] = append(d.parts[t], dy...)
		}
	}
}

// emit appends a dx op like op. The pointer it returns holds until the next call.
func (d *deriver) emit(op *ir.Op, kind ir.Kind, name string, reads, writes []ir.TensorID) *ir.Op {
	d.g.Ops = append(d.g.Ops, *op)
	b := &d.g.Ops[len(d.g.Ops)-1]
	b.Kind, b.Name, b.Phase, b.Reads, b.Writes = kind, name, ir.Dx, reads, writes
	if kind.Computes() {
		b.Group = ir.NoGroup
	}
	return b
}

// helper appends a vector op that serves op's backward, and has no weights or model FLOPs.
func (d *deriver) helper(op *ir.Op, kind ir.Kind, name string, reads, writes []ir.TensorID) *ir.Op {
	bytes := d.bytes(reads) + d.bytes(writes)
	like := ir.Op{Unit: op.Unit, Owner: op.Owner, Place: op.Place, Scope: op.Scope, Modules: op.Modules, Bytes: bytes}
	like.Shape = ir.Shape{M: 1, N: int(d.bytes(reads[:1]) * Byte / Half)}
	SetBits(&like, Half)
	return d.emit(&like, kind, name, reads, writes)
}

func (d *deriver) bytes(ids []ir.TensorID) (n int64) {
	for _, t := range ids {
		n += d.g.Tensors[t].Bytes
	}
	return n
}

// gradient returns the gradient of t, summing its parts if need be. Parts of no size only order ops.
func (d *deriver) gradient(op *ir.Op, t ir.TensorID) []ir.TensorID {
	parts, sized, bytes := d.parts[t], 0, int64(0)
	for _, p := range parts {
		if n := d.g.Tensors[p].Bytes; n > 0 {
			sized, bytes = sized+1, max(bytes, n)
		}
	}
	if sized < 2 {
		return parts
	}
	sum := []ir.TensorID{d.g.NewTensor(ir.Tensor{Bytes: bytes})}
	name := op.Name + "_grad_sum"
	if op.Kind == ir.Receive {
		name = "pipeline/grad_sum"
	}
	d.helper(op, ir.Add, name, parts, sum)
	return sum
}

// inputGradients makes a part of the gradient of each input of op that has one.
func (d *deriver) inputGradients(op *ir.Op) []ir.TensorID {
	var dx []ir.TensorID
	for _, t := range op.Reads {
		if !d.none[t] {
			dx = append(dx, d.part(t, d.gradientBytes(op, t)))
		}
	}
	return dx
}

// gradientBytes is the size of the gradient of an input of op. Only a kernel's inputs can be quantized, and their gradients are not.
func (d *deriver) gradientBytes(op *ir.Op, t ir.TensorID) int64 {
	if op.Bits < Half && op.Kind.Computes() {
		return d.Quantized.wide(d.g.Tensors[t].Bytes, int(op.Bits))
	}
	return d.g.Tensors[t].Bytes
}

func (d *deriver) part(of ir.TensorID, bytes int64) ir.TensorID {
	p := d.g.NewTensor(ir.Tensor{Bytes: bytes})
	d.parts[of] = append(d.parts[of], p)
	return p
}

// sumOver adds up the input gradient of op across its Group, if it has one.
func (d *deriver) sumOver(op *ir.Op) {
	if op.Group == ir.NoGroup || d.none[op.Reads[0]] {
		return
	}
	parts := d.parts[op.Reads[0]]
	partial := parts[len(parts)-1]
	parts[len(parts)-1] = d.g.NewTensor(d.g.Tensors[partial])
	sum := d.helper(op, ir.AllReduce, op.Name+"_reduce", []ir.TensorID{partial}, []ir.TensorID{parts[len(parts)-1]})
	sum.Group, sum.Shape, sum.Bytes = op.Group, ir.Shape{}, d.g.Tensors[partial].Bytes
	sum.Async = op.Kind == ir.Matmul
}

func (d *deriver) matmul(op *ir.Op, dy []ir.TensorID) {
	s, x := op.Shape, op.Reads[0]
	d.passThrough(op.Reads[1:], dy) // an adapter's result is added to the product
	if d.none[x] && op.Weight.Frozen {
		return
	}
	if op.Bits < Half && !slices.Contains(d.quantized, dy[0]) {
		dy = d.cast(op, dy)
	}
	if !d.none[x] {
		grad := d.part(x, d.gradientBytes(op, x))
		d.emit(op, op.Kind, op.Name, dy, []ir.TensorID{grad}).Shape = ir.Shape{Batch: s.Batch, M: s.M, N: s.K, K: s.N}
		d.sumOver(op)
	}
	if op.Weight.Frozen {
		return
	}

	// Fused, the product is added straight to the sum over micro-batches, which is read and written.
	productBytes, sumBytes := Bytes(op.Weight.Size(), Half), Bytes(op.Weight.Size(), 2*d.GradBits)
	dw := d.emit(op, op.Kind, op.Name, append(dy[:len(dy):len(dy)], x), nil)
	dw.Phase, dw.Shape = ir.Dw, ir.Shape{Batch: s.Batch, M: s.K, N: s.N, K: s.M}
	if d.FusedSums {
		dw.Bytes = d.bytes(dw.Reads) + sumBytes
		if op.Weight.Vocabulary { // it hands autograd a stand-in for the product, as layers do from the Workspace
			dw.Writes = []ir.TensorID{d.g.NewTensor(ir.Tensor{Bytes: productBytes, Class: ir.Gradients})}
		}
		return
	}
	product := []ir.TensorID{d.g.NewTensor(ir.Tensor{Bytes: productBytes, Class: ir.Gradients})}
	dw.Writes, dw.Bytes = product, d.bytes(dw.Reads)+productBytes
	add := d.helper(op, ir.Add, op.Name+"_accumulate", product, nil)
	add.Phase, add.Bytes = ir.Dw, add.Bytes+sumBytes
}

// cast makes the copy of a gradient in the type of op.
func (d *deriver) cast(op *ir.Op, dy []ir.TensorID) []ir.TensorID {
	n := d.bytes(dy) * Byte / Half
	small := []ir.TensorID{d.g.NewTensor(ir.Tensor{Bytes: d.Quantized.Size(n)})}
	d.helper(op, ir.Cast, op.Name+"_cast", dy, small).Bytes = d.Quantized.CastBytes(n)
	return small
}

// batchMatmul has a product for each operand, of the gradient by the other operand.
func (d *deriver) batchMatmul(op *ir.Op, dy []ir.TensorID) {
	s := op.Shape
	shapes := [2]ir.Shape{{Batch: s.Batch, M: s.M, N: s.K, K: s.N}, {Batch: s.Batch, M: s.K, N: s.N, K: s.M}}
	for i, t := range op.Reads {
		if d.none[t] {
			continue
		}
		grad := d.part(t, d.g.Tensors[t].Bytes)
		d.emit(op, op.Kind, op.Name, append(dy[:len(dy):len(dy)], op.Reads[1-i]), []ir.TensorID{grad}).Shape = shapes[i]
	}
}

func (d *deriver) transfer(op *ir.Op, reverse ir.Kind, dy []ir.TensorID) {
	var dx []ir.TensorID
	switch {
	case op.Kind == ir.ReduceScatter && op.Bits < Half:
		op.BackBytes = d.Quantized.Size(op.Bytes * Byte / Half)
		dy, dx = d.cast(op, dy), append(dx, d.part(op.Reads[0], op.BackBytes))
		d.quantized = append(d.quantized, dx...)
	case d.bytes(op.Writes) > 0:
		dx = d.inputGradients(op)
	default: // one of two hops that carry a tensor between them
		dx = append(dx, d.part(op.Reads[0], 0))
	}
	b := d.emit(op, reverse, op.Name, dy, dx)
	if op.BackBytes > 0 {
		b.Bytes = op.BackBytes
	}
	// Ops are derived last first. A transfer that was issued ahead of its partner must be again.
	ops := d.g.Ops
	for n := len(ops) - 1; op.Async && ops[n-1].Phase != ir.Forward && !feeds(&ops[n-1], &ops[n]); n-- {
		ops[n-1], ops[n] = ops[n], ops[n-1]
		if ops[n].Phase == ir.Dx {
			break
		}
	}
}

func feeds(from, to *ir.Op) bool {
	return slices.ContainsFunc(from.Writes, func(t ir.TensorID) bool { return slices.Contains(to.Reads, t) })
}

func (d *deriver) kernel(op *ir.Op, dy []ir.TensorID) {
	r, reads := op.Kind.Info(), dy[:len(dy):len(dy)]
	save := func(ids []ir.TensorID, all bool) {
		for _, t := range ids {
			if x := d.g.Tensors[t]; x.Bytes > 0 && (all || x.Constant) {
				reads = append(reads, t)
			}
		}
	}
	save(op.Reads, r.SavesInputs)
	save(op.Writes, r.SavesOutput)
	b := d.emit(op, op.Kind, op.Name, reads, d.inputGradients(op))
	b.FLOPs, b.ModelFLOPs = int64(float64(op.FLOPs)*r.BackwardWork), 2*op.ModelFLOPs
	switch {
	case op.BackBytes > 0:
		b.Bytes = op.BackBytes
	case r.SavesInputs || r.SavesOutput:
		b.Bytes = int64(max(op.Pieces, 1)) * (d.bytes(b.Reads) + d.bytes(b.Writes))
	}
	d.sumOver(op)
}
