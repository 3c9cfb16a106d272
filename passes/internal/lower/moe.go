package lower

import (
	"math"

	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/ir/spec"
)

// Dispatchers lists the ways of taking tokens to their experts.
var Dispatchers = []string{"alltoall", "allgather", "hierarchical", "deepep"}

// routing is what the router decided for this device's tokens.
type routing struct {
	probs  value // each token's weights for its experts
	counts value // the tokens bound for each expert
}

func (b *builder) moe(x value) value {
	defer b.in(spec.Experts)()
	whole, sliced := x, !b.p.SequenceParallel && b.p.TP > 1
	if sliced { // the TP ranks have the same tokens, so each routes its share
		x = b.value(ceil(x.rows, b.p.TP), x.cols)
		b.vector(ir.Permute, "moe/slice", []value{whole}, x).Group = ir.TP
	}
	r := b.route(x)
	var y []value
	switch {
	case b.p.ExpertRanks() == 1 || b.Dispatch == "allgather":
		y = append(y, b.allGatherDispatch(x, r))
	case b.Dispatch == "hierarchical":
		y = append(y, b.hierarchicalDispatch(x, r))
	case b.Dispatch == "deepep":
		y = b.deepEPDispatch(x, r)
	default:
		y = append(y, b.allToAllDispatch(x, r))
	}
	if sliced {
		y = []value{b.collective(ir.AllGather, "moe/unslice", ir.TP, y[0], whole.rows, y[1:]...)}
	}
	if b.m.MoE.SharedFFN > 0 {
		y = append(y, b.sharedExperts(whole))
	}
	if len(y) == 1 {
		return y[0]
	}
	return b.elementwise(ir.Add, "moe/sum", y...)
}

func (b *builder) route(x value) routing {
	moe := b.m.MoE
	logits := b.value(x.rows, moe.Experts)
	b.matmul(linear{name: "moe/router", bias: moe.RouterBias, waste: b.copies(x.rows)}, x, logits)
	r := routing{probs: b.tensor(x.rows, moe.TopK, single, false), counts: b.constant(1, moe.Experts, single)}
	op := b.vector(ir.Route, "moe/route", []value{logits}, r.probs, r.counts)
	op.Shape.N = moe.Experts
	op.FLOPs = vectorWork[ir.Route] * int64(x.rows) * int64(moe.Experts)
	return r
}

func (b *builder) sharedExperts(x value) value {
	y := b.mlp("moe/shared", x, b.m.MoE.SharedFFN)
	if b.m.MoE.SharedGate {
		gate := b.value(x.rows, 1)
		b.matmul(linear{name: "moe/shared/gate", waste: b.copies(x.rows)}, x, gate)
		y = b.elementwise(ir.Activation, "moe/shared/scale", y, gate)
	}
	return y
}

// sizes is the host's knowledge of how many tokens each expert gets, which it learns
// from the tensor given. Under drop-and-pad the sizes are fixed, and it need not wait.
func (b *builder) sizes(from value) value {
	if b.t.Routing.Capacity > 0 {
		return from
	}
	known := b.constant(0, 0, 0)
	b.emit(ir.Op{Kind: ir.Sync, Name: "moe/sync"}, []value{from}, known)
	return known
}

// exchangedSizes is sizes, where each device must first hear from the rest of its group.
func (b *builder) exchangedSizes(r routing) value {
	if b.t.Routing.Capacity > 0 {
		return r.counts
	}
	return b.sizes(b.collective(ir.AllGather, "moe/counts", ir.EP, r.counts, b.p.ExpertRanks()))
}

// gatheredSizes is sizes, where the routing map has travelled with the gathered tokens.
func (b *builder) gatheredSizes(gathered value, r routing) value {
	if b.t.Routing.Capacity > 0 {
		return r.counts
	}
	if op := b.last(); op.Kind == ir.AllGather && op.Writes[0] == gathered.id {
		routes := b.constant(1, b.m.MoE.Experts, single)
		op.Writes = append(op.Writes, routes.id)
		return b.sizes(routes)
	}
	return b.sizes(r.counts)
}

// busiest is the rows that reach the busiest device's experts, when each device routes the given tokens.
func (b *builder) busiest(tokens int) int {
	return int(math.Ceil(float64(tokens*b.m.MoE.TopK) * b.Load))
}

