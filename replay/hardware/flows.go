package hardware

import (
	"iter"
	"slices"

	"github.com/pipec-dev/pipec/replay/hardware/internal/fabric"
)

// mostShifts is how many other nodes each node of an all-to-all is followed to. In a larger
// group they are evenly spaced, and each stands for those around it.
const mostShifts = 16

// routeKey names the traffic between nodes of all the groups of one kind on a pipeline rank.
type routeKey struct {
	groupKey
	pattern pattern
}

// flows yields that traffic, scaled so that the busiest NIC sends 1.
func (m *Model) flows(key routeKey) iter.Seq[fabric.Flow] {
	return func(yield func(fabric.Flow) bool) {
		more := true
		emit := func(flow fabric.Flow) { more = more && yield(flow) }
		s := m.mapping.spread(key.group, key.rank, key.peer)
		var nodes [][]int
		for members := range m.mapping.groups(key.groupKey) {
			nodes = m.appendNodes(nodes[:0], members, key.pattern)
			m.groupFlows(nodes, key.pattern, s, emit)
			if !more {
				return
			}
		}
	}
}

// appendNodes appends a group's members on each fast domain, in the order that its traffic visits them.
func (m *Model) appendNodes(nodes [][]int, members []int, p pattern) [][]int {
	m.mapping.eachDomain(members, func(local []int) { nodes = append(nodes, local) })
	if m.sortedRings && (p == ring || p == tree) {
		slices.SortFunc(nodes, func(a, b []int) int { return m.fabric.Slot(a[0]) - m.fabric.Slot(b[0]) })
	}
	return nodes
}

func (m *Model) groupFlows(nodes [][]int, p pattern, s spread, emit func(fabric.Flow)) {
	n := len(nodes)
	if n < 2 {
		return
	}
	rails := func(from, to int, bytes float64) {
		for rail := range s.least {
			emit(fabric.Flow{Src: nodes[from][rail], Dst: nodes[to][rail], Bytes: bytes, Pairs: 1})
		}
	}
	if p == tree {
		bytes := 0.5 / float64(min(2, s.nodes-1)) // each tree carries half
		treeEdges(n, func(a, b int) {
			rails(a, b, bytes)
			rails(b, a, bytes)
		})
		return
	}
	for i, local := range nodes {
		switch next := (i + 1) % n; p {
		case ring:
			rails(i, next, 1)
		case allToAll:
			shifts := min(n-1, mostShifts)
			for j := range shifts {
				from, to := 1+j*(n-1)/shifts, 1+(j+1)*(n-1)/shifts
				m.exchange(local, nodes[(i+(from+to)/2)%n], to-from, 1/float64(s.size-s.least), emit)
			}
		case neighbour, pair:
			if p == neighbour || i == 0 {
				emit(fabric.Flow{Src: local[len(local)-1], Dst: nodes[next][0], Bytes: 1, Pairs: 1})
			}
		}
	}
}

// treeEdges calls edge for each edge of two binary trees over n nodes. The first is numbered
// in order, so that most edges are short and odd nodes are leaves. The second is the first
// moved on by one node, so that its leaves are the first's inner nodes.
func treeEdges(n int, edge func(child, parent int)) {
	for i := 1; i < n; i++ {
		bit := i & -i
		parent := i&^bit | bit<<1
		if parent >= n {
			parent = i &^ bit
		}
		edge(i, parent)
		edge((i+1)%n, (parent+1)%n)
	}
}

// exchange emits what the members on one node send to those on another, which stands for
// so many nodes. Data first crosses the sender's node to the NIC on the receiver's rail, as with NCCL's PXN.
func (m *Model) exchange(from, to []int, nodes int, bytes float64, emit func(fabric.Flow)) {
	for j, dst := range to {
		senders, pairs := from, nodes
		if len(from) == len(to) { // each NIC then carries as much as if it sent everything to one
			senders, pairs = from[j:j+1], nodes*len(from)
		}
		for _, src := range senders {
			if m.fabric != nil {
				src = m.fabric.OnRailOf(src, dst)
			}
			emit(fabric.Flow{Src: src, Dst: dst, Bytes: bytes * float64(pairs), Pairs: pairs})
		}
	}
}
