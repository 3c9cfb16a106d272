// Package graph builds a stage's ops. A layer writes its forward for one device, with a
// Builder; Backward derives the rest, from the rule of each op's kind.
package graph

import (
	"cmp"
	"slices"
	"sync"

	"github.com/pipec-dev/pipec/ir"
)

// Bits in a number. Activations and weights are half precision, FP8 training included.
const (
	Byte   = 8
	Half   = 16
	Single = 32
)

// BitsOf is the size of a number of a job file's type.
func BitsOf(dtype string) int {
	switch dtype {
	case "fp32":
		return Single
	case "fp8":
		return Byte
	}
	return Half
}

// Bytes is the size of n numbers.
func Bytes(n int64, bits int) int64 { return (n*int64(bits) + 7) / 8 }

// Config is all that a unit's ops depend on, beside the unit itself.
type Config struct {
	MicroBatch, Seq int
	Documents       *Documents
	Images, Patches int // in a sequence, and in an image
	// In a decode step, the tokens in a request's cache and the size of a number there. They are 0 in training.
	Context, CacheBits int

	TP, CP           int
	EP, ETP          int // the devices over which experts are dealt, and that share one
	EPNodes          int // how many nodes an EP group spans
	SequenceParallel bool
	CPExchange       string
	Dispatch         string

	Load       float64 // the rows that the busiest device's experts work on, over the mean
	FixedSizes bool    // the host need not learn how many rows each expert gets

	Tuning    Tuning
	LossScope ir.Group // over which the balancing loss sums the tokens of each expert, if any

	Quantized             Numerics
	GradBits              int
	Flash, Fused          bool
	FusedSums             bool // a dw adds its product to the sum of gradients itself
	Dropout               bool
	MTPTable              bool // MTP layers look their tokens up in a copy of the embedding table
	WeighsActivation      bool // routing weights multiply the experts' activation, and not their output
	KeepsSharedActivation bool // recomputing the activation leaves the shared experts' alone
	HeadMultiple          int  // as in spec.Device

	Loss       LossKernel
	SplitSends bool // each TP rank sends the next stage only its share, even without sequence parallelism
}

// Decoding reports whether the ops are those of a decode step.
func (c *Config) Decoding() bool { return c.Context > 0 }

// LossKernel is what a cross-entropy costs for each logit.
type LossKernel struct {
	Kept, Scratch     int   // bits that it saves for backward, and that it holds only while it runs
	Forward, Backward int64 // bytes that it moves
	Chunks            int   // it takes the tokens in so many parts, if above 1, and holds the logits of one
}

// Builder appends forward ops to a graph.
type Builder struct {
	*Config
	Graph *ir.Graph

	Tokens int // of a micro-batch on this device, inside a TP region
	Shard  int // of them outside it: fewer under sequence parallelism

	// Unvisited sums the weights that a token does not use: those of the experts that it is not routed to.
	Unvisited float64

	// What the next ops are part of.
	Owner   ir.UnitID
	unit    string
	place   int
	scope   ir.Scope
	modules uint16
	frozen  bool

	kept map[string][]Value
	ids  []ir.TensorID // the block from which ops' lists are cut
}

// New returns the builder of a stage's graph, with room for so many ops.
func New(c *Config, stage, room int) *Builder {
	g := spare.Get().(*ir.Graph)
	b := &Builder{Graph: &ir.Graph{Stage: stage, Ops: slices.Grow(g.Ops[:0], room), Tensors: slices.Grow(g.Tensors[:0], room)}}
	b.configure(c)
	return b
}

// spare holds graphs whose room can be used again. A planner builds thousands, and reads each once.
var spare = sync.Pool{New: func() any { return new(ir.Graph) }}

// Recycle gives up a graph that nothing will read again.
func Recycle(g *ir.Graph) { spare.Put(g) }

func (b *Builder) configure(c *Config) {
	b.Config, b.Tokens = c, c.MicroBatch*c.Seq/c.CP
	b.Shard = b.Tokens
	if c.SequenceParallel {
		b.Shard = Ceil(b.Tokens, c.TP)
	}
}

// With makes the next ops those of another Config, until the function it returns is called.
func (b *Builder) With(c *Config) func() {
	before := b.Config
	b.configure(c)
	return func() { b.configure(before) }
}

// Keep leaves values under a name, for later units of the stage.
func (b *Builder) Keep(name string, vs ...Value) {
	if b.kept == nil {
		b.kept = map[string][]Value{}
	}
	b.kept[name] = vs
}

// Recall returns what was last kept under a name, if anything.
func (b *Builder) Recall(name string) []Value { return slices.Clone(b.kept[name]) }

// Begin makes the next ops those of a unit, at a place among the stage's.
func (b *Builder) Begin(unit ir.UnitID, place int) {
	b.Owner, b.unit, b.place = unit, unit.String(), place
	b.frozen = b.Tuning.Freezes(unit.Kind)
}

// Freeze says whether the next ops' weights are frozen, until the function it returns is called.
func (b *Builder) Freeze(frozen bool) func() {
	before := b.frozen
	b.frozen = frozen
	return func() { b.frozen = before }
}

