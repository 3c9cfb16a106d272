// Package hardware says what an op costs: a kernel on a device, or a transfer on the
// links of a node and of the fabric between nodes.
//
// A Model prices the ops of one job. The replay runs one device for each pipeline rank,
// so the price of a transfer is that of all the groups of its kind on the rank running at
// once, at the pace of the slowest.
package hardware

import (
	"time"

	"github.com/pipec-dev/pipec/internal/model/opinfo"
	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/ir/spec"
)

// Model prices ops for one job. It is safe to use from several goroutines.
type Model struct {
	device   spec.Device
	c        constants
	nic      float64 // bytes a second
	hostAdam float64 // parameters a second
	mesh     bool
	clock    float64 // the share of the matrix rate that the power limit leaves
	graphs   spec.Graphs
	padded   bool // experts get a fixed number of rows
	mapping  *mapping
	*network
	slowdowns map[int]float64 // by pipeline rank
	rules     []rule
	model     *spec.Model // which layers the rules for moe and dense match
}

// New returns the model of a job's cluster, with the job's groups laid out on it.
func New(job *spec.Job) (*Model, error) {
	c, err := constantsOf(job)
	if err != nil {
		return nil, err
	}
	cluster := &job.Cluster
	d := &cluster.Device
	if min(d.TFLOPS, d.VectorTFLOPS, float64(min(d.MemoryBandwidth, d.ScaleUp, d.HostLink, cluster.NIC))) <= 0 ||
		min(d.Cores, d.Tile.M, d.Tile.N, d.Tile.K, cluster.DevicesPerNode) <= 0 {
		return nil, job.Errorf("cluster.device", "Start from a preset, as in {from: h100, tflops: 800}.",
			"a device needs tflops, vector_tflops, cores, tile, memory_bandwidth, per_node, scale_up, nic and host_link")
	}
	job = inRacks(job)
	cluster = &job.Cluster
	m := &Model{device: cluster.Device, c: c, nic: float64(cluster.NIC), mesh: cluster.Device.Topology == "mesh"}
	m.clock, m.graphs, m.padded = clockUnder(cluster, c[powerExponent]), job.Software.Graphs, job.Training.Routing.Capacity > 0
	if d.Domain > d.PerNode {
		m.c[sustainedClock] *= c[rackClock]
	}
	m.mapping = newMapping(&job.Parallel, orderOf(cluster.Placement.Order), cluster.FastDomain())
	if m.network, err = newNetwork(job, max(cluster.Devices, m.mapping.devices())); err != nil {
		return nil, err
	}
	m.findSlowRanks(cluster.Faults)
	m.model, m.hostAdam = &job.Model, job.Training.Optimizer.HostRate()
	if m.rules, err = rulesOf(job); err != nil {
		return nil, err
	}
	return m, nil
}

// Uniform reports whether a layer's transfers cost the same on every pipeline rank, and
// would with any other pp and dp that keep groups aligned to nodes.
func (m *Model) Uniform() bool {
	return m.mapping.aligned && m.fabric == nil && len(m.slowdowns) == 0 && m.mapping.stripe == m.mapping.places
}

// Price returns what an op costs on a pipeline rank.
func (m *Model) Price(op *ir.Op, rank int) ir.Cost {
	pieces := float64(max(op.Pieces, 1))
	launch := m.launch(op)
	switch {
	case op.Kind.Info().Price == opinfo.Free:
		return ir.Cost{}
	case op.Kind.Info().Price == opinfo.Wait && op.Phase == ir.Update:
		return ir.Cost{Launch: duration(m.c[stepMillis] * 1000 * micro)}
	case op.Kind.Info().Price == opinfo.Wait:
		return ir.Cost{Launch: duration(m.c[syncMicros] * micro)}
	case op.Kind.Info().Price == opinfo.Host: // the copies back to the device wait for it
		return ir.Cost{Lane: ir.PrefetchLane, Time: duration(float64(op.Shape.N) / m.hostAdam)}
	case op.Kind.Computes():
		seconds, r := m.kernel(op, pieces), m.ruleFor(op, "")
		if r != nil {
			seconds = r.apply(0, seconds)
		}
		return ir.Cost{Time: duration(pieces * seconds), Launch: launch, Measured: r != nil}
	}
	t := m.transfer(op, rank, float64(op.Bytes)/pieces)
	classes := m.congest(&t, op, rank)
	seconds := t.latency + t.moving
	if seconds == 0 { // a group of one
		return ir.Cost{Lane: t.lane}
	}
	r := m.ruleFor(op, t.span)
	if r != nil {
		seconds = r.apply(t.latency, t.moving)
	}
	return ir.Cost{
		Lane: t.lane, Time: duration(pieces * seconds), Launch: launch, Drag: t.drag, Load: loadOf(&t, classes, seconds),
		IntraNodeBytes: int64(pieces*t.intraBytes + 0.5), InterNodeBytes: int64(pieces*t.interBytes + 0.5),
		Measured: r != nil,
	}
}

// Terms splits the model's time for a transfer, before any costs file, into the part that
// does not grow with its size and the part that does. A costs file scales each.
func (m *Model) Terms(op *ir.Op, rank int) (latency, moving time.Duration) {
	pieces := float64(max(op.Pieces, 1))
	t := m.transfer(op, rank, float64(op.Bytes)/pieces)
	m.congest(&t, op, rank)
	return duration(pieces * t.latency), duration(pieces * t.moving)
}

// Span says how the groups of one kind lie on the fast domains (nodes, or supernodes):
// perNode members on each of nodes domains, whose product is the group's size. Where
// groups straddle domains unevenly, perNode is the largest run that none of them splits.
func (m *Model) Span(g ir.Group, rank int) (perNode, nodes int) {
	s := m.mapping.spread(g, rank, (rank+1)%m.mapping.pp)
	return s.run, s.size / s.run
}

// Slowdown returns how many times longer compute takes on a pipeline rank, whose slowest device sets its pace.
func (m *Model) Slowdown(rank int) float64 { return max(m.slowdowns[rank], 1) }

func (m *Model) findSlowRanks(faults []spec.Fault) {
	for _, f := range faults {
		if f.Device == nil || *f.Device >= m.mapping.devices() {
			continue
		}
		if m.slowdowns == nil {
			m.slowdowns = map[int]float64{}
		}
		rank, _ := m.mapping.locate(*f.Device)
		m.slowdowns[rank] = max(m.slowdowns[rank], f.Slowdown)
	}
}

// duration rounds seconds to nanoseconds, and stops at a day so that sums cannot overflow.
func duration(seconds float64) time.Duration {
	return time.Duration(min(seconds, 86400)*1e9 + 0.5)
}
