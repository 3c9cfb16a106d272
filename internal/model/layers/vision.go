package layers

import (
	"strconv"
	"strings"

	"github.com/pipec-dev/pipec/internal/model/graph"
	"github.com/pipec-dev/pipec/internal/model/module"
	"github.com/pipec-dev/pipec/ir"
)

// Vision is a vision transformer and its projector. The zero value is none. It has the text
// model's TP and no CP, as in Megatron-Bridge, so every CP rank encodes all the images.
type Vision struct {
	Layers, Hidden     int
	Layer              Layer // with Attention as its mixer
	Window, FullLayers int   // all other layers attend within windows of so many patches
	Patch, Positions   int
	PatchBias          bool
	InputNorm          bool
	Merge              int
	Projector          string // its steps, parted by commas
	Deepstack          int
}

// Step is one step of a projector.
type Step struct {
	Word         string // rms_norm, layer_norm, activation, merge or pool; or for a matrix hidden, square or ""
	Width        int    // of a matrix whose Word is ""
	Bias, Swiglu bool
}

// ParseStep reads a step as a job file writes it.
func ParseStep(word string) (s Step, ok bool) {
	const widest = 1 << 22
	word, option, optioned := strings.Cut(word, "+")
	s = Step{Word: word, Bias: option == "bias", Swiglu: option == "swiglu"}
	switch word {
	case "rms_norm", "layer_norm", "activation", "merge", "pool":
		return s, !optioned
	case "hidden", "square":
	default:
		width, err := strconv.Atoi(word)
		if err != nil || width < 1 || width > widest {
			return s, false
		}
		s.Word, s.Width = "", width
	}
	return s, !optioned || s.Bias || s.Swiglu
}

// encode returns the images' tokens: one set for the input, and one from each deepstack projector.
func (v Vision) encode(b *builder, hidden int) []value {
	if v.Layers == 0 {
		return nil
	}
	c := *b.Config
	c.MicroBatch, c.Seq, c.CP = max(1, b.MicroBatch*b.Images), max(b.Patches, v.Merge), 1
	c.SequenceParallel, c.Dropout, c.Quantized, c.Documents = false, false, graph.Numerics{}, nil
	if b.Images == 0 { // no gradient reaches it, so it is held as frozen weights are
		defer b.Freeze(true)()
		defer b.In(module.Vision)()
		defer b.Within(ir.VisionScope)()
		scratch, weights := graph.New(&c, 0, 0), int64(0)
		v.forward(scratch, hidden)
		for _, op := range scratch.Graph.Ops {
			weights += op.Params
		}
		b.Emit(ir.Op{Kind: ir.Opaque, Name: "vision/held", Params: weights}, nil)
		return nil
	}
	first := len(b.Graph.Ops)
	restore := b.With(&c)
	tokens := v.forward(b, hidden)
	restore()
	for i := range b.Graph.Ops[first:] {
		op := &b.Graph.Ops[first+i]
		op.Name, op.Scope, op.ModelFLOPs = "vision/"+op.Name, ir.VisionScope, op.ModelFLOPs/float64(b.CP)
	}
	return tokens
}

func (v Vision) forward(b *builder, hidden int) (tokens []value) {
	defer b.Freeze(b.Tuning.FrozenEncoder)()
	pixels, x := b.Constant(b.Tokens, v.Patch, graph.Half), b.Value(b.Tokens, v.Hidden)
	b.Vector(ir.Cast, "pixels", nil, pixels)
	b.Matmul(graph.Linear{Name: "patches", Bias: v.PatchBias, Waste: b.Copies(b.Tokens)}, pixels, x)
	if v.Positions > 0 {
		x = b.Elementwise(ir.Add, "add", x, lookup(b, "positions", b.Tokens, v.Positions, v.Hidden, true))
	}
	if v.InputNorm {
		x = v.Layer.Norm.over(b, "norm", x, x.Cols)
	}
	// within names the ops that a part appends, and gives them modules in place of the text layers'.
	within := func(path string, modules uint16, part func()) {
		first := len(b.Graph.Ops)
		part()
		for i := range b.Graph.Ops[first:] {
			op := &b.Graph.Ops[first+i]
			op.Name, op.Modules = path+"/"+op.Name, modules
		}
	}
	for i := range v.Layers {
		within("layer"+strconv.Itoa(i), module.Vision, func() { x = v.layer(b, i).forward(b, x) })
		b.Last().Modules = 0                                                            // the layer's output is kept, and the next is rebuilt from that
		for len(tokens) < (i+1)*(v.Deepstack+1)/v.Layers && len(tokens) < v.Deepstack { // at even distances
			within("deepstack"+strconv.Itoa(len(tokens)), 0, func() { tokens = append(tokens, v.project(b, x, hidden, true)) })
		}
	}
	within("projector", 0, func() { tokens = append(tokens, v.project(b, x, hidden, false)) })
	return tokens
}

// layer returns the encoder's layer i. Those with no window are at even distances, and end with the last.
func (v Vision) layer(b *builder, i int) Layer {
	l, a := v.Layer, v.Layer.Mixer.(Attention)
	a.Heads = graph.Ceil(a.Heads, b.TP) * b.TP // only an encoder that is never run can fail to divide
	a.KVHeads = a.Heads
	if (i+1)*v.FullLayers/v.Layers == i*v.FullLayers/v.Layers {
		a.Window = v.Window
	}
	l.Mixer = a
	return l
}

// project runs the projector's steps, on every TP rank. A deepstack projector merges before all else.
func (v Vision) project(b *builder, x value, hidden int, mergeFirst bool) value {
	defer b.Freeze(b.Tuning.FrozenProjector)()
	merge := func(x value) value {
		x.Rows, x.Cols = graph.Ceil(x.Rows, v.Merge), x.Cols*v.Merge
		return x
	}
	if mergeFirst {
		x = merge(x)
	}
	for i, word := range strings.Split(v.Projector, ",") {
		step, _ := ParseStep(word) // the job's decoder has checked it
		name := strconv.Itoa(i)
		switch step.Word {
		case "merge", "pool":
			if !mergeFirst && step.Word == "pool" {
				x = pool(b, "pool", v.Merge, x.Cols, x)
			} else if !mergeFirst {
				x = merge(x)
			}
		case "rms_norm", "layer_norm":
			x = Norm{Bias: step.Word == "layer_norm"}.over(b, "norm"+name, x, x.Cols)
		case "activation":
			x = b.Elementwise(ir.Activation, "activation"+name, x)
		default:
			gate := MLP{Gated: step.Swiglu}
			y := b.Value(x.Rows, gate.gates()*map[string]int{"hidden": hidden, "square": x.Cols, "": step.Width}[step.Word])
			b.Matmul(graph.Linear{Name: "linear" + name, Bias: step.Bias, Waste: float64(b.TP)}, x, y)
			x = y
			if step.Swiglu {
				x = gate.activation(b, "activation"+name, y, module.Activation)
			}
		}
	}
	return x
}
