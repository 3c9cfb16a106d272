package lift

import (
	"fmt"
	"time"

	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/replay"
	"github.com/pipec-dev/pipec/schedule"
	"github.com/pipec-dev/pipec/traces"
)

var (
	irPhases = [...]ir.Phase{traces.Forward: ir.Forward, traces.Backward: ir.Backward, traces.Dx: ir.Dx, traces.Dw: ir.Dw}
	// schedulePhases and tracePhases are each other's inverse.
	schedulePhases = [...]schedule.Phase{
		traces.Forward: schedule.Forward, traces.Backward: schedule.Backward, traces.Dx: schedule.Dx, traces.Dw: schedule.Dw,
	}
	tracePhases = [...]traces.Phase{
		schedule.Forward: traces.Forward, schedule.Backward: traces.Backward, schedule.Dx: traces.Dx, schedule.Dw: traces.Dw,
	}
)

func scheduleAction(a traces.Action) schedule.Action {
	work := func(w traces.Work) schedule.Work {
		return schedule.Work{Phase: schedulePhases[w.Phase], Stage: w.Stage, Microbatch: w.Microbatch}
	}
	return schedule.Action{Work: work(a.Work), With: work(a.With), Paired: a.With.Phase != traces.Other}
}

// builder makes a program in which every op is a run of a one-op graph, with a time of its own.
type builder struct {
	ir.Program
	graphs map[shape]*ir.Graph
}

// shape is what tells one such graph from another.
type shape struct {
	name  string
	stage int32
	kind  ir.Kind
	phase ir.Phase
	group ir.Group
	lane  ir.Lane
}

var oneOp = &ir.Block{Slots: []ir.Slot{{}}}

// issue adds an op at the end of a device's order.
func (b *builder) issue(device int, s shape, microbatch int32, d time.Duration, action *schedule.Action) ir.Ref {
	g := b.graphs[s]
	if g == nil {
		op := ir.Op{Kind: s.kind, Phase: s.phase, Name: s.name, Group: s.group, Cost: ir.Cost{Lane: s.lane, Measured: true}}
		g = &ir.Graph{Stage: int(s.stage), Ops: []ir.Op{op}}
		b.graphs[s] = g
	}
	run := int32(len(b.Runs))
	b.Runs = append(b.Runs, ir.Run{Graph: g, Device: device, Microbatch: int(microbatch), Times: []time.Duration{d}})
	b.Devices[device].Instances = append(b.Devices[device].Instances, ir.Instance{Block: oneOp, Runs: [2]int32{run}, Action: action})
	return ir.Ref{Run: run}
}

func (b *builder) issueChores(device int, chores []chore, refs map[*chore]ir.Ref) {
	for i := range chores {
		c := &chores[i]
		s := shape{name: c.name, stage: -1, kind: ir.Opaque, phase: ir.Update}
		if !c.computes {
			s.kind, s.group, s.lane = ir.AllReduce, ir.DP, ir.SyncLane
		}
		refs[c] = b.issue(device, s, -1, c.time, nil)
	}
}

// program returns a step as a program.
func (p *Pipeline) program(s *step) *ir.Program {
	b := &builder{graphs: map[shape]*ir.Graph{}}
	b.Name, b.Overlapped = fmt.Sprintf("%s, step %d", p.trace.Name, s.number), s.overlapped
	links := p.links(s)
	readers, computed, chores := make([]ir.Ref, len(links)), make([][]ir.Ref, len(s.workers)), map[*chore]ir.Ref{}
	next := 0
	for w, worker := range s.workers {
		rank := &p.trace.Ranks[worker.rank]
		b.Devices = append(b.Devices, ir.Device{Name: rank.Name, Rank: rank.ID, Count: max(rank.Devices, 1)})
		b.issueChores(w, worker.before, chores)
		for i, piece := range worker.pieces {
			first := next
			for ; next < len(links) && links[next].to == (place{w, i}); next++ {
				if input := links[next].input; p.blocking {
					phase := [...]ir.Phase{ir.Forward, ir.Backward}[direction(input)]
					receive := shape{"receive", input.stage, ir.Send, phase, ir.Pipeline, ir.SendLane}
					readers[next] = b.issue(w, receive, input.microbatch, worker.transfers[input], nil)
				}
			}
			action := scheduleAction(piece.Action)
			ref := b.issue(w, shape{name: piece.Phase.String(), stage: piece.Stage, kind: ir.Opaque, phase: irPhases[piece.Phase]},
				piece.Microbatch, piece.time, &action)
			for k := first; k < next && !p.blocking; k++ {
				readers[k] = ref
			}
			if gap := p.overheads.gap[worker.regime(i)]; i > 0 && gap > 0 {
				b.Edges = append(b.Edges, ir.Edge{From: computed[w][i-1], To: ref, Delay: gap})
			}
			computed[w] = append(computed[w], ref)
		}
		b.issueChores(w, worker.after, chores)
	}
	for k, l := range links {
		edge := ir.Edge{From: computed[l.from.worker][l.from.piece], To: readers[k], Delay: p.overheads.latency[s.workers[l.to.worker].regime(l.to.piece)]}
		if !p.blocking {
			edge.Delay += s.workers[l.to.worker].transfers[l.input]
		}
		b.Edges = append(b.Edges, edge)
		if after := computed[l.from.worker][l.from.piece+1:]; p.blockingSends && len(after) > 0 {
			b.Edges = append(b.Edges, ir.Edge{From: edge.From, To: after[0], Delay: s.workers[l.to.worker].transfers[l.input]})
		}
	}
	for _, members := range p.meetings(s) {
		var refs []ir.Ref
		for _, m := range members {
			refs = append(refs, chores[m.chore])
		}
		if len(refs) > 1 {
			b.Meetings = append(b.Meetings, refs)
		}
	}
	return &b.Program
}

func (p *Pipeline) replay(s *step) (*traces.Timeline, error) {
	t, err := replay.Run(p.program(s))
	if err != nil {
		return nil, fmt.Errorf("step %d cannot run in the order recorded; check its stage and micro-batch numbers: %w", s.number, err)
	}
	for w := range s.workers {
		t.Ranks[w].Actions = joinPieces(t.Ranks[w].Actions, s.workers[w].pieces)
	}
	return t, nil
}

// joinPieces makes one action again of the pieces that it was cut into.
func joinPieces(actions []traces.Action, pieces []piece) []traces.Action {
	joined := actions[:0]
	for _, a := range actions {
		continues := false
		if a.Phase != traces.Update {
			continues, pieces = pieces[0].continues, pieces[1:]
		}
		if !continues {
			joined = append(joined, a)
			continue
		}
		whole := &joined[len(joined)-1]
		whole.End = a.End
		if a.Phase == traces.Forward && whole.Phase != traces.Forward {
			whole.Work, whole.With = a.Work, whole.Work
		} else if a.Work != whole.Work {
			whole.With = a.Work
		}
	}
	return joined
}
