package hardware

import (
	"math"
	"math/bits"
	"sync"

	"github.com/pipec-dev/pipec/ir"
)

const (
	// treeEfficiency is a tree's share of a ring's rate, from NCCL's own model in src/graph/tuning.cc.
	treeEfficiency = 0.92
	// hostLinkEfficiency is what a pinned copy reaches: 25.6 GB/s of PCIe 4.0's 32 in SimAI's calbusbw.h.
	hostLinkEfficiency = 0.8
	// switchReduceFrom is the smallest group that was measured to gain from adding in the switch.
	switchReduceFrom = 8
	// mostDrag leaves compute some speed beside a send and a collective at once.
	mostDrag = 0.8
)

// pattern is the way a transfer's traffic between nodes goes.
type pattern uint8

const (
	ring      pattern = iota // each rail's NICs pass data to the next node's
	tree                     // two binary trees over the nodes, on each rail
	allToAll                 // every member sends to every member on another node
	neighbour                // each member sends to the next member
	pair                     // each device sends to its like on another pipeline rank
)

// transfer is one piece of an op that moves data. Times are in seconds.
type transfer struct {
	lane    ir.Lane
	pattern pattern
	span    string  // intra or inter, as a costs file says it
	latency float64 // what does not grow with size
	moving  float64 // what does
	drag    float64

	intraBytes, interBytes float64 // that a device sends
	scaleUp, nic           float64 // how long each of the device's links is busy
	floor                  float64 // the least time on the wire, however free the links
	localCopy              float64 // of the member's own share
}

func (m *Model) transfer(op *ir.Op, rank int, bytes float64) transfer {
	if op.Kind == ir.Offload || op.Kind == ir.Prefetch {
		return m.hostCopy(op.Kind, bytes)
	}
	s := m.mapping.spread(op.Group, rank, op.Peer)
	var t transfer
	switch {
	case s.size == 1:
	case op.Kind == ir.Send || op.Kind == ir.Ring:
		t = m.send(s, bytes)
	case op.Kind == ir.AllToAll:
		t = m.allToAll(s, bytes)
		if op.Group != ir.CP && op.Group != ir.DP {
			t.scaleUp, t.nic = t.scaleUp/m.c[exchangeRate], t.nic/m.c[exchangeRate]
		}
	case op.Kind == ir.DirectAllToAll: // its messages are all on their way at once
		t = m.allToAll(s, bytes)
		t.latency = m.latency(min(s.nodes-1, 1))
	case op.Kind == ir.AllReduce:
		t = m.allReduce(s, bytes)
	default:
		t = m.ring(s, bytes, 1)
		t.localCopy = m.copyTime(bytes * (1/float64(s.size) + m.c[gatherCopies]))
	}
	t.moving, t.drag, t.lane = m.pipelined(&t), min(m.c[drag]*m.c[dragScale], mostDrag), laneOf(op, s)
	if op.Kind != ir.Ring && op.Pieces > 0 {
		t.drag = min(t.drag*m.c[tileDrag], mostDrag)
	}
	t.span = "intra"
	if s.nodes > 1 {
		t.span = "inter"
	}
	switch {
	case t.moving == 0:
	case op.Kind == ir.DirectAllToAll:
		t.drag = 0
	case op.Kind == ir.Send:
		m.handOff(&t, bytes)
	case t.lane != ir.SyncLane: // tiles meet once
		t.latency += m.c[rendezvousMicros] * micro / float64(max(op.Pieces, 1))
	}
	return t
}

// handOff adds what a pipeline send costs beyond its message: posting the send and the next
// receive, joining their streams, and starting the next action. Compute loses that time even
// beside the send. The send itself takes few cores, so otherwise only its memory traffic drags.
func (m *Model) handOff(t *transfer, bytes float64) {
	handoff := m.c[handoffMicros] * micro
	lost := handoff + min(t.drag*(t.latency+t.moving), m.copyTime(bytes))
	t.latency += handoff
	t.drag = min(lost/(t.latency+t.moving), mostDrag)
}

