package layers

import (
	"math"

	"github.com/pipec-dev/pipec/internal/model/graph"
	"github.com/pipec-dev/pipec/internal/model/module"
	"github.com/pipec-dev/pipec/ir"
)

// Dispatchers lists the ways of taking tokens to their experts.
var Dispatchers = []string{"alltoall", "allgather", "hierarchical", "deepep", "hybridep"}

// dispatcher takes a MoE's tokens to their experts, and brings the results back.
type dispatcher struct {
	*builder
	moe MoE
}

// dispatch returns the experts' weighted sum for each row of x, and then anything else that its reader must wait for.
func (b *dispatcher) dispatch(x value, r routing) []value {
	switch {
	case staysPut(b.builder):
		return []value{b.inPlaceDispatch(x, r)}
	case b.Dispatch == LowLatency:
		return []value{b.lowLatencyDispatch(x, r)}
	case b.EP == 1 || b.Dispatch == "allgather":
		return []value{b.allGatherDispatch(x, r)}
	case b.Dispatch == "hierarchical":
		return []value{b.hierarchicalDispatch(x, r)}
	case b.Dispatch == "deepep":
		return b.twoHopDispatch(x, r, b.exchangedSizes(r))
	case b.Dispatch == "hybridep":
		return b.twoHopDispatch(x, r, b.sharedRoutes(x, r))
	}
	return []value{b.allToAllDispatch(x, r)}
}

// sizes is the host's knowledge of how many tokens each expert gets, which it learns
// from the tensor given. Under drop-and-pad the sizes are fixed, and it need not wait.
func (b *dispatcher) sizes(from value) value {
	if b.FixedSizes {
		return from
	}
	known := b.Constant(0, 0, graph.Byte)
	b.Emit(ir.Op{Kind: ir.Sync, Name: "moe/sync"}, []value{from}, known)
	return known
}

// exchangedSizes is sizes, where each device must first hear from the rest of its group.
func (b *dispatcher) exchangedSizes(r routing) value {
	if b.FixedSizes {
		return r.counts
	}
	return b.sizes(b.Collective(ir.AllGather, "moe/counts", ir.EP, r.counts, b.EP))
}

// sharedRoutes is sizes under HybridEP, which gathers the whole group's routing map, a byte for each token
// and expert. Each device then knows where its tokens land, and writes them there with no handshake.
func (b *dispatcher) sharedRoutes(x value, r routing) value {
	routes := b.Constant(x.Rows*b.EP, b.moe.Experts, graph.Byte)
	b.Emit(ir.Op{Kind: ir.AllGather, Name: "moe/routes", Group: ir.EP, Bytes: b.Bytes(routes)}, []value{r.counts}, routes)
	sizes := b.Constant(1, b.moe.Experts, graph.Single)
	b.Vector(ir.Cast, "moe/scan", []value{routes}, sizes)
	return sizes
}

// gatheredSizes is sizes, where the routing map has travelled with the gathered tokens.
func (b *dispatcher) gatheredSizes(gathered value, r routing) value {
	if b.FixedSizes {
		return r.counts
	}
	if op := b.Last(); op.Kind == ir.AllGather && op.Writes[0] == gathered.ID {
		routes := b.Constant(1, b.moe.Experts, graph.Single)
		op.Writes = append(op.Writes, routes.ID)
		return b.sizes(routes)
	}
	return b.sizes(r.counts)
}

// busiest is the rows that reach the busiest device's experts, when each device routes the given tokens.
func (b *dispatcher) busiest(tokens int) int {
	return int(math.Ceil(float64(tokens*b.moe.TopK) * b.Load))
}

// allToAllDispatch sends a copy of a token straight to each of its experts.
func (b *dispatcher) allToAllDispatch(x value, r routing) value {
	sizes := b.exchangedSizes(r)
	sent := b.permute(x, x.Rows*b.moe.TopK, sizes)
	return b.unpermute(b.exchange(ir.EP, sent, x.Rows, sizes), r, b.Value(x.Rows, x.Cols))
}

