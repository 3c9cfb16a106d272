package graph

import "github.com/pipec-dev/pipec/ir"

// Tuning says which weights are trained. The zero value trains all of them.
type Tuning struct {
	Frozen                         uint8 // a bit for each ir.UnitKind whose own weights are not
	FrozenTable                    bool  // nor is the head's matrix, which is the embedding's
	FrozenEncoder, FrozenProjector bool  // of images
	Rank                           int   // of the LoRA adapters
	Targets                        Targets
	PerExpert                      bool // each expert has adapters of its own; otherwise a device's experts share them
}

// Freezes reports whether the units of a kind keep their weights as they are.
func (t Tuning) Freezes(kind ir.UnitKind) bool { return t.Frozen&(1<<kind) != 0 }

// Targets is a set of the matmuls of a layer that can have an adapter.
type Targets uint8

// The targets.
const (
	MixerIn Targets = 1 << iota // every projection of a mixer but its last
	MixerOut
	MLPUp
	MLPDown
	ExpertUp // routed and shared
	ExpertDown
)

// targetOf returns the target that a matmul is. Routers, gates and whatever is outside a layer are none.
func (b *Builder) targetOf(l Linear) Targets {
	switch mixer := b.scope == ir.MixerScope || b.scope == ir.MambaScope; {
	case l.adapter || b.Owner.Kind != ir.LayerUnit && b.Owner.Kind != ir.MTPUnit:
		return 0
	case mixer && l.split == ir.SplitInputs:
		return MixerOut
	case mixer:
		return MixerIn
	}
	return l.Target
}

// withAdapter returns what a matmul of x to so many columns reads: x and, if it has a LoRA adapter, that one's result.
// The adapter's two matrices are split over the TP ranks as Megatron-Bridge's are, with a collective of width Rank between them.
func (b *Builder) withAdapter(l Linear, x Value, cols int) []Value {
	t := &b.Tuning
	if t.Targets&b.targetOf(l) == 0 {
		return []Value{x}
	}
	defer b.Freeze(false)()
	multiply := func(suffix string, inputs int, x Value, cols int) Value {
		part, y := Linear{Name: l.Name + suffix, Inputs: inputs, Waste: l.Waste, adapter: true}, b.Value(x.Rows, cols)
		if t.PerExpert {
			part.Experts = l.Experts
		}
		b.Matmul(part, x, y)
		if l.Experts > 0 {
			b.Last().Weight.Group = ir.ExpertDP
		}
		return y
	}
	var delta Value
	switch {
	case b.TP > 1 && l.split == ir.SplitOutputs:
		share := multiply("/lora_a", l.Inputs, x, Ceil(t.Rank, b.TP))
		if !b.SequenceParallel {
			b.Last().Group = ir.TP
		}
		low := b.Value(x.Rows, t.Rank)
		b.Emit(ir.Op{Kind: ir.AllGather, Name: l.Name + "/lora_gather", Group: ir.TP, Bytes: b.Bytes(low)}, []Value{share}, low)
		delta = multiply("/lora_b", 0, low, cols)
	case b.TP > 1 && l.split == ir.SplitInputs:
		low := b.Collective(ir.AllReduce, l.Name+"/lora_reduce", ir.TP, multiply("/lora_a", l.Inputs, x, t.Rank), x.Rows)
		delta = multiply("/lora_b", 0, low, Ceil(cols, b.TP))
		b.Last().Group = ir.TP
	default:
		delta = multiply("/lora_b", 0, multiply("/lora_a", l.Inputs, x, t.Rank), cols)
	}
	// One pass scales the result and another adds it to the matmul's: five tensors' bytes in all.
	delta = b.Elementwise(ir.Add, l.Name+"/lora_add", delta)
	b.Last().Bytes, b.Last().Pieces = 5*b.Bytes(delta), 2
	return []Value{x, delta}
}

// withoutGradient marks the forward tensors that no trained weight leads to. Backward ends at them.
func withoutGradient(c *Config, g *ir.Graph) []bool {
	none := make([]bool, len(g.Tensors))
	for i := range g.Ops {
		op := &g.Ops[i]
		leads := c.Tuning == Tuning{} || op.Kind == ir.Receive || op.Trains()
		for _, t := range op.Reads {
			leads = leads || !none[t]
		}
		for _, t := range op.Writes {
			none[t] = !leads || g.Tensors[t].Constant
		}
	}
	return none
}