func laneOf(op *ir.Op, s spread) ir.Lane {
	// A layer's own sum over the data-parallel ranks does not queue behind those of the weights.
	ofLayer := op.Kind == ir.AllReduce && op.Modules != 0
	switch {
	case op.Kind == ir.Send:
		return ir.SendLane
	case !ofLayer && (op.Group == ir.DP || op.Group == ir.ExpertDP || op.Group == ir.Twin || op.Group == ir.World || op.Group == ir.Replicas):
		return ir.SyncLane
	case s.nodes > 1:
		return ir.InterLane
	}
	return ir.IntraLane
}

// pipelined returns the time that a transfer's data takes. Its links work side by side, so
// the busiest sets the pace. Data goes in chunks: small ones pay their overhead often, large
// ones are slow to fill the pipeline, and at the best size the loss grows as a square root.
func (m *Model) pipelined(t *transfer) float64 {
	wire := max(t.scaleUp, t.nic, t.floor)
	return wire + math.Sqrt(wire*m.c[chunkMicros]*micro) + t.localCopy
}

// scaleUpRate returns the rate at which a device sends to so many peers in its node.
// In a mesh it has one link to each.
func (m *Model) scaleUpRate(peers int) float64 {
	rate := float64(m.device.ScaleUp) * m.c[scaleUpEfficiency]
	if links := m.device.PerNode - 1; m.mesh && peers < links {
		rate *= float64(max(peers, 1)) / float64(links)
	}
	return rate
}

func (m *Model) nicRate() float64 { return m.nic * m.c[nicEfficiency] }

// copyTime is the time to read and write so many bytes in the device's memory.
func (m *Model) copyTime(bytes float64) float64 {
	return 2 * bytes / (float64(m.device.MemoryBandwidth) * m.c[memoryEfficiency])
}

// latency is that of a collective with so many steps between nodes.
func (m *Model) latency(hops int) float64 {
	return (m.c[collectiveMicros] + float64(hops)*m.c[hopMicros]) * micro
}

// ring prices laps of a ring: one gathers or scatters, and two reduce. Between nodes there
// are as many rings as a node has members, each leaving by another member's NIC. They move
// in lock step, so every step waits for a hop between nodes.
func (m *Model) ring(s spread, bytes float64, laps int) transfer {
	sent := float64(laps) * bytes * float64(s.size-1) / float64(s.size)
	t := transfer{pattern: ring, latency: m.latency(0), intraBytes: sent}
	if s.nodes > 1 {
		t.latency = m.latency(laps * (s.size - 1))
		t.interBytes = sent / float64(s.least)
		t.intraBytes -= t.interBytes
		t.nic = t.interBytes / m.nicRate()
	}
	if s.least > 1 {
		t.scaleUp = sent / m.scaleUpRate(s.least-1)
	}
	return t
}

// allReduce takes the quickest of a ring, a tree and, where the switch adds, a hierarchy.
// Like NCCL, it chooses without knowing how congested the fabric is.
func (m *Model) allReduce(s spread, bytes float64) transfer {
	best := m.ring(s, bytes, 2)
	consider := func(t transfer) {
		if t.latency+m.pipelined(&t) < best.latency+m.pipelined(&best) {
			best = t
		}
	}
	if m.device.SwitchReduce > 0 && s.least >= switchReduceFrom {
		consider(m.hierarchy(s, bytes))
	}
	if s.nodes > 1 {
		consider(m.tree(s, bytes))
	}
	return best
}

// hierarchy reduces inside each node in the switch, and between nodes with a ring on each rail.
func (m *Model) hierarchy(s spread, bytes float64) transfer {
	members, nodes := float64(s.least), float64(s.nodes)
	t := transfer{pattern: ring, latency: m.latency(2 * (s.nodes - 1))}
	t.intraBytes = 2 * bytes * (members - 1) / members
	t.interBytes = 2 * bytes / members * (nodes - 1) / nodes
	t.scaleUp = t.intraBytes / (m.scaleUpRate(s.least-1) * m.device.SwitchReduce)
	t.nic = t.interBytes / m.nicRate()
	return t
}

