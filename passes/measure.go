package passes

import (
	"slices"
	"time"

	"github.com/pipec-dev/pipec/internal/model/graph"
	"github.com/pipec-dev/pipec/internal/model/layers"
	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes/internal/plan"
	"github.com/pipec-dev/pipec/passes/internal/profile"
	"github.com/pipec-dev/pipec/replay"
	"github.com/pipec-dev/pipec/replay/hardware"
	"github.com/pipec-dev/pipec/schedule"
)

// measure is how the planner learns what a unit costs: it runs the passes on a stage
// that holds only copies of that unit, and replays the stage's blocks one at a time.
func measure(job *spec.Job, hw *hardware.Model, units []layers.Unit, option profile.Option, mode profile.Mode) profile.Sample {
	rules := units[0].Rule + 1
	p := &plan.Plan{Mode: mode, Recompute: slices.Repeat(spec.Rules{option.Recompute}, rules), Swap: slices.Repeat(spec.Rules{option.Swap}, rules)}
	c, s := newCompilation(job, hw, p, 0), &stage{in: units[0].In, units: units}
	for _, pass := range pipeline {
		if pass.each != nil {
			pass.each(c, s)
		}
	}
	for i := range s.graph.Ops {
		switch op := &s.graph.Ops[i]; {
		case op.Group == ir.Pipeline && len(op.Reads) > 0 && mode.Overlap.P2P: // the weave hurries a send, which here takes next to no time
			op.Kind, op.Cost = ir.Send, ir.Cost{Lane: ir.SendLane, Time: 1}
		case op.Kind == ir.Receive: // the host's wait for it is the stage's, and not each unit's
			op.Cost = ir.Cost{}
		}
	}
	b := newBench(c, s)
	whole := b.forward()
	b.add(int(schedule.Backward), part{s, schedule.Backward}, whole)
	if mode.Splits {
		run := b.forward()
		b.add(int(schedule.Dx), part{s, schedule.Dx}, run)
		b.add(int(schedule.Dw), part{s, schedule.Dw}, run)
	}
	if mode.Overlap.FB {
		run, next := b.forward(), c.addRun(s.graph, 0, 0)
		b.pause(run)
		b.segments = append(b.segments, profile.Woven)
		b.issue(c.block(blockKey{{s, schedule.Forward}, {s, schedule.Backward}}), next, run)
		b.mark()
		b.add(unmeasured, part{s, schedule.Backward}, next)
	}
	sample := b.read()
	sample.Buckets = s.buckets
	for i := range s.graph.Ops {
		op := &s.graph.Ops[i]
		sample.ModelFLOPs += op.ModelFLOPs
		if op.Kind == ir.Offload {
			sample.HostBytes += op.Bytes
		}
	}
	graph.Recycle(s.graph)
	return sample
}

const (
	unmeasured = -1
	// markTime is a wait between two blocks that is long enough for all transfers to end.
	markTime = time.Hour
)

// bench is a one-device program whose blocks are set apart by marks.
type bench struct {
	*compilation
	stage    *stage
	marks    *ir.Graph
	segments []int // what lies before each mark: an index into profile.Sample.Blocks, or unmeasured
}

func newBench(c *compilation, s *stage) *bench {
	c.program = &ir.Program{Devices: make([]ir.Device, 1)}
	b := &bench{compilation: c, stage: s, marks: &ir.Graph{Ops: []ir.Op{{Kind: ir.Opaque, Cost: ir.Cost{Time: markTime}}}}}
	b.segments = append(b.segments, unmeasured)
	b.mark()
	return b
}

func (b *bench) issue(block *ir.Block, runs ...int32) {
	d := &b.program.Devices[0]
	d.Instances = append(d.Instances, ir.Instance{Block: block, Runs: [2]int32{runs[0], runs[len(runs)-1]}})
}

func (b *bench) mark() { b.issue(&ir.Block{Slots: []ir.Slot{{}}}, b.addRun(b.marks, 0, -1)) }

func (b *bench) forward() int32 {
	run := b.addRun(b.stage.graph, 0, 0)
	b.add(int(schedule.Forward), part{b.stage, schedule.Forward}, run)
	return run
}

// pause fetches what run's backward needs first, as the action before it would.
func (b *bench) pause(run int32) {
	if len(b.stage.early) > 0 {
		b.issue(asyncBlock(b.stage.early), run)
		b.segments = append(b.segments, unmeasured)
		b.mark()
	}
}

func (b *bench) add(segment int, p part, run int32) {
	if p.phase == schedule.Backward || p.phase == schedule.Dx {
		b.pause(run)
	}
	b.issue(b.block(blockKey{p}), run)
	b.segments = append(b.segments, segment)
	b.mark()
}

// read replays the bench, and reads each block's figures off the timeline.
func (b *bench) read() (sample profile.Sample) {
	var from time.Duration
	var block profile.Block
	segments := b.segments
	_, _, err := replay.Measure(b.program, func(k replay.Kernel) {
		block.Peak = max(block.Peak, k.Peak)
		if g := b.program.Runs[k.Run].Graph; g != b.marks {
			block.Compute += k.End - k.Start
			switch g.Ops[k.Op].Phase {
			case ir.Forward:
				block.Output[0] = k.End - from
			case ir.Dw:
			default:
				block.Output[1] = k.End - from
			}
			return
		}
		block.Length, block.After = k.Start-from, k.Held
		if segments[0] != unmeasured {
			sample.Blocks[segments[0]] = block
		}
		from, segments, block = k.End, segments[1:], profile.Block{}
	})
	if err != nil {
		panic(err) // one device with no edges has nothing to deadlock on
	}
	for phase, ops := range b.stage.phases {
		for _, i := range ops {
			block, cost := &sample.Blocks[phase], &b.stage.graph.Ops[i].Cost
			block.Host += cost.Launch
			if b.stage.graph.Ops[i].Kind == ir.Sync {
				block.Syncs++
			} else if cost.Launch > 0 {
				block.Launches++
			}
			switch cost.Lane {
			case ir.SyncLane:
				block.Sync += cost.Time
			case ir.InterLane:
				block.Inter += cost.Time
			}
		}
	}
	return sample
}
