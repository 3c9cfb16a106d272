package replay_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/replay"
	"github.com/pipec-dev/pipec/traces"
)

func compute(name string, d time.Duration) ir.Op {
	return ir.Op{Kind: ir.Opaque, Name: name, Cost: ir.Cost{Time: d}}
}

func transfer(name string, lane ir.Lane, d time.Duration, loads ...ir.Load) ir.Op {
	return ir.Op{Kind: ir.AllGather, Name: name, Cost: ir.Cost{Lane: lane, Time: d, Load: loads}}
}

// program gives each device one run of its ops, with every transfer asynchronous.
func program(devices ...[]ir.Op) *ir.Program {
	p := &ir.Program{}
	for d, ops := range devices {
		block := &ir.Block{}
		for i, op := range ops {
			block.Slots = append(block.Slots, ir.Slot{Op: int32(i), Async: op.Kind.Transfers()})
		}
		g := &ir.Graph{Ops: ops, Tensors: []ir.Tensor{{Bytes: 100}, {Bytes: 10}}}
		p.Runs = append(p.Runs, ir.Run{Graph: g, Device: d})
		p.Devices = append(p.Devices, ir.Device{Rank: d, Instances: []ir.Instance{{Block: block, Runs: [2]int32{int32(d)}}}})
	}
	return p
}

// expect replays p, and checks spans written as "name start-end cause".
func expect(t *testing.T, p *ir.Program, want ...string) *traces.Timeline {
	t.Helper()
	if err := p.Check(); err != nil {
		t.Fatal(err)
	}
	tl, err := replay.Run(p)
	if err != nil {
		t.Fatal(err)
	}
	step, peaks, err := replay.Measure(p, nil)
	if peak, _ := tl.Ranks[0].PeakMemory(); err != nil || step != tl.Step || peaks[0] != peak {
		t.Errorf("Measure gives %d, %v, %v; the timeline has %d and %d", step, peaks, err, tl.Step, peak)
	}
	var got []string
	for _, r := range tl.Ranks {
		for _, l := range r.Lanes {
			for _, s := range l.Spans {
				line := fmt.Sprintf("%s %d-%d", tl.Ops[s.Op].Name, s.Start, s.End)
				if s.Cause != traces.None {
					line += " " + tl.Ops[tl.Span(s.Cause).Op].Name
				}
				got = append(got, line)
			}
		}
	}
	if g, w := strings.Join(got, ", "), strings.Join(want, ", "); g != w {
		t.Errorf("spans:\n got %s\nwant %s", g, w)
	}
	return tl
}

func TestTransfersShareALink(t *testing.T) {
	nic := ir.Load{Link: ir.NICLink, Share: 1}
	// Both run at half speed until the short one ends at 200.
	expect(t, program([]ir.Op{transfer("a", ir.InterLane, 100, nic), transfer("b", ir.SendLane, 300, nic)}),
		"a 0-200", "b 0-400")
}

func TestMaxMinLeavesASmallFlowAlone(t *testing.T) {
	// The small flow needs a quarter of the link, less than its fair half. The other gets the rest.
	expect(t, program([]ir.Op{
		transfer("small", ir.InterLane, 400, ir.Load{Link: ir.NICLink, Share: 0.25}),
		transfer("big", ir.SendLane, 150, ir.Load{Link: ir.NICLink, Share: 1}),
	}), "small 0-400", "big 0-200")
}

func TestOnlyFabricLinksAreCommonToDevices(t *testing.T) {
	for link, end := range map[ir.Link]string{ir.NICLink: "100", ir.FirstFabricLink + 3: "200"} {
		load := ir.Load{Link: link, Share: 1}
		expect(t, program([]ir.Op{transfer("a", ir.InterLane, 100, load)}, []ir.Op{transfer("b", ir.InterLane, 100, load)}),
			"a 0-"+end, "b 0-"+end)
	}
}

func TestATransferSlowsCompute(t *testing.T) {
	x := transfer("x", ir.IntraLane, 100)
	x.Cost.Drag = 0.2
	expect(t, program([]ir.Op{x, compute("c", 200)}), "c 0-220", "x 0-100")
}

