package passes

import (
	"slices"

	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/passes/internal/estimate"
	"github.com/pipec-dev/pipec/schedule"
)

// order lists each rank's block instances, joins the stages, and ends the step with the update.
func order(c *compilation) {
	job, sched := c.job, c.plan.Schedule
	o := orderer{compilation: c, runs: make([]int32, sched.Stages*sched.Microbatches)}
	c.program = &ir.Program{Name: job.Name, Overlapped: estimate.Overlapped(job), Runs: make([]ir.Run, 0, len(o.runs)+len(sched.Ranks))}
	for rank, actions := range sched.Ranks {
		for _, a := range actions {
			if a.Phase == schedule.Forward {
				*o.run(a.Work) = c.addRun(c.stageFor(rank, a.Work).graph, rank, int(a.Microbatch))
			}
		}
	}
	for rank := range sched.Ranks {
		c.program.Devices = append(c.program.Devices, ir.Device{
			Rank: rank, Count: job.Cluster.Devices / len(sched.Ranks), Instances: o.instances(rank),
			Capacity: int64(job.Cluster.Device.Memory), Slowdown: c.hw.Slowdown(rank),
		})
	}
	o.joinStages()
	c.addUpdates()
}

type orderer struct {
	*compilation
	runs []int32 // by stage, then micro-batch
}

func (o *orderer) run(w schedule.Work) *int32 {
	return &o.runs[int(w.Stage)*o.plan.Schedule.Microbatches+int(w.Microbatch)]
}

func (c *compilation) addRun(g *ir.Graph, rank, microbatch int) int32 {
	c.program.Runs = append(c.program.Runs, ir.Run{Graph: g, Device: rank, Microbatch: microbatch})
	return int32(len(c.program.Runs) - 1)
}

func (o *orderer) instances(rank int) []ir.Instance {
	actions := o.plan.Schedule.Ranks[rank]
	list := make([]ir.Instance, 0, len(actions))
	prefetches := map[*stage]*ir.Block{}
	for i := range actions {
		for _, a := range o.issued(&actions[i]) {
			in, back := ir.Instance{Block: o.block(o.key(rank, a)), Runs: [2]int32{*o.run(a.Work), *o.run(a.Work)}, Action: a}, a.Work
			if a.Paired {
				back, in.Runs[1] = a.With, *o.run(a.With)
			}
			s := o.orderedLike(rank, back)
			if len(s.early) > 0 && (back.Phase == schedule.Backward || back.Phase == schedule.Dx) {
				if prefetches[s] == nil {
					prefetches[s] = asyncBlock(s.early)
				}
				// The fetch starts with the action before, unless that is the forward that swaps out.
				at := len(list) - 1
				if list[at].Runs[0] == in.Runs[1] {
					at++
				}
				list = slices.Insert(list, at, ir.Instance{Block: prefetches[s], Runs: [2]int32{in.Runs[1]}})
			}
			list = append(list, in)
		}
	}
	return list
}

func asyncBlock(ops []int32) *ir.Block {
	b := &ir.Block{}
	for _, op := range ops {
		b.Slots = append(b.Slots, ir.Slot{Op: op, Async: true})
	}
	return b
}

// ports are the ops by which a stage meets its neighbours: in and out, forward and then backward.
type ports struct {
	in, out [2]int32
	returns bool // it sends a gradient back, as it does unless all before it is frozen
}

func portsOf(g *ir.Graph) (p ports) {
	for i := range g.Ops {
		if op := &g.Ops[i]; op.Group == ir.Pipeline {
			direction := min(int(op.Phase), 1)
			if len(op.Reads) == 0 {
				p.in[direction] = int32(i)
			} else {
				p.out[direction], p.returns = int32(i), direction == 1
			}
		}
	}
	return p
}

func (o *orderer) joinStages() {
	p, microbatches := o.program, o.plan.Schedule.Microbatches
	all := map[*ir.Graph]ports{}
	for _, run := range p.Runs {
		if _, ok := all[run.Graph]; !ok {
			all[run.Graph] = portsOf(run.Graph)
		}
	}
	p.Edges = make([]ir.Edge, 0, 2*len(o.runs))
	for i, after := range o.runs[microbatches:] {
		before := o.runs[i]
		a, b := all[p.Runs[before].Graph], all[p.Runs[after].Graph]
		p.Edges = append(p.Edges, ir.Edge{From: ir.Ref{Run: before, Op: a.out[0]}, To: ir.Ref{Run: after, Op: b.in[0]}})
		if b.returns {
			p.Edges = append(p.Edges, ir.Edge{From: ir.Ref{Run: after, Op: b.out[1]}, To: ir.Ref{Run: before, Op: a.in[1]}})
		}
	}
}
