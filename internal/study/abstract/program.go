package abstract

import (
	"fmt"
	"time"

	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/schedule"
)

// activationBytes is the size that a stage activation has in a timeline.
const activationBytes = 1 << 30

// The ops of a stage's graph. It has a backward or, if split, a dx and a dw.
var opIndex = [...]int32{schedule.Forward: 0, schedule.Backward: 1, schedule.Dx: 1, schedule.Dw: 2}

// builder turns a schedule into a program with one op for each piece of work.
type builder struct {
	*ir.Program
	s      *schedule.Schedule
	graphs [][2]*ir.Graph // by stage: with a whole backward, and split
	blocks [3]*ir.Block   // by opIndex
	pair   *ir.Block
	pairs  map[schedule.Block]time.Duration
	// By run, for its forward and its backward: the op at which the action
	// that holds it starts, and so takes inputs, and the one at which it ends.
	enter, leave [][2]ir.Ref
}

// program returns the program that runs a sound schedule under costs that have an entry for each stage.
func program(s *schedule.Schedule, c *schedule.Costs, timer *schedule.Timer, times []schedule.BlockTime) *ir.Program {
	runs := s.Stages * s.Microbatches
	b := &builder{
		Program: &ir.Program{Runs: make([]ir.Run, runs), Overlapped: c.Objective == schedule.Span},
		s:       s, pair: &ir.Block{Slots: []ir.Slot{{Op: 0}, {Op: 1, Part: 1}}}, pairs: map[schedule.Block]time.Duration{},
		enter: make([][2]ir.Ref, runs), leave: make([][2]ir.Ref, runs),
	}
	for op := range b.blocks {
		b.blocks[op] = &ir.Block{Slots: []ir.Slot{{Op: int32(op)}}}
	}
	for stage := range s.Stages {
		b.graphs = append(b.graphs, stageGraphs(stage, c))
	}
	for i, block := range timer.Blocks() {
		b.pairs[pairKey(block)] = times[i].Length
	}
	b.assignRuns()
	for r, order := range s.Ranks {
		d := ir.Device{Rank: r, Count: 1, Instances: make([]ir.Instance, len(order))}
		if len(c.Limit) > 0 {
			d.Capacity = int64(min(c.Limit[0], schedule.MaxForwards) * activationBytes)
		}
		for i := range order {
			d.Instances[i] = b.instance(&order[i])
		}
		b.Devices = append(b.Devices, d)
	}
	for run := range runs - s.Microbatches {
		next := run + s.Microbatches
		var delay time.Duration
		if b.Runs[run].Device != b.Runs[next].Device {
			delay = c.Latency
		}
		b.Edges = append(b.Edges,
			ir.Edge{From: b.leave[run][0], To: b.enter[next][0], Delay: delay},
			ir.Edge{From: b.leave[next][1], To: b.enter[run][1], Delay: delay})
	}
	return b.Program
}

// pairKey keeps what decides a block's length.
func pairKey(b schedule.Block) schedule.Block {
	b.Rank, b.Count, b.Sends = 0, 0, [2]bool{}
	return b
}

func stageGraphs(stage int, c *schedule.Costs) [2]*ir.Graph {
	op := func(phase ir.Phase, t time.Duration, reads, writes []ir.TensorID) ir.Op {
		return ir.Op{
			Kind: ir.Opaque, Phase: phase, Unit: fmt.Sprint("stage", stage), Name: phase.String(),
			Reads: reads, Writes: writes, Cost: ir.Cost{Time: t},
		}
	}
	kept := int64(c.Kept[stage] * activationBytes)
	tensors, both := []ir.Tensor{{Bytes: activationBytes - kept}, {Bytes: kept}}, []ir.TensorID{0, 1}
	forward := op(ir.Forward, c.Forward[stage], nil, both)
	return [2]*ir.Graph{
		{Stage: stage, Tensors: tensors, Ops: []ir.Op{forward, op(ir.Backward, c.Dx[stage]+c.Dw[stage], both, nil)}},
		{Stage: stage, Tensors: tensors, Ops: []ir.Op{forward, op(ir.Dx, c.Dx[stage], both, nil), op(ir.Dw, c.Dw[stage], both[1:], nil)}},
	}
}

func (b *builder) ref(w schedule.Work) ir.Ref {
	return ir.Ref{Run: w.Stage*int32(b.s.Microbatches) + w.Microbatch, Op: opIndex[w.Phase]}
}

// assignRuns makes a run for each stage and micro-batch, of the split graph if it has a dw.
func (b *builder) assignRuns() {
	for r, order := range b.s.Ranks {
		for _, a := range order {
			switch run := &b.Runs[b.ref(a.Work).Run]; a.Phase {
			case schedule.Forward:
				*run = ir.Run{Graph: b.graphs[a.Stage][0], Device: r, Microbatch: int(a.Microbatch)}
			case schedule.Dw:
				run.Graph = b.graphs[a.Stage][1]
			}
		}
	}
}

func (b *builder) instance(a *schedule.Action) ir.Instance {
	first := b.ref(a.Work)
	if !a.Paired {
		if a.Phase != schedule.Dw {
			b.enter[first.Run][first.Op], b.leave[first.Run][first.Op] = first, first
		}
		return ir.Instance{Block: b.blocks[first.Op], Runs: [2]int32{first.Run}, Action: a}
	}
	last := b.ref(a.With)
	for _, half := range []ir.Ref{first, last} {
		b.enter[half.Run][half.Op], b.leave[half.Run][half.Op] = first, last
	}
	// The halves run back to back, and share the pair's time in proportion to their own.
	length := b.pairs[schedule.Block{
		Stage: int(a.Stage), Paired: true, WithPhase: a.With.Phase, WithStage: int(a.With.Stage), Chained: first.Run == last.Run,
	}]
	forward, backward := b.time(first), b.time(last)
	*forward = time.Duration(float64(length) * (float64(*forward) / float64(max(*forward+*backward, 1))))
	*backward = length - *forward
	return ir.Instance{Block: b.pair, Runs: [2]int32{first.Run, last.Run}, Action: a}
}

// time returns the place that holds the time of one op of one run.
func (b *builder) time(r ir.Ref) *time.Duration {
	run := &b.Runs[r.Run]
	if run.Times == nil {
		for _, op := range run.Graph.Ops {
			run.Times = append(run.Times, op.Cost.Time)
		}
	}
	return &run.Times[r.Op]
}
