// Package sample makes timelines of simple pipelines for tests, without the compiler.
package sample

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/pipec-dev/pipec/schedule"
	"github.com/pipec-dev/pipec/traces"
)

// Pipeline describes a job whose layers take 1 ms each for forward, dx and dw.
type Pipeline struct {
	Kind                        schedule.Kind
	Ranks, Chunks, Microbatches int
	Layers                      int                   // in a stage; 1 if 0
	Gather                      time.Duration         // after each layer's forward and dx; hidden in a woven pair
	Send                        time.Duration         // between ranks
	SlowStage                   map[int32]float64     // multiplies a stage's times
	SlowRank                    map[int]float64       // multiplies a rank's, and marks it as a straggler
	SlowSend                    map[int]time.Duration // replaces Send from a rank
	Overlapped                  bool
}

// The lanes of each rank.
const (
	computeLane = iota
	gatherLane
	sendLane
	firstReceiveLane
)

// What a rank holds.
const (
	WeightBytes     = 1 << 30
	ActivationBytes = 1 << 20 // for a layer and a micro-batch, from forward to dx
)

type builder struct {
	Pipeline
	t       *traces.Timeline
	order   *schedule.Schedule
	ops     map[traces.Op]int32
	outputs map[traces.Work]traces.Ref
	saved   map[traces.Work]int // the index of a forward's first tensor
	last    []traces.Ref        // what each rank's next op follows
}

// Timeline runs the pipeline. It panics on a shape that the kind does not have.
func (p Pipeline) Timeline() *traces.Timeline {
	order, err := schedule.Build(p.Kind, schedule.Shape{Ranks: p.Ranks, Chunks: p.Chunks, Microbatches: p.Microbatches}, nil)
	if err != nil {
		panic(err)
	}
	p.Layers = max(p.Layers, 1)
	b := &builder{
		Pipeline: p, t: &traces.Timeline{Name: string(p.Kind)}, order: order,
		ops: map[traces.Op]int32{}, outputs: map[traces.Work]traces.Ref{}, saved: map[traces.Work]int{},
	}
	for i := range p.Ranks {
		b.last = append(b.last, traces.None)
		b.t.Ranks = append(b.t.Ranks, traces.Rank{
			ID: i, Name: fmt.Sprint("rank ", i), Devices: 8, Capacity: 64 << 30, Slowdown: p.SlowRank[i],
			Lanes:   []traces.Lane{{Name: "compute"}, {Name: "intra-node", Kind: traces.Transfer}, {Name: "send", Kind: traces.Transfer}},
			Tensors: []traces.Tensor{{Bytes: WeightBytes, Op: -1, Microbatch: -1, Class: traces.Weights}},
		})
	}
	for next, moved := make([]int, p.Ranks), true; moved; {
		moved = false
		for rank, actions := range order.Ranks {
			for ; next[rank] < len(actions) && b.run(rank, actions[next[rank]]); next[rank]++ {
				moved = true
			}
		}
	}
	b.finish()
	return b.t
}

func work(w schedule.Work) traces.Work {
	return traces.Work{Phase: traces.Forward + traces.Phase(w.Phase), Stage: w.Stage, Microbatch: w.Microbatch}
}

// neighbour returns the work that w feeds (step 1) or is fed by (step -1), if there is any.
func (b *builder) neighbour(w traces.Work, step int32) (traces.Work, bool) {
	if w.Phase == traces.Dw {
		return w, false
	}
	if w.Phase != traces.Forward {
		w.Phase, step = traces.Backward, -step
	}
	w.Stage += step
	return w, w.Stage >= 0 && int(w.Stage) < b.order.Stages
}

// run carries out an action, unless an input is not there yet.
func (b *builder) run(rank int, a schedule.Action) bool {
	action, halves := traces.Action{Work: work(a.Work)}, []traces.Work{work(a.Work)}
	if a.Paired {
		action.With, halves = work(a.With), append(halves, work(a.With))
	}
	for _, w := range halves {
		if from, ok := b.neighbour(w, -1); ok {
			if _, done := b.outputs[from]; !done {
				return false
			}
		}
	}
	r := &b.t.Ranks[rank]
	first := len(r.Lanes[computeLane].Spans)
	for _, w := range halves {
		b.half(rank, w, a.Paired)
	}
	spans := r.Lanes[computeLane].Spans
	action.Start, action.End = spans[first].Start, spans[len(spans)-1].End
	r.Actions = append(r.Actions, action)
	return true
}

