package hardware

import (
	"iter"
	"strings"
	"sync"

	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/ir/spec"
)

// megatronOrder is the mapping of Megatron-LM and MindSpeed.
const megatronOrder = "tp-cp-ep-dp-pp"

// orderOf returns the order to lay a job out in. One that is still auto starts from Megatron's.
func orderOf(order string) string {
	if order == "" || order == "auto" {
		return megatronOrder
	}
	return order
}

// mapping lays a job's groups on its devices. The devices of a pipeline rank are its
// places, numbered from 0. Dense layers divide the places by tp, cp and dp, and experts
// divide the same places by etp, ep and expert dp. Ranks take turns every stripe places.
type mapping struct {
	order      string
	parallel   spec.Parallel
	pp, places int
	stripe     int
	domain     int // devices that scale-up links join

	axes    [ir.Replicas + 1][2]axis
	aligned bool                    // every group of a kind lies alike on the domains
	spreads [ir.Replicas + 1]spread // if aligned
	walked  sync.Map                // from groupKey to spread, where they had to be counted
}

// axis is a run of size places, stride apart.
type axis struct{ stride, size int }

var point = axis{1, 1}

// spread is how the groups of one kind lie on the fast domains.
type spread struct {
	size  int // members
	nodes int // the most domains that a group touches
	least int // the fewest members that a group has on one of them
	run   int // the largest number that divides the members on each
}

// groupKey names the groups of one kind on a pipeline rank.
type groupKey struct {
	group      ir.Group
	rank, peer int
}

func newMapping(p *spec.Parallel, order string, domain int) *mapping {
	tp, cp, dp := max(p.TP, 1), max(p.CP, 1), max(p.DP, 1)
	etp, ep := max(p.ETP, 1), max(p.ExpertRanks(), 1)
	m := &mapping{order: order, parallel: *p, pp: max(p.PP, 1), places: tp * cp * dp, domain: domain}
	if m.places%(etp*ep) != 0 { // only a dense model passes the job's checks so, and it has no expert groups
		etp, ep = 1, 1
	}
	for g := range m.axes {
		m.axes[g] = [2]axis{point, point}
	}
	dense, expert := 1, 1
	next := func(stride *int, size int) axis {
		*stride *= size
		return axis{*stride / size, size}
	}
	for name := range strings.SplitSeq(order, "-") {
		switch name {
		case "tp":
			m.axes[ir.TP][0], m.axes[ir.ETP][0] = next(&dense, tp), next(&expert, etp)
		case "cp":
			m.axes[ir.CP][0] = next(&dense, cp)
		case "ep":
			m.axes[ir.EP][0] = next(&expert, ep)
		case "dp":
			m.axes[ir.DP][0], m.axes[ir.ExpertDP][0] = next(&dense, dp), next(&expert, m.places/(etp*ep))
		case "pp": // both divisions must agree on which devices make a pipeline
			m.stripe = dense / gcd(dense, expert) * expert
		}
	}
	if n := p.Replicas(); n > 1 { // neighbours share a copy
		m.axes[ir.DP][0].size /= n
		m.axes[ir.ExpertDP][0].size = max(m.axes[ir.ExpertDP][0].size/n, 1)
		m.axes[ir.Replicas][0] = axis{m.axes[ir.DP][0].stride * m.axes[ir.DP][0].size, n}
	}
	m.axes[ir.DP] = joined(m.axes[ir.DP][0], m.axes[ir.CP][0])
	m.align()
	return m
}

// joined returns two axes with the nearer first, as one if they make a single run.
func joined(a, b axis) [2]axis {
	if a.size == 1 || b.size > 1 && b.stride < a.stride {
		a, b = b, a
	}
	if b.size == 1 || b.stride == a.stride*a.size {
		return [2]axis{{a.stride, a.size * b.size}, point}
	}
	return [2]axis{a, b}
}

func gcd(a, b int) int {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}

func (m *mapping) devices() int { return m.pp * m.places }

// device returns the number in the job of the device at a place of a rank.
func (m *mapping) device(rank, place int) int {
	if place < m.stripe { // always so when pp is last
		return place + m.stripe*rank
	}
	return place%m.stripe + m.stripe*(rank+m.pp*(place/m.stripe))
}

// locate is the inverse of device.
func (m *mapping) locate(device int) (rank, place int) {
	turn := device / m.stripe
	return turn % m.pp, device%m.stripe + m.stripe*(turn/m.pp)
}

