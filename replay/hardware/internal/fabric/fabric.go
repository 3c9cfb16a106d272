// Package fabric is the network between nodes as links: their layout, their faults, and
// the load that a set of flows puts on each. It simulates no packets.
//
// Rates are in NICs: a link of rate 2 carries twice what one device's NIC does. So a link's
// busy time is the bytes that a NIC would send in that time.
package fabric

import (
	"cmp"
	"fmt"
	"math/rand/v2"

	"github.com/pipec-dev/pipec/ir/spec"
)

// maxLinks bounds the memory that routing takes.
const maxLinks = 1 << 24

// A tier is a level of links. Its links come in bundles of equals, of which a connection takes one.
type tier uint8

const (
	portTier tier = iota // a bundle is one NIC's ports, each to a ToR
	torTier              // one ToR's uplinks; link i goes to aggregation switch i % Aggregation
	coreTier             // the uplinks of a set of aggregation switches, one switch's after another's
	tiers
)

// Links carry traffic both ways, each at its full rate.
const (
	up = iota
	down
)

// Fabric is a network with a job's hosts placed on it. It does not change once it is made.
type Fabric struct {
	spec.Fabric
	devices, perNode int
	hosts            []host // the job's

	rails, planes  int
	sets           int // of aggregation switches in a pod: one for each plane, and for each rail if RailOnly
	segments, pods int // up to the last that the job reaches

	bundles, width [tiers]int
	rate           [tiers]float64 // of one healthy link
	faults
}

// host is where a host stands. Slots are counted through the segments.
type host struct{ slot, segment, pod int }

// New lays out a job's fabric, with its faults. It fails if those cut a device off.
func New(job *spec.Job, devices int) (*Fabric, error) {
	c := &job.Cluster
	f := &Fabric{Fabric: c.Fabric, devices: devices, perNode: c.DevicesPerNode, rails: 1, planes: 1}
	hosts := (devices + f.perNode - 1) / f.perNode
	perSegment := cmp.Or(c.Placement.HostsPerSegment, f.SegmentHosts)
	if f.Ideal() { // one switch joins all hosts
		f.Fabric = spec.Fabric{Ports: f.Ports, SegmentHosts: hosts, PodSegments: 1, Routing: "spray"}
		perSegment = hosts
	}
	f.Ports, f.QueuePairs = max(f.Ports, 1), max(f.QueuePairs, 1)
	f.QueuePairs = (f.QueuePairs + f.Ports - 1) / f.Ports * f.Ports
	f.segments = (hosts + perSegment - 1) / perSegment
	f.pods = (f.segments + f.PodSegments - 1) / f.PodSegments
	f.size()
	for t := range tiers {
		if n := f.bundles[t] * f.width[t]; n > maxLinks {
			return nil, job.Errorf("cluster.fabric", "Use fewer uplinks, or more hosts in a segment.",
				"a tier of the fabric has %d links, and the limit is %d", n, maxLinks)
		}
	}
	f.place(hosts, perSegment, c.Placement.Hosts == "scattered", c.FastDomain()/f.perNode)
	if err := f.applyFaults(job); err != nil {
		return nil, err
	}
	return f, nil
}

func (f *Fabric) size() {
	if f.Rails {
		f.rails = f.perNode
	}
	if f.Planes {
		f.planes = f.Ports
	}
	f.sets = f.planes
	if f.RailOnly {
		f.sets *= f.rails
	}
	f.bundles = [tiers]int{f.devices, f.segments * f.rails * f.Ports, f.pods * f.sets}
	f.width = [tiers]int{f.Ports, f.ToRUplinks, f.Aggregation * f.CoreUplinks}

	segmentUp := float64(f.SegmentHosts*f.perNode) / cmp.Or(f.Oversubscription, 1) * cmp.Or(f.Efficiency, 1)
	podUp := segmentUp * float64(f.PodSegments) / cmp.Or(f.CoreOversubscription, 1)
	f.rate = [tiers]float64{
		1 / float64(f.Ports),
		segmentUp / float64(max(f.rails*f.Ports*f.width[torTier], 1)),
		podUp / float64(max(f.sets*f.width[coreTier], 1)),
	}
}

// place gives the job the first hosts of each segment. Scattering shuffles whole fast domains.
func (f *Fabric) place(hosts, perSegment int, scattered bool, domainHosts int) {
	f.hosts = make([]host, hosts)
	for h := range f.hosts {
		segment := h / perSegment
		f.hosts[h] = host{segment*f.SegmentHosts + h%perSegment, segment, segment / f.PodSegments}
	}
	if scattered {
		rand.New(rand.NewPCG(uint64(f.Seed), 0)).Shuffle(hosts/domainHosts, func(i, j int) {
			for k := range domainHosts {
				a, b := &f.hosts[i*domainHosts+k], &f.hosts[j*domainHosts+k]
				*a, *b = *b, *a
			}
		})
	}
}

// Slot returns where a device's host stands. Hosts of one segment, and of one pod, have slots in a run.
func (f *Fabric) Slot(device int) int { return f.hosts[device/f.perNode].slot }

// OnRailOf returns the device of src's host that is on dst's rail, or src if there is none.
func (f *Fabric) OnRailOf(src, dst int) int {
	if d := src - src%f.rails + dst%f.rails; d < f.devices {
		return d
	}
	return src
}

// end is where a device's NIC is attached.
type end struct{ device, rail, segment, pod int }

func (f *Fabric) end(device int) end {
	h, place := f.hosts[device/f.perNode], device%f.perNode
	return end{device, min(place, f.rails-1), h.segment, h.pod}
}

// tor returns the ToR of one of a NIC's ports.
func (f *Fabric) tor(e end, port int) int { return (e.segment*f.rails+e.rail)*f.Ports + port }

// set returns the set of aggregation switches above that ToR.
func (f *Fabric) set(e end, port int) int {
	set := e.pod*f.sets + min(port, f.planes-1)
	if f.RailOnly {
		set += e.rail * f.planes
	}
	return set
}

// top returns the highest tier that traffic between two NICs must use.
func (f *Fabric) top(a, b end) tier {
	switch {
	case a.pod != b.pod || f.RailOnly && a.rail != b.rail:
		return coreTier
	case a.segment != b.segment || a.rail != b.rail:
		return torTier
	}
	return portTier
}

// Link is one direction of one link.
type Link struct {
	tier          tier
	direction     int
	bundle, index int
}

// Name returns the name by which a fault refers to the link, and its direction.
func (f *Fabric) Name(l Link) (name, direction string) {
	direction = [...]string{"up", "down"}[l.direction]
	switch l.tier {
	case portTier:
		return fmt.Sprintf("host%d/nic%d/port%d", l.bundle/f.perNode, l.bundle%f.perNode, l.index), direction
	case torTier:
		tors := f.rails * f.Ports
		return fmt.Sprintf("segment%d/tor%d/up%d", l.bundle/tors, l.bundle%tors, l.index), direction
	}
	agg := l.bundle%f.sets*f.Aggregation + l.index/f.CoreUplinks
	return fmt.Sprintf("pod%d/agg%d/up%d", l.bundle/f.sets, agg, l.index%f.CoreUplinks), direction
}
