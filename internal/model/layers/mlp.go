package layers

import (
	"github.com/pipec-dev/pipec/internal/model/graph"
	"github.com/pipec-dev/pipec/internal/model/module"
	"github.com/pipec-dev/pipec/ir"
)

// MLP is a dense feed-forward block.
type MLP struct {
	Width int
	Gated bool // it has three matrices, not two
	Bias  bool
}

func (MLP) name() string { return "mlp" }

func (m MLP) limits() []Limit { return []Limit{{Key: "model.ffn", Size: m.Width}} }

func (m MLP) forward(b *builder, x value) value {
	defer b.In(module.MLP)()
	return m.matmuls(b, "mlp", x, module.Activation, graph.MLPUp, graph.MLPDown)
}

// matmuls is the block, with its activation in the modules given, and its matmuls as those targets of LoRA.
func (m MLP) matmuls(b *builder, path string, x value, in uint16, first, second graph.Targets) value {
	width := graph.Ceil(m.Width, b.TP)
	l := graph.Linear{Name: path + "/up", Bias: m.Bias, Target: first, Waste: graph.Padding(width, b.TP, m.Width)}
	up := b.Value(b.Tokens, width*m.gates())
	b.Column(l, b.Cast(l.Name, x), up)
	l.Name, l.Target = path+"/down", second
	return b.Row(l, m.activation(b, path+"/activation", up, in), x.Cols)
}

// gates is how many matrices lie side by side in the first matmul.
func (m MLP) gates() int {
	if m.Gated {
		return 2
	}
	return 1
}

func (m MLP) activation(b *builder, name string, x value, in uint16) value {
	defer b.In(in)()
	y := b.Value(x.Rows, x.Cols/m.gates())
	b.Vector(ir.Activation, name, []value{x}, y)
	return y
}