// tree reduces along a chain inside each node, and up and down two binary trees between nodes.
func (m *Model) tree(s spread, bytes float64) transfer {
	members, nodes := float64(s.least), float64(s.nodes)
	t := transfer{pattern: tree, latency: m.latency(2 * (bits.Len(uint(s.nodes-1)) + bits.Len(uint(s.least-1))))}
	t.intraBytes = 2 * bytes * (members - 1) / members
	t.interBytes = 2 * bytes / members * (nodes - 1) / nodes
	busiest := min(2, nodes-1) * bytes / members // an inner node of one tree is a leaf of the other
	t.nic = busiest / (m.nicRate() * treeEfficiency)
	if s.least > 1 {
		t.scaleUp = 2 * bytes / (m.scaleUpRate(s.least-1) * treeEfficiency)
	}
	return t
}

// allToAll sends an equal share to each member, and pays a hop for each one on another node.
func (m *Model) allToAll(s spread, bytes float64) transfer {
	share, far := bytes/float64(s.size), s.size-s.least
	t := transfer{pattern: allToAll, latency: m.latency(far), localCopy: m.copyTime(share)}
	t.intraBytes, t.interBytes = share*float64(s.least-1), share*float64(far)
	t.scaleUp = t.intraBytes / m.scaleUpRate(s.least-1)
	t.nic = t.interBytes / m.nicRate()
	return t
}

// send passes one message to one peer. Between nodes that uses too few channels to fill a NIC.
func (m *Model) send(s spread, bytes float64) transfer {
	if s.nodes == 1 {
		return transfer{latency: m.latency(0), intraBytes: bytes, scaleUp: bytes / m.scaleUpRate(1)}
	}
	t := transfer{pattern: neighbour, latency: m.latency(2), nic: bytes / m.nicRate(), floor: bytes / (m.c[sendGBPerSecond] * 1e9)}
	t.interBytes = bytes / float64(s.least) // one member of each node sends out of it
	if s.least > 1 {
		t.intraBytes, t.scaleUp = bytes-t.interBytes, bytes/m.scaleUpRate(1)
	}
	return t
}

func (m *Model) hostCopy(kind ir.Kind, bytes float64) transfer {
	rate := float64(m.device.HostLink) * hostLinkEfficiency
	t := transfer{lane: ir.OffloadLane, latency: m.latency(0), moving: bytes / rate}
	t.drag = min(m.c[drag], rate/float64(m.device.MemoryBandwidth))
	if kind == ir.Prefetch {
		t.lane = ir.PrefetchLane
	}
	return t
}

// shareSteps is how finely shares of a device's own links are told apart. Rounding them lets
// all transfers point into one table, so that pricing allocates nothing.
const shareSteps = 32

var (
	toHost   = []ir.Load{{Link: ir.ToHostLink, Share: 1}}
	fromHost = []ir.Load{{Link: ir.FromHostLink, Share: 1}}

	ownLoads = sync.OnceValue(func() *[shareSteps + 1][shareSteps + 1][2]ir.Load {
		table := new([shareSteps + 1][shareSteps + 1][2]ir.Load)
		for i := range table {
			for j := range table[i] {
				table[i][j][0] = ir.Load{Link: ir.ScaleUpLink, Share: float64(i) / shareSteps}
				table[i][j][1] = ir.Load{Link: ir.NICLink, Share: float64(j) / shareSteps}
			}
		}
		return table
	})
)

// ownLoad returns the shares of the device's own links that a transfer takes over so many
// seconds. The result is shared, and must not be changed.
func ownLoad(t *transfer, seconds float64) []ir.Load {
	switch t.lane {
	case ir.OffloadLane:
		return toHost
	case ir.PrefetchLane:
		return fromHost
	}
	step := func(busy float64) int { return int(min(busy/seconds, 1)*shareSteps + 0.5) }
	i, j := step(t.scaleUp), step(t.nic)
	from, to := 1-min(i, 1), 1+min(j, 1)
	return ownLoads()[i][j][from:to:to]
}