func TestALongKernelCoversASync(t *testing.T) {
	route, next := compute("route", 10), compute("next", 10)
	route.Writes, next.Cost.Launch = []ir.TensorID{1}, 5
	sync := ir.Op{Kind: ir.Sync, Reads: []ir.TensorID{1}, Cost: ir.Cost{Launch: 30}}
	expect(t, program([]ir.Op{route, sync, next}), "route 0-10", "next 45-55 host/sync", "host/sync 10-45 route")
	expect(t, program([]ir.Op{route, compute("long", 50), sync, next}), "route 0-10", "long 10-60 route", "next 60-70 long")
}

func TestEdgesDelaysAndMeetings(t *testing.T) {
	p := program(
		[]ir.Op{compute("a", 10), transfer("x", ir.SyncLane, 5)},
		[]ir.Op{compute("b", 20), transfer("y", ir.SyncLane, 7)})
	p.Edges = []ir.Edge{{From: ir.Ref{Run: 0}, To: ir.Ref{Run: 1}, Delay: 3}}
	p.Meetings = [][]ir.Ref{{{Run: 0, Op: 1}, {Run: 1, Op: 1}}}
	tl := expect(t, p, "a 0-10", "x 33-38 b", "b 13-33 a", "y 33-40 b")
	if tl.Step != 40 {
		t.Errorf("step %d, want 40", tl.Step)
	}
	p.Overlapped = true
	if tl, _ = replay.Run(p); tl.Step != 38 || tl.Ranks[1].Begin != 13 {
		t.Errorf("overlapped step %d from %d, want the longest rank's 38, and rank 1 from 13", tl.Step, tl.Ranks[1].Begin)
	}
}

func TestASendShowsOnBothRanks(t *testing.T) {
	send := transfer("send", ir.SendLane, 8)
	send.Kind = ir.Send
	p := program([]ir.Op{compute("a", 10), send}, []ir.Op{{Kind: ir.Receive, Name: "receive"}, compute("b", 10)})
	p.Edges = []ir.Edge{{From: ir.Ref{Run: 0, Op: 1}, To: ir.Ref{Run: 1}}}
	expect(t, p, "a 0-10", "send 10-18 a", "b 18-28 send", "receive 10-18 send")
}

func TestATensorLivesUntilItsLastReaderEnds(t *testing.T) {
	a, x, b := compute("a", 10), transfer("x", ir.IntraLane, 50), compute("b", 10)
	a.Writes, x.Reads, b.Reads, b.Writes = []ir.TensorID{0}, []ir.TensorID{0}, []ir.TensorID{0}, []ir.TensorID{1}
	tl := expect(t, program([]ir.Op{a, x, b}), "a 0-10", "b 10-20 a", "x 10-60 a")
	got := tl.Ranks[0].Tensors
	if len(got) != 2 || got[0].Born != 0 || got[0].Died != 60 || got[1].Born != 10 || got[1].Died != 20 {
		t.Errorf("tensors %+v, want one from 0 to 60 and one from 10 to 20", got)
	}
}

func TestADeadlockIsNamed(t *testing.T) {
	p := program([]ir.Op{compute("a", 1)}, []ir.Op{compute("b", 1)})
	p.Edges = []ir.Edge{{From: ir.Ref{Run: 0}, To: ir.Ref{Run: 1}}, {From: ir.Ref{Run: 1}, To: ir.Ref{Run: 0}}}
	if _, err := replay.Run(p); err == nil || !strings.Contains(err.Error(), "b (forward") {
		t.Errorf("got %v, want a deadlock that names b", err)
	}
}

func ExampleRun() {
	stage := &ir.Graph{Ops: []ir.Op{{Kind: ir.Opaque, Name: "forward", Cost: ir.Cost{Time: 3 * time.Millisecond}}}}
	block := &ir.Block{Slots: []ir.Slot{{Op: 0}}}
	timeline, err := replay.Run(&ir.Program{
		Runs: []ir.Run{{Graph: stage, Device: 0}, {Graph: stage, Device: 1}},
		Devices: []ir.Device{
			{Rank: 0, Instances: []ir.Instance{{Block: block, Runs: [2]int32{0}}}},
			{Rank: 1, Instances: []ir.Instance{{Block: block, Runs: [2]int32{1}}}},
		},
		Edges: []ir.Edge{{From: ir.Ref{Run: 0}, To: ir.Ref{Run: 1}, Delay: time.Millisecond}},
	})
	fmt.Println(timeline.Step, err)
	// Output: 7ms <nil>
}
