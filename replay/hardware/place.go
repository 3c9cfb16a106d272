package hardware

import (
	"math"
	"slices"
	"strings"

	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/ir/spec"
)

// BestOrder returns the order of the kinds of parallelism, for cluster.placement.order,
// that sends the least of a program's traffic across segments and pods. A byte counts for as
// much as the tiers that it crosses are oversubscribed. No order is taken that spreads a group
// over more nodes than the model's own does, and the model's own wins a tie.
func (m *Model) BestOrder(p *ir.Program) string {
	best := m.mapping.order
	if m.fabric == nil {
		return best
	}
	least := m.crossingCost(p, math.Inf(1))
	tried := []*mapping{m.mapping}
	for _, order := range m.orders() {
		other := *m
		other.mapping = newMapping(&m.mapping.parallel, order, m.mapping.domain)
		if slices.ContainsFunc(tried, other.mapping.sameAs) || !other.mapping.asCompactAs(m.mapping) {
			continue
		}
		tried = append(tried, other.mapping)
		if cost := other.crossingCost(p, least); cost < least*(1-negligible) {
			best, least = order, cost
		}
	}
	return best
}

// orders returns the orders that the job's framework can run.
func (m *Model) orders() []string {
	switch p := &m.mapping.parallel; {
	case m.framework != "megatron" && m.framework != "mindspeed":
		return permutations(strings.Split(megatronOrder, "-"))
	case p.ExpertDP() == p.DP: // Megatron's parallel_state.py asks this of an order that does not end in pp
		return []string{"tp-cp-ep-pp-dp"} // --use-tp-pp-dp-mapping
	}
	return nil
}

// permutations returns every order of names, those that keep the first names in place first.
func permutations(names []string) []string {
	if len(names) == 1 {
		return names
	}
	var all []string
	for i, first := range names {
		for _, rest := range permutations(slices.Delete(slices.Clone(names), i, i+1)) {
			all = append(all, first+"-"+rest)
		}
	}
	return all
}

// crossingCost returns the weighted bytes across segments and pods, or something above limit.
func (m *Model) crossingCost(p *ir.Program, limit float64) (cost float64) {
	for _, d := range m.demands(p) {
		if d.inter > 0 && d.group != ir.World && cost < limit { // the world lies alike in every order
			c := m.fabric.Survey(m.flows(d.routeKey))
			cost += d.inter / c.All * m.fabric.Oversubscription * (c.Segments + c.Pods*m.fabric.CoreOversubscription)
		}
	}
	return cost
}

func (m *mapping) sameAs(other *mapping) bool {
	for g := range m.axes {
		for i, a := range m.axes[g] {
			if b := other.axes[g][i]; a != b && max(a.size, b.size) > 1 {
				return false
			}
		}
	}
	return m.stripe == other.stripe || m.pp == 1
}

func (m *mapping) asCompactAs(other *mapping) bool {
	for _, g := range [...]ir.Group{ir.TP, ir.CP, ir.EP, ir.ETP, ir.DP, ir.ExpertDP} {
		if m.spread(g, 0, 0).nodes > other.spread(g, 0, 0).nodes {
			return false
		}
	}
	return true
}

// inRacks returns the job with its supernodes cut to the devices that it uses in each. Jobs
// take 64 of an NVL72 rack's 72 devices, say, so that their expert groups do not straddle racks.
func inRacks(job *spec.Job) *spec.Job {
	c := &job.Cluster
	whole, used := c.FastDomain(), c.Placement.DomainDevices
	for n := whole; used == 0 && c.Devices > whole && 4*n >= 3*whole; n -= c.DevicesPerNode {
		if c.Devices%n == 0 && newMapping(&job.Parallel, orderOf(c.Placement.Order), n).aligned {
			used = n
		}
	}
	if used == 0 || used == whole {
		return job
	}
	cut := *job
	cut.Cluster.Fabric.Domain = used
	if c.Placement.HostsPerSegment == 0 && c.Fabric.SegmentHosts*c.DevicesPerNode == whole { // a rack is a segment
		cut.Cluster.Placement.HostsPerSegment = used / c.DevicesPerNode
	}
	return &cut
}