// allToAllDispatch sends a copy of a token straight to each of its experts.
func (b *builder) allToAllDispatch(x value, r routing) value {
	sizes := b.exchangedSizes(r)
	sent := b.permute(x, x.rows*b.m.MoE.TopK, sizes)
	return b.unpermute(b.exchange(ir.EP, sent, x.rows, sizes), r, b.value(x.rows, x.cols))
}

// hierarchicalDispatch gathers all tokens between nodes, keeps those bound for
// this node, and delivers them by an all-to-all inside it.
func (b *builder) hierarchicalDispatch(x value, r routing) value {
	all := b.gather("moe/dispatch_outer", ir.EPOuter, x, b.EPNodes)
	sizes := b.gatheredSizes(all, r)
	sent := b.permute(all, x.rows*b.m.MoE.TopK, sizes)
	var y value
	if b.p.ExpertRanks() > b.EPNodes {
		y = b.exchange(ir.EPInner, sent, x.rows, sizes)
	} else {
		y = b.localExperts(sent, x.rows, sizes)
	}
	y = b.unpermute(y, r, b.value(all.rows, x.cols))
	return b.scatter("moe/combine_outer", ir.EPOuter, y, b.EPNodes)
}

// allGatherDispatch gives every device every token, and each picks those of its experts.
func (b *builder) allGatherDispatch(x value, r routing) value {
	ranks, etp := b.p.ExpertRanks(), b.p.ETP
	all := b.gather("moe/dispatch", ir.EP, b.gather("moe/etp_gather", ir.ETP, x, etp), ranks)
	picked := b.permute(all, b.busiest(x.rows)*etp, b.gatheredSizes(all, r))
	y := b.unpermute(b.experts(picked, x.rows), r, b.value(all.rows, x.cols))
	return b.scatter("moe/etp_reduce", ir.ETP, b.scatter("moe/combine", ir.EP, y, ranks), etp)
}

// deepEPDispatch sends one copy of a token to each node that has an expert of its,
// and there forwards one to each such device. One kernel pipelines the two hops,
// so they are written as running at once.
func (b *builder) deepEPDispatch(x value, r routing) []value {
	sizes := b.exchangedSizes(r)
	copies := func(parts int) int64 {
		return int64(float64(x.rows) * b.Load * partsHit(b.m.MoE, parts) * float64(x.cols))
	}
	hops := func(name string, from value, rows int, forward, backward int64) []value {
		out := []value{b.value(rows, x.cols)}
		hop := func(name string, group ir.Group, elements int64, to value) *ir.Op {
			op := ir.Op{Kind: ir.AllToAll, Name: name, Group: group, Bytes: elements * forward, BackBytes: elements * backward}
			return b.emit(op, []value{from, sizes}, to)
		}
		switch ranks := b.p.ExpertRanks(); b.EPNodes {
		case 1:
			hop(name+"_inner", ir.EPInner, copies(ranks), out[0])
		case ranks:
			hop(name+"_outer", ir.EPOuter, copies(ranks), out[0])
		default:
			out = append(out, b.value(0, 0))
			hop(name+"_inner", ir.EPInner, copies(ranks), out[1]).Async = true
			hop(name+"_outer", ir.EPOuter, copies(b.EPNodes), out[0])
		}
		return out
	}
	// Tokens travel to the experts in the training precision, and so do gradients; sums come back in half.
	width, arrived := int64(Width(b.t.DType)), int(copies(b.p.ExpertRanks()))/x.cols
	leave := b.in(spec.Permute)
	got := hops("moe/dispatch", x, arrived, width, half)
	leave()
	y := b.localExperts(b.permute(got[0], b.busiest(x.rows), got[1:]...), x.rows)
	y = b.unpermute(y, r, b.value(arrived, x.cols))
	if b.t.FusedKernels { // the probabilities travel with the tokens and weigh the activation, so the results are not kept
		b.last().Kind = ir.Permute
	}
	return hops("moe/combine", y, x.rows, half, width)
}

// partsHit is how many of the equal parts of the experts a token's own fall in, on average.
func partsHit(moe *spec.MoE, parts int) float64 {
	miss, others := 1.0, float64(moe.Experts-moe.Experts/parts)
	for i := range moe.TopK {
		miss *= max(0, others-float64(i)) / float64(moe.Experts-i)
	}
	return float64(parts) * (1 - miss)
}