func (b *builder) half(rank int, w traces.Work, woven bool) {
	r := &b.t.Ranks[rank]
	input := traces.None
	if from, ok := b.neighbour(w, -1); ok {
		input = b.outputs[from]
	}
	forward := traces.Work{Phase: traces.Forward, Stage: w.Stage, Microbatch: w.Microbatch}
	length := time.Duration(float64(time.Millisecond) * cmp.Or(b.SlowStage[w.Stage], 1) * cmp.Or(b.SlowRank[rank], 1))
	phases := []traces.Phase{w.Phase}
	switch w.Phase {
	case traces.Backward:
		phases = []traces.Phase{traces.Dw, traces.Dx}
	case traces.Forward:
		b.saved[w] = len(r.Tensors)
	}
	for l := range b.Layers {
		layer := fmt.Sprint("layer", int(w.Stage)*b.Layers+l)
		for _, phase := range phases {
			op := traces.Op{Name: layer + "/mlp/up", Kind: "matmul", Shape: "8×8×8", Phase: phase, Stage: w.Stage, FLOPs: 1024, Bytes: 384}
			b.last[rank] = b.add(rank, computeLane, op, w, length, b.last[rank], input)
			if phase == traces.Dw {
				continue
			}
			if s := b.t.Span(b.last[rank]); phase == traces.Forward {
				r.Tensors = append(r.Tensors, traces.Tensor{Born: s.Start, Bytes: ActivationBytes, Op: s.Op, Microbatch: w.Microbatch})
			} else {
				r.Tensors[b.saved[forward]+l].Died = s.End
			}
			if b.Gather > 0 {
				op := traces.Op{Name: layer + "/mlp/gather", Kind: "all_gather", Phase: phase, Traffic: traces.TP, Stage: w.Stage, Bytes: 800, IntraNodeBytes: 700}
				if gather := b.add(rank, gatherLane, op, w, b.Gather, b.last[rank]); !woven {
					b.last[rank] = gather
				}
			}
		}
	}
	b.send(rank, w)
}

func (b *builder) send(rank int, w traces.Work) {
	to, ok := b.neighbour(w, 1)
	if !ok {
		return
	}
	output := b.last[rank]
	if peer := b.order.Rank(int(to.Stage), int(to.Microbatch)); peer != rank && b.Send+b.SlowSend[rank] > 0 {
		op := traces.Op{Name: "send", Kind: "send", Phase: w.Phase, Traffic: traces.PP, Stage: w.Stage, Bytes: 50, InterNodeBytes: 50}
		output = b.add(rank, sendLane, op, w, cmp.Or(b.SlowSend[rank], b.Send), output)
		mirror := *b.t.Span(output)
		mirror.Cause = output
		lanes, name := &b.t.Ranks[peer].Lanes, fmt.Sprint("from ", rank)
		i := slices.IndexFunc(*lanes, func(l traces.Lane) bool { return l.Name == name })
		if i < firstReceiveLane {
			i, *lanes = len(*lanes), append(*lanes, traces.Lane{Name: name, Kind: traces.Receive})
		}
		(*lanes)[i].Spans = append((*lanes)[i].Spans, mirror)
	}
	w.Phase = to.Phase
	b.outputs[w] = output
}

// add starts an op once its lane is free and its inputs have ended.
func (b *builder) add(rank, lane int, op traces.Op, w traces.Work, length time.Duration, inputs ...traces.Ref) traces.Ref {
	if _, ok := b.ops[op]; !ok {
		b.ops[op], b.t.Ops = int32(len(b.t.Ops)), append(b.t.Ops, op)
	}
	l := &b.t.Ranks[rank].Lanes[lane]
	s := traces.Span{Op: b.ops[op], Microbatch: w.Microbatch, Cause: traces.None}
	ref := traces.Ref{Rank: uint16(rank), Lane: uint16(lane), Index: int32(len(l.Spans))}
	for _, input := range append(inputs, traces.Ref{Rank: ref.Rank, Lane: ref.Lane, Index: ref.Index - 1}) {
		if input.Index >= 0 && b.t.Span(input).End > s.Start {
			s.Start, s.Cause = b.t.Span(input).End, input
		}
	}
	s.End = s.Start + length
	l.Spans = append(l.Spans, s)
	return ref
}

func (b *builder) finish() {
	t := b.t
	for i := range t.Ranks {
		r := &t.Ranks[i]
		if b.Overlapped {
			r.Begin = r.Actions[0].Start
		}
		for _, l := range r.Lanes[:firstReceiveLane] {
			if n := len(l.Spans); n > 0 {
				t.Step = max(t.Step, l.Spans[n-1].End-r.Begin)
			}
		}
	}
	for i := range t.Ranks {
		t.Ranks[i].Tensors[0].Died = t.Ranks[i].Begin + t.Step
	}
}

// Small returns a timeline of a few hundred spans that has something of everything.
func Small() *traces.Timeline {
	return Pipeline{
		Kind: schedule.InterleavedFB, Ranks: 4, Chunks: 2, Microbatches: 8, Layers: 2,
		Gather: 200_001, Send: 300_007, SlowStage: map[int32]float64{5: 1.5},
	}.Timeline()
}

// Large returns a timeline of the size of Pangu Ultra MoE's: 16 ranks and about 800,000 spans.
func Large() *traces.Timeline {
	return Pipeline{
		Kind: schedule.InterleavedFB, Ranks: 16, Chunks: 2, Microbatches: 64, Layers: 78, Gather: 200_001, Send: 300_007,
	}.Timeline()
}
