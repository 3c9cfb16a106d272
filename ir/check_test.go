package ir_test

import (
	"strings"
	"testing"

	"github.com/pipec-dev/pipec/ir"
)

// swapped is a forward whose output goes to the host and comes back for its backward.
func swapped() *ir.Program {
	g := &ir.Graph{
		Tensors: []ir.Tensor{{Bytes: 8}, {Bytes: 8, Class: ir.HostCopy}, {Bytes: 8}},
		Ops: []ir.Op{
			{Kind: ir.Norm, Name: "forward", Writes: []ir.TensorID{0}},
			{Kind: ir.Offload, Name: "out", Reads: []ir.TensorID{0}, Writes: []ir.TensorID{1}, Cost: ir.Cost{Lane: ir.OffloadLane}},
			{Kind: ir.Prefetch, Name: "in", Reads: []ir.TensorID{1}, Writes: []ir.TensorID{2}, Cost: ir.Cost{Lane: ir.PrefetchLane}},
			{Kind: ir.Norm, Name: "backward", Phase: ir.Dx, Reads: []ir.TensorID{2}},
		},
	}
	block := &ir.Block{Slots: []ir.Slot{{Op: 0}, {Op: 1, Async: true}, {Op: 2, Async: true}, {Op: 3}}}
	return &ir.Program{Runs: []ir.Run{{Graph: g}}, Devices: []ir.Device{{Instances: []ir.Instance{{Block: block}}}, {}}}
}

func TestCheckNamesEachFault(t *testing.T) {
	if err := swapped().Check(); err != nil {
		t.Fatal(err)
	}
	for want, spoil := range map[string]func(*ir.Program, *ir.Graph, *ir.Block){
		"which is on the host":   func(_ *ir.Program, g *ir.Graph, _ *ir.Block) { g.Ops[3].Reads[0] = 1 },
		"before it is written":   func(_ *ir.Program, g *ir.Graph, _ *ir.Block) { g.Ops[1].Reads[0] = 2 },
		"has another writer":     func(_ *ir.Program, g *ir.Graph, _ *ir.Block) { g.Ops[2].Writes[0] = 0 },
		"is never issued":        func(_ *ir.Program, _ *ir.Graph, b *ir.Block) { b.Slots = b.Slots[:3] },
		"is issued twice":        func(_ *ir.Program, _ *ir.Graph, b *ir.Block) { b.Slots[3].Op = 0 },
		"is issued before in":    func(_ *ir.Program, _ *ir.Graph, b *ir.Block) { b.Slots[2], b.Slots[3] = b.Slots[3], b.Slots[2] },
		"does not exist":         func(_ *ir.Program, _ *ir.Graph, b *ir.Block) { b.Slots[3].Op = 4 },
		"cannot be asynchronous": func(_ *ir.Program, _ *ir.Graph, b *ir.Block) { b.Slots[0].Async = true },
		"is issued by device 0":  func(p *ir.Program, _ *ir.Graph, _ *ir.Block) { p.Runs[0].Device = 1 },
		"names no device":        func(p *ir.Program, _ *ir.Graph, _ *ir.Block) { p.Runs[0].Device = 2 },
		"edge":                   func(p *ir.Program, _ *ir.Graph, _ *ir.Block) { p.Edges = []ir.Edge{{To: ir.Ref{Run: 1}}} },
		"meeting":                func(p *ir.Program, _ *ir.Graph, _ *ir.Block) { p.Meetings = [][]ir.Ref{{{Op: 9}}} },
	} {
		p := swapped()
		spoil(p, p.Runs[0].Graph, p.Devices[0].Instances[0].Block)
		if err := p.Check(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}
