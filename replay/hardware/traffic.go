package hardware

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/replay/hardware/internal/fabric"
)

// Traffic is what all of a job's devices send in one step, and where it goes.
type Traffic struct {
	Order   string // of the kinds of parallelism on the hosts
	ByGroup map[ir.Group]Volume
	// Hottest is the busiest link of each tier and direction, the busiest first. The ideal fabric has none.
	Hottest []LinkUse
	// LoadBias is the standard deviation of the bytes on a ToR's uplinks over their mean
	// during a transfer, averaged over ToRs and over transfers by their bytes between segments.
	LoadBias float64
	// Pairs is the share of all pairs of devices that exchange anything.
	Pairs float64
}

// Volume is bytes by how far they go. Those that cross pods also cross segments, and those leave their node.
type Volume struct{ IntraNode, InterNode, CrossSegment, CrossPod float64 }

// LinkUse is what one direction of a link carries in a step.
type LinkUse struct {
	Name      string // as a fault names it
	Direction string // up, towards the core, or down
	Bytes     float64
	Busy      time.Duration
}

// demand is the bytes of one kind of transfer, over all the devices that take part.
type demand struct {
	routeKey
	intra, inter float64
}

// demands returns a program's transfers by kind, as they would go under the model's mapping.
func (m *Model) demands(p *ir.Program) []demand {
	type use struct {
		graph *ir.Graph
		rank  int
	}
	var uses []use
	devices := map[use]int{} // times the runs on each
	for _, run := range p.Runs {
		d := &p.Devices[run.Device]
		u := use{run.Graph, d.Rank}
		if devices[u] == 0 {
			uses = append(uses, u)
		}
		devices[u] += max(d.Count, 1)
	}
	sums := map[routeKey]demand{}
	for _, u := range uses {
		for i := range u.graph.Ops {
			op := &u.graph.Ops[i]
			if !op.Kind.Transfers() || op.Group == ir.NoGroup {
				continue
			}
			pieces := float64(max(op.Pieces, 1))
			t := m.transfer(op, u.rank, float64(op.Bytes)/pieces)
			if times := pieces * float64(devices[u]); t.intraBytes+t.interBytes > 0 {
				key := routeOf(op, u.rank, &t)
				sums[key] = demand{key, sums[key].intra + times*t.intraBytes, sums[key].inter + times*t.interBytes}
			}
		}
	}
	for key, d := range sums {
		kept := d.inter * (1 - m.leavingShare(key))
		sums[key] = demand{key, d.intra + kept, d.inter - kept}
	}
	return slices.SortedFunc(maps.Values(sums), func(a, b demand) int {
		return cmp.Or(a.rank-b.rank, cmp.Compare(a.group, b.group), a.peer-b.peer, cmp.Compare(a.pattern, b.pattern))
	})
}

// leavingShare returns the bytes that the mean device sends out of its node over those in
// a transfer's price, which are the worst placed device's. It is 1 unless groups straddle nodes unevenly.
func (m *Model) leavingShare(key routeKey) float64 {
	s := m.mapping.spread(key.group, key.rank, key.peer)
	if s.nodes == 1 || s.least*s.nodes == s.size && m.mapping.aligned && (key.group < ir.Pipeline || m.mapping.stripe >= m.mapping.domain) {
		return 1
	}
	priced := float64(m.mapping.places * m.ranksIn(key)) // in the units of flows
	switch key.pattern {
	case neighbour:
		priced /= float64(s.least)
	case tree:
		priced *= float64(2*(s.nodes-1)) / float64(s.nodes*min(2, s.nodes-1))
	}
	var sent float64
	for flow := range m.flows(key) {
		sent += flow.Bytes
	}
	return min(sent/priced, 1)
}

// Traffic follows the transfers of a program that the model priced through the fabric.
func (m *Model) Traffic(p *ir.Program) *Traffic {
	demands := m.demands(p)
	t := &Traffic{Order: m.mapping.order, ByGroup: map[ir.Group]Volume{}, Pairs: m.pairShare(demands)}
	var one, total *fabric.Tally
	if m.fabric != nil {
		one, total = m.fabric.NewTally(), m.fabric.NewTally()
	}
	var crossed float64
	for _, d := range demands {
		v := t.ByGroup[d.group]
		v.IntraNode, v.InterNode = v.IntraNode+d.intra, v.InterNode+d.inter
		if m.fabric != nil && d.inter > 0 {
			c := m.routeInto(one, d.routeKey)
			scale := d.inter / c.All
			total.Add(one, scale)
			v.CrossSegment, v.CrossPod = v.CrossSegment+scale*c.Segments, v.CrossPod+scale*c.Pods
			t.LoadBias, crossed = t.LoadBias+scale*c.Segments*one.Bias(), crossed+scale*c.Segments
		}
		t.ByGroup[d.group] = v
	}
	if crossed > 0 {
		t.LoadBias /= crossed
	}
	if m.fabric != nil {
		for _, u := range total.Hottest() {
			name, direction := m.fabric.Name(u.Link)
			t.Hottest = append(t.Hottest, LinkUse{name, direction, u.Bytes, duration(u.Busy / m.nicRate())})
		}
	}
	return t
}

// pairShare counts the peers of the first device of each rank, which the others are like.
// In a node all members of a group count as exchanging with each other.
func (m *Model) pairShare(demands []demand) float64 {
	devices := m.mapping.devices()
	if devices < 2 {
		return 0
	}
	var sum int
	var peers []int
	nodes := map[routeKey][][]int{} // of each kind's first group
	for rank := range m.mapping.pp {
		self := m.mapping.device(rank, 0)
		peers = append(peers[:0], self)
		for _, d := range demands {
			switch {
			case d.group == ir.Pipeline || d.group == ir.Twin:
				if d.rank == rank || d.peer == rank {
					peers = append(peers, m.mapping.device(d.rank, 0), m.mapping.device(d.peer, 0))
				}
			case d.rank == rank || d.group == ir.World:
				if nodes[d.routeKey] == nil {
					nodes[d.routeKey] = m.appendNodes(nil, m.mapping.firstGroup(d.groupKey), d.pattern)
				}
				peers = appendPeers(peers, self, nodes[d.routeKey], d.pattern)
			}
		}
		slices.Sort(peers)
		sum += len(slices.Compact(peers)) - 1
	}
	return float64(sum) / float64(m.mapping.pp) / float64(devices-1)
}

func appendPeers(peers []int, self int, nodes [][]int, p pattern) []int {
	if p == allToAll {
		return append(peers, slices.Concat(nodes...)...)
	}
	n := len(nodes)
	i := slices.IndexFunc(nodes, func(local []int) bool { return local[0] <= self && self <= local[len(local)-1] })
	peers = append(peers, nodes[i]...)
	rail := slices.Index(nodes[i], self)
	add := func(node int) { peers = append(peers, nodes[node][rail%len(nodes[node])]) }
	if p != tree {
		add((i + 1) % n)
		add((i + n - 1) % n)
		return peers
	}
	treeEdges(n, func(a, b int) {
		if a == i || b == i {
			add(a + b - i)
		}
	})
	return peers
}