// align finds every spread in closed form, if each domain holds an equal block of a rank's
// places and no axis is cut unevenly by those blocks. That is the usual case.
func (m *mapping) align() {
	var block int
	switch round := m.stripe * m.pp; {
	case m.devices() <= m.domain:
		block = m.places
	case m.stripe%m.domain == 0 || m.pp == 1:
		block = m.domain
	case m.domain%round == 0:
		block = m.domain / m.pp
	case m.domain%m.stripe == 0 && (round%m.domain == 0 || m.stripe == m.places):
		block = m.stripe
	default:
		return
	}
	for _, g := range [...]ir.Group{ir.TP, ir.CP, ir.EP, ir.ETP, ir.DP, ir.ExpertDP, ir.Replicas} {
		size, run := 1, 1
		for _, a := range m.axes[g] {
			extent := a.stride * a.size
			size *= a.size
			switch {
			case a.size == 1 || a.stride%block == 0:
			case block%extent == 0:
				run *= a.size
			case block%a.stride == 0 && extent%block == 0:
				run *= block / a.stride
			default:
				return
			}
		}
		m.spreads[g] = evenSpread(run, size/run)
	}
	ep := m.spreads[ir.EP]
	m.spreads[ir.EPInner], m.spreads[ir.EPOuter] = evenSpread(ep.run, 1), evenSpread(1, ep.nodes)
	m.aligned = true
}

func evenSpread(run, nodes int) spread {
	return spread{size: run * nodes, nodes: nodes, least: run, run: run}
}

func (m *mapping) spread(g ir.Group, rank, peer int) spread {
	switch {
	case g == ir.NoGroup:
		return evenSpread(1, 1)
	case g == ir.World:
		n := m.devices()
		last := (n-1)%m.domain + 1
		return spread{size: n, nodes: (n + m.domain - 1) / m.domain, least: last, run: gcd(last, min(n, m.domain))}
	case g != ir.Pipeline && g != ir.Twin:
		if m.aligned {
			return m.spreads[g]
		}
		peer = 0
	case peer == rank:
		return evenSpread(1, 1)
	case m.stripe >= m.domain:
		return evenSpread(1, 2)
	}
	key := groupKey{g, rank, peer}
	s, ok := m.walked.Load(key)
	if !ok {
		s, _ = m.walked.LoadOrStore(key, m.walk(key))
	}
	return s.(spread)
}

// walk counts the members of every group on every domain.
func (m *mapping) walk(key groupKey) spread {
	s := spread{least: m.devices()}
	for members := range m.groups(key) {
		nodes := 0
		m.eachDomain(members, func(local []int) {
			nodes++
			s.least, s.run = min(s.least, len(local)), gcd(s.run, len(local))
		})
		s.size, s.nodes = len(members), max(s.nodes, nodes)
	}
	return s
}

// groups yields the devices of each group, in rank order; those of a pair start with the
// sender. The slice is reused.
func (m *mapping) groups(key groupKey) iter.Seq[[]int] {
	return func(yield func([]int) bool) {
		if key.group == ir.World {
			yield(m.firstGroup(key))
			return
		}
		var members []int
		pairs := key.group == ir.Pipeline || key.group == ir.Twin
		a, b := m.axesOf(key)
		for place := range m.places {
			switch {
			case pairs:
				members = append(members[:0], m.device(key.rank, place), m.device(key.peer, place))
			case a.starts(place) && b.starts(place):
				members = m.appendMembers(members[:0], key.rank, place, a, b)
			default:
				continue
			}
			if !yield(members) {
				return
			}
		}
	}
}

// starts reports whether a place is the first of its run.
func (a axis) starts(place int) bool { return place%(a.stride*a.size) < a.stride }

// firstGroup returns the members of the group at a rank's first place. It is not for pairs.
func (m *mapping) firstGroup(key groupKey) []int {
	if key.group == ir.World {
		all := make([]int, m.devices())
		for d := range all {
			all[d] = d
		}
		return all
	}
	a, b := m.axesOf(key)
	return m.appendMembers(nil, key.rank, 0, a, b)
}

func (m *mapping) appendMembers(members []int, rank, first int, a, b axis) []int {
	for j := range b.size {
		for i := range a.size {
			members = append(members, m.device(rank, first+i*a.stride+j*b.stride))
		}
	}
	return members
}

func (m *mapping) axesOf(key groupKey) (a, b axis) {
	if key.group != ir.EPInner && key.group != ir.EPOuter {
		return m.axes[key.group][0], m.axes[key.group][1]
	}
	ep, run := m.axes[ir.EP][0], m.spread(ir.EP, key.rank, 0).run
	if key.group == ir.EPInner {
		return axis{ep.stride, run}, point
	}
	return axis{ep.stride * run, ep.size / run}, point
}

// eachDomain calls f with the members of a group on each domain in turn.
func (m *mapping) eachDomain(members []int, f func(local []int)) {
	for len(members) > 0 {
		first := members[0] / m.domain * m.domain
		n := 1
		for n < len(members) && members[n] >= first && members[n] < first+m.domain {
			n++
		}
		f(members[:n])
		members = members[n:]
	}
}