// Within makes the next ops those of a scope, until the function it returns is called.
func (b *Builder) Within(scope ir.Scope) func() {
	before := b.scope
	b.scope = scope
	return func() { b.scope = before }
}

// In makes the next ops part of modules too, until the function it returns is called.
func (b *Builder) In(modules uint16) func() {
	before := b.modules
	b.modules |= modules
	return func() { b.modules = before }
}

// Value is a tensor and its shape.
type Value struct {
	ID               ir.TensorID
	Rows, Cols, Bits int
}

// Value makes an activation.
func (b *Builder) Value(rows, cols int) Value { return b.Tensor(rows, cols, Half) }

// Tensor makes an activation of another type.
func (b *Builder) Tensor(rows, cols, bits int) Value {
	n := int64(rows) * int64(cols)
	size := Bytes(n, bits)
	if bits == b.Quantized.Bits {
		size = b.Quantized.Size(n)
	}
	return Value{b.Graph.NewTensor(ir.Tensor{Bytes: size}), rows, cols, bits}
}

// Constant makes a tensor that has no gradient: a mask, an index, a statistic.
func (b *Builder) Constant(rows, cols, bits int) Value {
	return Value{b.Graph.NewTensor(ir.Tensor{Bytes: Bytes(int64(rows)*int64(cols), bits), Constant: true}), rows, cols, bits}
}

// Bytes is the size of some values together.
func (b *Builder) Bytes(vs ...Value) (n int64) {
	for _, v := range vs {
		n += b.Graph.Tensors[v.ID].Bytes
	}
	return n
}

// Emit appends op. The pointer it returns holds until the next call.
func (b *Builder) Emit(op ir.Op, reads []Value, writes ...Value) *ir.Op {
	op.Unit, op.Owner, op.Place, op.Scope, op.Modules = b.unit, b.Owner, b.place, b.scope, b.modules
	op.Reads, op.Writes = b.list(reads), b.list(writes)
	op.Weight.Frozen = b.frozen || op.Weight.Vocabulary && b.Tuning.FrozenTable
	op.Weight.Group = cmp.Or(op.Weight.Group, ir.DP)
	SetBits(&op, cmp.Or(int(op.Bits), Half))
	b.Graph.Ops = append(b.Graph.Ops, op)
	return b.Last()
}

// SetBits gives op the type of its operands.
func SetBits(op *ir.Op, bits int) { op.Bits, op.Width = uint8(bits), Ceil(bits, Byte) }

// Last is the op that was appended last.
func (b *Builder) Last() *ir.Op { return &b.Graph.Ops[len(b.Graph.Ops)-1] }

func (b *Builder) list(vs []Value) []ir.TensorID {
	if cap(b.ids)-len(b.ids) < len(vs) {
		b.ids = make([]ir.TensorID, 0, max(256, len(vs)))
	}
	first := len(b.ids)
	for _, v := range vs {
		b.ids = append(b.ids, v.ID)
	}
	return b.ids[first:len(b.ids):len(b.ids)]
}

// Vector appends a kernel that makes one pass over what it reads and writes.
func (b *Builder) Vector(kind ir.Kind, name string, reads []Value, writes ...Value) *ir.Op {
	shape := ir.Shape{M: writes[0].Rows, N: writes[0].Cols}
	return b.Emit(ir.Op{
		Kind: kind, Name: name, Shape: shape, FLOPs: kind.Info().Work * int64(shape.M) * int64(shape.N),
		Bytes: b.Bytes(reads...) + b.Bytes(writes...),
	}, reads, writes...)
}

// Elementwise is a vector op whose result has the shape of its first operand.
func (b *Builder) Elementwise(kind ir.Kind, name string, reads ...Value) Value {
	y := b.Value(reads[0].Rows, reads[0].Cols)
	b.Vector(kind, name, reads, y)
	return y
}

// Drop is dropout, with the mask that it keeps, if the job has any.
func (b *Builder) Drop(name string, x Value) Value {
	if !b.Dropout {
		return x
	}
	y := b.Value(x.Rows, x.Cols)
	b.Vector(ir.Dropout, name, []Value{x}, y, b.Constant(x.Rows, x.Cols, Byte))
	return y
}

// Collective appends a transfer of x among group, whose result has the given rows.
func (b *Builder) Collective(kind ir.Kind, name string, group ir.Group, x Value, rows int, after ...Value) Value {
	y := b.Tensor(rows, x.Cols, x.Bits)
	b.Graph.Tensors[y.ID].Constant = b.Graph.Tensors[x.ID].Constant
	op := b.Emit(ir.Op{Kind: kind, Name: name, Group: group, Bytes: max(b.Bytes(x), b.Bytes(y))}, append([]Value{x}, after...), y)
	if x.Bits < Half { // gradients travel in half precision
		op.BackBytes = Bytes(int64(max(x.Rows, rows))*int64(x.Cols), Half)
		if b.Quantized.GathersWide {
			op.Bytes = op.BackBytes
		}
	}
	return y
}

// Ceil is a / b, rounded up.
func Ceil(a, b int) int { return (a + b - 1) / b }
