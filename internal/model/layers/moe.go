package layers

import (
	"github.com/pipec-dev/pipec/internal/model/graph"
	"github.com/pipec-dev/pipec/internal/model/module"
	"github.com/pipec-dev/pipec/ir"
)

// MoE is a mixture of experts.
type MoE struct {
	Experts, TopK int
	Expert        MLP
	Shared        MLP // of width 0 if there are no shared experts
	SharedGate    bool
	RouterBias    bool
	Latent        int // the width at which tokens travel and experts work, if not the stream's
	LatentNorm    bool
	Idle          int  // more outputs of the router, for experts that return their input
	BranchNorms   bool // Gemma 4's: the router, the experts and the shared experts have norms of their own
}

func (MoE) name() string { return "moe" }

func (m MoE) limits() []Limit { return []Limit{{Key: "model.moe.shared_ffn", Size: m.Shared.Width}} }

// routing is what the router decided for this device's tokens.
type routing struct {
	probs  value // each token's weights for its experts
	counts value // the tokens bound for each expert
}

func (m MoE) forward(b *builder, x value) value {
	defer b.In(module.Experts)()
	whole, sliced := x, !b.SequenceParallel && b.TP > 1 && !staysPut(b)
	if sliced { // the TP ranks have the same tokens, so each routes its share
		x = b.Value(graph.Ceil(x.Rows, b.TP), x.Cols)
		b.Vector(ir.Permute, "moe/slice", []value{whole}, x).Group = ir.TP
	}
	y := m.routed(b, x)
	if sliced {
		y = []value{b.Collective(ir.AllGather, "moe/unslice", ir.TP, y[0], whole.Rows, y[1:]...)}
	}
	if m.Shared.Width > 0 {
		y = append(y, m.sharedExperts(b, whole))
	}
	if len(y) == 1 {
		return y[0]
	}
	return b.Elementwise(ir.Add, "moe/sum", y...)
}

// routed returns the routed experts' result, and then anything else that its reader must wait for.
func (m MoE) routed(b *builder, x value) []value {
	width, r := x.Cols, m.route(b, x)
	if m.BranchNorms {
		x = Norm{}.over(b, "moe/experts/norm", x, width)
	}
	if m.Latent > 0 {
		x = copied(b, "moe/latent_down", b.Cast("moe/latent_down", x), m.Latent)
	}
	y := (&dispatcher{b, m}).dispatch(x, r)
	if m.Latent == 0 && !m.BranchNorms {
		return y
	}
	out := y[0]
	if len(y) > 1 {
		out = b.Elementwise(ir.Add, "moe/arrive", y...)
	}
	if m.LatentNorm || m.BranchNorms {
		out = Norm{}.over(b, "moe/experts/post_norm", out, out.Cols)
	}
	if m.Latent > 0 {
		out = copied(b, "moe/latent_up", b.Cast("moe/latent_up", out), width)
	}
	return []value{out}
}

func (m MoE) route(b *builder, x value) routing {
	defer b.Within(ir.RouterScope)()
	if m.BranchNorms {
		x = Norm{}.over(b, "moe/router_norm", x, x.Cols)
		b.Last().Params += int64(m.Experts) // a scale for each expert
	}
	logits := b.Value(x.Rows, m.Experts+m.Idle)
	b.Matmul(graph.Linear{Name: "moe/router", Bias: m.RouterBias, Waste: b.Copies(x.Rows)}, x, logits)
	r := routing{probs: b.Tensor(x.Rows, m.TopK, graph.Single), counts: b.Constant(1, m.Experts, graph.Single)}
	op := b.Vector(ir.Route, "moe/route", []value{logits}, r.probs, r.counts)
	op.Shape.N = m.Experts
	op.FLOPs = ir.Route.Info().Work * int64(x.Rows) * int64(m.Experts)
	if b.LossScope != ir.NoGroup { // the forward waits for the sum
		b.Collective(ir.AllReduce, "moe/loss_counts", b.LossScope, r.counts, 1)
	}
	return r
}

func (m MoE) sharedExperts(b *builder, x value) value {
	defer b.Within(ir.SharedScope)()
	activation := uint16(module.Activation)
	if b.KeepsSharedActivation {
		activation = 0
	}
	y := m.Shared.matmuls(b, "moe/shared", x, activation, graph.ExpertUp, graph.ExpertDown)
	if m.BranchNorms {
		y = Norm{}.over(b, "moe/shared/post_norm", y, y.Cols)
	}
	if m.SharedGate {
		gate := b.Value(x.Rows, 1)
		b.Matmul(graph.Linear{Name: "moe/shared/gate", Waste: b.Copies(x.Rows)}, x, gate)
		y = b.Elementwise(ir.Activation, "moe/shared/scale", y, gate)
	}
	return y
}

// experts is the grouped MLP over x, when each device routes the given tokens.
func (m MoE) experts(b *builder, x value, tokens int) value {
	width, local := graph.Ceil(m.Expert.Width, b.ETP), graph.Ceil(m.Experts, b.EP)
	even := float64(tokens*m.TopK*b.ETP) / b.Copies(tokens)
	l := graph.Linear{Bias: m.Expert.Bias, Experts: local, Waste: float64(x.Rows) / even * graph.Padding(width, b.ETP, m.Expert.Width)}
	multiply := func(name string, target graph.Targets, x, y value) {
		l.Name, l.Target = name, target
		b.Matmul(l, x, y)
		b.Unvisited += float64(b.Last().Params/int64(max(local, 1))) * float64(m.Experts-m.TopK)
	}
	up, y := b.Value(x.Rows, width*m.Expert.gates()), b.Value(x.Rows, x.Cols)
	leave := b.In(module.Permute)
	x = b.Cast("moe/experts/up", x)
	leave()
	multiply("moe/experts/up", graph.ExpertUp, x, up)
	if b.Quantized.Compressed {
		up = b.CastTo("moe/experts/activation", up, graph.Byte)
	}
	multiply("moe/experts/down", graph.ExpertDown, b.Cast("moe/experts/down", m.Expert.activation(b, "moe/experts/activation", up, module.Activation)), y)
	if m.Expert.Bias && b.WeighsActivation {
		return weighedBias(b, y)
	}
	return y
}

// weighedBias adds each expert's bias times its tokens' routing weights. Megatron does that in plain
// PyTorch and in fp32, expert by expert, and then joins the parts and casts them (_apply_bias in moe/experts.py).
func weighedBias(b *builder, y value) value {
	const forward, backward = 4 + 10 + 8 + 6, 6 + 6 + 4 + 12 + 12 // bytes for each number
	y = b.Elementwise(ir.Permute, "moe/experts/bias", y)
	op, n := b.Last(), int64(y.Rows)*int64(y.Cols)
	op.Bytes, op.BackBytes = forward*n, backward*n
	return y
}
