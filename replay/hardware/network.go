package hardware

import (
	"slices"
	"sync"

	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/replay/hardware/internal/fabric"
)

// negligible is the share of a link, or of a transfer's time, that is not worth following through the fabric.
const negligible = 0.01

// network is the part of a model that knows the fabric. Each kind of transfer is routed
// once, when it is first priced.
type network struct {
	fabric      *fabric.Fabric // nil if it is ideal and whole
	sortedRings bool
	framework   string   // which limits the orders to choose from
	routes      sync.Map // from routeKey to *fabric.Load

	mu      sync.Mutex
	scratch *fabric.Tally
}

func newNetwork(job *spec.Job, devices int) (*network, error) {
	c := &job.Cluster
	if c.Fabric.Ideal() && !slices.ContainsFunc(c.Faults, func(f spec.Fault) bool { return f.Device == nil }) {
		return &network{}, nil
	}
	f, err := fabric.New(job, devices)
	return &network{fabric: f, sortedRings: c.Placement.Rings == "topology", framework: job.Framework}, err
}

func routeOf(op *ir.Op, rank int, t *transfer) routeKey {
	key := routeKey{groupKey{group: op.Group, rank: rank}, t.pattern}
	switch op.Group {
	case ir.World:
		key.rank = 0
	case ir.Pipeline, ir.Twin:
		key.peer = op.Peer
		if op.Kind == ir.Send {
			key.pattern = pair
		}
	}
	return key
}

// ranksIn returns how many pipeline ranks run the same flows, each pricing them in full.
func (m *Model) ranksIn(key routeKey) int {
	switch {
	case key.group == ir.World:
		return m.mapping.pp
	case key.pattern != pair && (key.group == ir.Twin || key.group == ir.Pipeline):
		return 2
	}
	return 1
}

func (m *Model) route(key routeKey) *fabric.Load {
	if load, ok := m.routes.Load(key); ok {
		return load.(*fabric.Load)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.scratch == nil {
		m.scratch = m.fabric.NewTally()
	}
	m.routeInto(m.scratch, key)
	load := m.scratch.Load()
	m.routes.Store(key, &load)
	return &load
}

func (m *Model) routeInto(tally *fabric.Tally, key routeKey) fabric.Crossing {
	return tally.Route(m.flows(key), max(m.mapping.pp/m.ranksIn(key), 1))
}

// congest slows a transfer to the pace of the fullest link on its way, and returns the
// classes of links that it loads, with the seconds that it keeps each busy as the Share.
func (m *Model) congest(t *transfer, op *ir.Op, rank int) []ir.Load {
	if m.fabric == nil || t.nic <= negligible*t.latency {
		return nil
	}
	key := routeOf(op, rank, t)
	load, ranks := m.route(key), float64(m.ranksIn(key))
	classes := make([]ir.Load, 0, len(load.Classes)+2)
	for _, c := range load.Classes {
		classes = append(classes, ir.Load{Link: ir.FirstFabricLink + ir.Link(c.ID), Share: t.nic * c.Busy / ranks})
	}
	m.keepPace(t, load)
	return classes
}

func (m *Model) keepPace(t *transfer, load *fabric.Load) {
	before := m.pipelined(t)
	t.floor = max(t.floor, t.nic*load.Busiest)
	t.nic *= max(load.BusiestPort, 1)
	t.moving += m.pipelined(t) - before
}

// loadOf returns the shares of links that a transfer takes over so many seconds.
func loadOf(t *transfer, classes []ir.Load, seconds float64) []ir.Load {
	own := ownLoad(t, seconds)
	shares := classes[:0]
	for _, c := range classes {
		c.Share = min(c.Share/seconds, 1)
		if c.Share >= negligible {
			shares = append(shares, c)
		}
	}
	if len(shares) == 0 {
		return own
	}
	return append(shares, own...)
}
