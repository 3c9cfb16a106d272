package tui

import (
	"fmt"
	"time"

	"github.com/pipec-dev/pipec/traces"
)

// pipeline makes a 1F1B timeline from fixed times, so that frames do not depend on the cost model.
type pipeline struct {
	ranks, microbatches int
	layers              int // on each rank; each is a gather, an attention and an MLP
	slow                int // the rank, counted from 1, whose kernels take half as long again

	t    *traces.Timeline
	last []traces.Ref               // each rank's latest span
	sent map[traces.Work]traces.Ref // the send that ends each action
	ops  map[traces.Op]int32
}

const (
	computeLane = iota
	tpLane
	sendLane
)

func (p pipeline) timeline() *traces.Timeline {
	p.t = &traces.Timeline{Name: "toy"}
	p.sent, p.ops = map[traces.Work]traces.Ref{}, map[traces.Op]int32{}
	orders := make([][]traces.Work, p.ranks)
	for r := range p.ranks {
		p.t.Ranks = append(p.t.Ranks, traces.Rank{
			ID: r, Name: fmt.Sprint("rank ", r), Devices: 1, Capacity: 16 << 30,
			Lanes: []traces.Lane{{Name: "compute"}, {Name: "intra-node", Kind: traces.Transfer}, {Name: "send", Kind: traces.Transfer}},
		})
		p.last = append(p.last, traces.None)
		orders[r] = p.order(r)
	}
	for moved := true; moved; {
		moved = false
		for r := range orders {
			for len(orders[r]) > 0 && p.run(orders[r][0]) {
				orders[r], moved = orders[r][1:], true
			}
		}
	}
	for r := range p.t.Ranks {
		p.allocate(r)
	}
	return p.t
}

func (p *pipeline) order(rank int) (order []traces.Work) {
	ahead := p.ranks - 1 - rank
	for i := range p.microbatches + ahead {
		if i < p.microbatches {
			order = append(order, traces.Work{Phase: traces.Forward, Stage: int32(rank), Microbatch: int32(i)})
		}
		if i >= ahead {
			order = append(order, traces.Work{Phase: traces.Backward, Stage: int32(rank), Microbatch: int32(i - ahead)})
		}
	}
	return order
}

// run adds an action, unless its input has not been sent yet.
func (p *pipeline) run(w traces.Work) bool {
	step, phase, kernel := int32(1), traces.Forward, 2*time.Millisecond
	if w.Phase == traces.Backward {
		step, phase, kernel = -1, traces.Dx, 2*kernel
	}
	if int(w.Stage)+1 == p.slow {
		kernel += kernel / 2
	}
	cause := p.last[w.Stage]
	if from := w.Stage - step; from >= 0 && int(from) < p.ranks {
		input, ok := p.sent[traces.Work{Phase: w.Phase, Stage: from, Microbatch: w.Microbatch}]
		if !ok {
			return false
		}
		if p.end(input) > p.end(cause) {
			cause = input
		}
	}
	const gather = 400 * time.Microsecond
	action := traces.Action{Start: p.end(cause) + gather, Work: w}
	for l := range p.layers {
		unit := fmt.Sprint("layer", int(w.Stage)*p.layers+l)
		cause = p.span(w, tpLane, cause, gather, traces.Op{Name: unit + "/gather", Kind: "all_gather", Phase: phase, Traffic: traces.TP, Bytes: 64 << 20})
		cause = p.span(w, computeLane, cause, kernel, traces.Op{Name: unit + "/attention", Kind: "attention", Phase: phase, FLOPs: 3e11})
		cause = p.span(w, computeLane, cause, kernel*3/2, traces.Op{Name: unit + "/mlp", Kind: "matmul", Shape: "4096×8192×4096", Phase: phase, FLOPs: 6e11})
	}
	action.End, p.last[w.Stage] = p.end(cause), cause
	p.t.Ranks[w.Stage].Actions = append(p.t.Ranks[w.Stage].Actions, action)
	if to := w.Stage + step; to >= 0 && int(to) < p.ranks {
		p.sent[w] = p.span(w, sendLane, cause, 300*time.Microsecond, traces.Op{Name: "send", Kind: "send", Phase: phase, Traffic: traces.PP, Bytes: 8 << 20})
	}
	return true
}

func (p *pipeline) end(r traces.Ref) time.Duration {
	if r == traces.None {
		return 0
	}
	return p.t.Span(r).End
}

func (p *pipeline) op(op traces.Op) int32 {
	id, ok := p.ops[op]
	if !ok {
		id = int32(len(p.t.Ops))
		p.ops[op], p.t.Ops = id, append(p.t.Ops, op)
	}
	return id
}

func (p *pipeline) span(w traces.Work, lane int, cause traces.Ref, length time.Duration, op traces.Op) traces.Ref {
	op.Stage = w.Stage
	spans, start := &p.t.Ranks[w.Stage].Lanes[lane].Spans, p.end(cause)
	*spans = append(*spans, traces.Span{Start: start, End: start + length, Op: p.op(op), Microbatch: w.Microbatch, Cause: cause})
	p.t.Step = max(p.t.Step, start+length)
	return traces.Ref{Rank: uint16(w.Stage), Lane: uint16(lane), Index: int32(len(*spans) - 1)}
}

// allocate gives a rank its weights, and an activation from each forward to its backward.
func (p *pipeline) allocate(rank int) {
	r := &p.t.Ranks[rank]
	op := r.Lanes[computeLane].Spans[0].Op
	r.Tensors = []traces.Tensor{{Died: p.t.Step, Bytes: 4 << 30, Op: op, Microbatch: -1, Class: traces.Weights}}
	for _, a := range r.Actions {
		if a.Phase == traces.Forward {
			r.Tensors = append(r.Tensors, traces.Tensor{Born: a.Start, Bytes: 10 << 30 / int64(p.ranks), Op: op, Microbatch: a.Microbatch})
		} else {
			r.Tensors[1+a.Microbatch].Died = a.End
		}
	}
}
