package decode

import (
	"slices"
	"time"

	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/schedule"
)

// mostLead is the most turns by which the first micro-batch runs ahead of the second.
const mostLead = 2

// order makes the program. One micro-batch runs in the model's order. Two take turns, so that each computes
// while the other's transfers run, and the first leads by as many turns as hides most.
func order(c *compilation) {
	action := &schedule.Action{Work: schedule.Work{Phase: schedule.Forward}}
	block := &ir.Block{}
	c.program = &ir.Program{Name: c.job.Name, Devices: []ir.Device{{
		Count: c.Devices, Capacity: int64(c.job.Cluster.Device.Memory),
		Instances: []ir.Instance{{Block: block, Runs: [2]int32{0, int32(len(c.graphs) - 1)}, Action: action}},
	}}}
	for k, g := range c.graphs {
		c.program.Runs = append(c.program.Runs, ir.Run{Graph: g, Microbatch: k})
	}
	if len(c.graphs) == 1 {
		for i := range c.graphs[0].Ops {
			block.Slots = append(block.Slots, ir.Slot{Op: int32(i)})
		}
		return
	}
	action.Paired, action.With = true, schedule.Work{Phase: schedule.Forward, Microbatch: 1}
	first, second := turns(c.graphs[0], 0), turns(c.graphs[1], 1)
	var best []ir.Slot
	var least time.Duration
	for lead := range mostLead + 1 {
		block.Slots = alternate(first, second, lead)
		if step, _ := measure(c.program); best == nil || step < least {
			best, least = block.Slots, step
		}
	}
	block.Slots = best
}

// turns cuts a micro-batch's ops where DeepSeek's server changes to the other one: before a mixer reads its cache, and
// after a transfer has started, once the layer's kernels that need not wait for it have run, such as the shared experts.
func turns(g *ir.Graph, part uint8) [][]ir.Slot {
	writers, issued := g.Writers(), make([]bool, len(g.Ops))
	all := [][]ir.Slot{nil}
	issue := func(i int) {
		last := &all[len(all)-1]
		*last, issued[i] = append(*last, ir.Slot{Op: int32(i), Part: part, Async: g.Ops[i].Kind.Transfers()}), true
	}
	for i := range g.Ops {
		op := &g.Ops[i]
		if issued[i] {
			continue
		}
		if op.Kind == ir.Attention || op.Kind == ir.StateStep {
			all = append(all, nil)
		}
		issue(i)
		if !op.Kind.Transfers() {
			continue
		}
		waits := func(x ir.TensorID) bool { return !issued[writers[x]] || int(writers[x]) == i }
		for j := i + 1; j < len(g.Ops) && g.Ops[j].Place == op.Place; j++ {
			if !issued[j] && g.Ops[j].Kind.Computes() && !slices.ContainsFunc(g.Ops[j].Reads, waits) {
				issue(j)
			}
		}
		all = append(all, nil)
	}
	return all
}

func alternate(first, second [][]ir.Slot, lead int) (slots []ir.Slot) {
	for i := range max(len(first), len(second)+lead) {
		if i < len(first) {
			slots = append(slots, first[i]...)
		}
		if k := i - lead; k >= 0 && k < len(second) {
			slots = append(slots, second[k]...)
		}
	}
	return slots
}