func (b *builder) gather(name string, group ir.Group, x value, members int) value {
	if members == 1 {
		return x
	}
	defer b.in(spec.Permute)()
	return b.collective(ir.AllGather, name, group, x, x.rows*members)
}

func (b *builder) scatter(name string, group ir.Group, x value, members int) value {
	if members == 1 {
		return x
	}
	return b.collective(ir.ReduceScatter, name, group, x, x.rows/members)
}

// exchange takes sent to the experts of group and brings their results back.
func (b *builder) exchange(group ir.Group, sent value, tokens int, sizes value) value {
	suffix := ""
	if group == ir.EPInner {
		suffix = "_inner"
	}
	leave := b.in(spec.Permute)
	got := b.collective(ir.AllToAll, "moe/dispatch"+suffix, group, sent, b.busiest(tokens), sizes)
	leave()
	return b.collective(ir.AllToAll, "moe/combine"+suffix, group, b.localExperts(got, tokens, sizes), sent.rows)
}

// localExperts runs this device's experts on the rows that have reached it. They
// arrive by sender, so they are sorted by expert first, unless they were sorted here.
func (b *builder) localExperts(x value, tokens int, unsorted ...value) value {
	x = b.gather("moe/etp_gather", ir.ETP, x, b.p.ETP)
	if len(unsorted) == 0 || b.m.MoE.Experts == b.p.ExpertRanks() {
		return b.scatter("moe/etp_reduce", ir.ETP, b.experts(x, tokens), b.p.ETP)
	}
	leave := b.in(spec.Permute)
	x = b.elementwise(ir.Permute, "moe/sort", x)
	leave()
	y := b.elementwise(ir.Permute, "moe/unsort", b.experts(x, tokens))
	return b.scatter("moe/etp_reduce", ir.ETP, y, b.p.ETP)
}

// experts is the grouped MLP over x, when each device routes the given tokens.
func (b *builder) experts(x value, tokens int) value {
	moe := b.m.MoE
	width := ceil(moe.FFN, b.p.ETP)
	even := float64(tokens*moe.TopK*b.p.ETP) / b.copies(tokens)
	l := linear{
		name: "moe/experts/up", bias: b.m.MLPBias, experts: moe.Experts / b.p.ExpertRanks(),
		waste: float64(x.rows) / even * padding(width, b.p.ETP, moe.FFN),
	}
	up, y := b.value(x.rows, width*b.gates()), b.value(x.rows, x.cols)
	leave := b.in(spec.Permute)
	x = b.cast(l.name, x)
	leave()
	b.matmul(l, x, up)
	l.name = "moe/experts/down"
	act := b.activation("moe/experts/activation", up)
	b.matmul(l, b.cast(l.name, act), y)
	return y
}

// permute copies rows of x into the order of their experts.
func (b *builder) permute(x value, rows int, after ...value) value {
	defer b.in(spec.Permute)()
	if !b.t.FusedKernels {
		// The order comes from a sort of the routing map: eight bytes a key, and one pass for each byte.
		order := b.constant(rows, 1, 8)
		b.vector(ir.Route, "moe/argsort", after, order).Bytes = 2 * 8 * b.bytes(order)
		after = []value{order}
	}
	y := b.value(rows, x.cols)
	op := b.vector(ir.Permute, "moe/permute", append([]value{x}, after...), y)
	op.Bytes = 2 * b.bytes(y)
	if !b.t.FusedKernels { // its backward adds each row into a zeroed buffer
		op.BackBytes = 3*b.bytes(y) + b.bytes(x)
	}
	return y
}

// unpermute sums each token's results into out, weighted by its routing probabilities.
// The gradient of those needs x, which is what swapping probs moves to the host.
func (b *builder) unpermute(x value, r routing, out value) value {
	leave := b.in(spec.Probs)
	if b.t.FusedKernels {
		b.vector(ir.Unpermute, "moe/unpermute", []value{x, r.probs}, out)
		leave()
		return out
	}
	x = b.elementwise(ir.Unpermute, "moe/weigh", x, r.probs)
	leave()
	op := b.vector(ir.Permute, "moe/unpermute", []value{x}, out)
	op.Bytes, op.BackBytes = 3*b.bytes(x)+b.bytes(out), 2*b.bytes(x)
	return out
}