// hierarchicalDispatch gathers all tokens between nodes, keeps those bound for
// this node, and delivers them by an all-to-all inside it.
func (b *dispatcher) hierarchicalDispatch(x value, r routing) value {
	all := b.gather("moe/dispatch_outer", ir.EPOuter, x, b.EPNodes)
	sizes := b.gatheredSizes(all, r)
	sent := b.permute(all, x.Rows*b.moe.TopK, sizes)
	var y value
	if b.EP > b.EPNodes {
		y = b.exchange(ir.EPInner, sent, x.Rows, sizes)
	} else {
		y = b.localExperts(sent, x.Rows, sizes)
	}
	y = b.unpermute(y, r, b.Value(all.Rows, x.Cols))
	return b.scatter("moe/combine_outer", ir.EPOuter, y, b.EPNodes)
}

// allGatherDispatch gives every device every token, and each picks those of its experts.
func (b *dispatcher) allGatherDispatch(x value, r routing) value {
	ranks, etp := b.EP, b.ETP
	all := b.gather("moe/dispatch", ir.EP, b.gather("moe/etp_gather", ir.ETP, x, etp), ranks)
	picked := b.permute(all, b.busiest(x.Rows)*etp, b.gatheredSizes(all, r))
	y := b.unpermute(b.moe.experts(b.builder, picked, x.Rows), r, b.Value(all.Rows, x.Cols))
	return b.scatter("moe/etp_reduce", ir.ETP, b.scatter("moe/combine", ir.EP, y, ranks), etp)
}

// twoHopDispatch is that of DeepEP and HybridEP. It sends one copy of a token to each node that has an
// expert of its, and there forwards one to each such device. One kernel pipelines the two hops, so they
// are written as running at once.
func (b *dispatcher) twoHopDispatch(x value, r routing, sizes value) []value {
	copies := func(parts int) int64 {
		return int64(float64(x.Rows) * b.Load * partsHit(b.moe, parts) * float64(x.Cols))
	}
	hops := func(name string, from value, rows int, forward, backward int64) []value {
		out := []value{b.Value(rows, x.Cols)}
		hop := func(name string, group ir.Group, elements int64, to value) *ir.Op {
			op := ir.Op{Kind: ir.AllToAll, Name: name, Group: group, Bytes: elements * forward, BackBytes: elements * backward}
			return b.Emit(op, []value{from, sizes}, to)
		}
		switch ranks := b.EP; b.EPNodes {
		case 1:
			hop(name+"_inner", ir.EPInner, copies(ranks), out[0])
		case ranks:
			hop(name+"_outer", ir.EPOuter, copies(ranks), out[0])
		default:
			out = append(out, b.Value(0, 0))
			hop(name+"_inner", ir.EPInner, copies(ranks), out[1]).Async = true
			hop(name+"_outer", ir.EPOuter, copies(b.EPNodes), out[0])
		}
		return out
	}
	// Where tokens travel to the experts in FP8, so do gradients; sums come back in half precision.
	const half = graph.Half / graph.Byte
	width, arrived := int64(half), int(copies(b.EP))/x.Cols
	if b.Quantized.Dispatch {
		width = 1
	}
	leave := b.In(module.Permute)
	got := hops("moe/dispatch", x, arrived, width, half)
	leave()
	if b.Dispatch == "hybridep" && !b.FixedSizes { // only the experts need the sizes, so the host waits while the tokens travel
		got = append(got, b.sizes(sizes))
	}
	y := b.localExperts(b.permute(got[0], b.busiest(x.Rows), got[1:]...), x.Rows)
	y = b.unpermute(y, r, b.Value(arrived, x.Cols))
	if b.Fused { // the probabilities travel with the tokens and weigh the activation, so the results are not kept
		b.Last().Kind = ir.Permute
	}
	return hops("moe/combine", y, x.Rows, half, width)
}

// partsHit is how many of the equal parts of the experts a token's own fall in, on average.
func partsHit(moe MoE, parts int) float64 {
	miss, others := 1.0, float64(moe.Experts-moe.Experts/parts)
	for i := range moe.TopK {
		miss *= max(0, others-float64(i)) / float64(moe.Experts-i)
	}
	return float64(parts) * (1 - miss)
}

func (b *dispatcher) gather(name string, group ir.Group, x value, members int) value {
	if members == 1 {
		return x
	}
	defer b.In(module.Permute)()
	return b.Collective(ir.AllGather, name, group, x, x.Rows*members)
}

func (b *dispatcher) scatter(name string, group ir.Group, x value, members int) value {
	if members == 1 {
		return x
	}
	return b.Collective(ir.ReduceScatter, name, group, x, x.Rows/members)
}

// exchange takes sent to the experts of group and brings their results back.
func (b *dispatcher) exchange(group ir.Group, sent value, tokens int, sizes value) value {
	suffix := ""
	if group == ir.EPInner {
		suffix = "_inner"
	}
	leave := b.In(module.Permute)
	got := b.Collective(ir.AllToAll, "moe/dispatch"+suffix, group, sent, b.busiest(tokens), sizes)
	leave()
	return b.Collective(ir.AllToAll, "moe/combine"+suffix, group, b.localExperts(got, tokens, sizes), sent.Rows)
}

// localExperts runs this device's experts on the rows that have reached it. They
// arrive by sender, so they are sorted by expert first, unless they were sorted here.
func (b *dispatcher) localExperts(x value, tokens int, unsorted ...value) value {
	x = b.gather("moe/etp_gather", ir.ETP, x, b.ETP)
	if len(unsorted) == 0 || b.moe.Experts == b.EP {
		return b.scatter("moe/etp_reduce", ir.ETP, b.moe.experts(b.builder, x, tokens), b.ETP)
	}
	leave := b.In(module.Permute)
	x = b.Elementwise(ir.Permute, "moe/sort", x)
	leave()
	y := b.Elementwise(ir.Permute, "moe/unsort", b.moe.experts(b.builder, x, tokens))
	return b.scatter("moe/etp_reduce", ir.ETP, y, b.ETP)
}

// permute copies rows of x into the order of their experts.
func (b *dispatcher) permute(x value, rows int, after ...value) value {
	defer b.In(module.Permute)()
	if !b.Fused {
		// The order comes from a sort of the routing map: eight bytes a key, and one pass for each byte.
		order := b.Constant(rows, 1, 64)
		b.Vector(ir.Route, "moe/argsort", after, order).Bytes = 2 * 8 * b.Bytes(order)
		after = []value{order}
	}
	y := b.Value(rows, x.Cols)
	op := b.Vector(ir.Permute, "moe/permute", append([]value{x}, after...), y)
	op.Bytes = 2 * b.Bytes(y)
	if !b.Fused { // its backward adds each row into a zeroed buffer
		op.BackBytes = 3*b.Bytes(y) + b.Bytes(x)
	}
	return y
}

// unpermute sums each token's results into out, weighted by its routing probabilities.
// The gradient of those needs x, which is what swapping probs moves to the host, unless they have weighed the activation already.
func (b *dispatcher) unpermute(x value, r routing, out value) value {
	if b.WeighsActivation {
		return b.sumRows(out, x, r.probs)
	}
	leave := b.In(module.Probs)
	if b.Fused {
		b.Vector(ir.Unpermute, "moe/unpermute", []value{x, r.probs}, out)
		leave()
		return out
	}
	x = b.Elementwise(ir.Unpermute, "moe/weigh", x, r.probs)
	leave()
	return b.sumRows(out, x)
}

// sumRows adds each row of the first value that it reads to its token's row of out.
func (b *dispatcher) sumRows(out value, reads ...value) value {
	op := b.Vector(ir.Permute, "moe/unpermute", reads, out)
	if x := reads[0]; !b.Fused {
		op.Bytes, op.BackBytes = 3*b.Bytes(x)+b.Bytes(out), 2*b.Bytes(x)
	}
	return out
}
