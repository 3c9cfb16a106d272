package spec

import (
	"cmp"
	"fmt"

	"github.com/pipec-dev/pipec/internal/base/text"
)

// Fabric is the network between nodes: top-of-rack switches (ToRs) that make segments,
// aggregation switches that join segments into pods, and a core that joins pods.
// Link rates follow from the NIC's rate and the oversubscription of each tier.
type Fabric struct {
	Name   string `key:"name" doc:"What reports call the fabric."`
	Domain int    `key:"domain" max:"65536" doc:"Devices in a supernode, which reach each other over scale-up links; by default the device's own."`

	SegmentHosts int  `key:"segment_hosts" max:"65536" doc:"Hosts under one set of ToRs. With 0 the fabric is ideal: only NICs limit it."`
	Rails        bool `key:"rails" doc:"Each place in a host has ToRs of its own; otherwise all of a segment's NICs share them."`
	Ports        int  `key:"ports" min:"1" max:"8" default:"1" doc:"Ports that share a NIC's rate, each to a different ToR."`
	Planes       bool `key:"planes" doc:"Traffic that enters by one port of a NIC can leave only by the same port of another."`

	ToRUplinks       int     `key:"tor_uplinks" max:"256" doc:"Links from each ToR up to the aggregation switches."`
	Oversubscription float64 `key:"oversubscription" min:"0.25" max:"1000" default:"1" doc:"A ToR's rate down over its rate up."`
	PodSegments      int     `key:"pod_segments" max:"65536" doc:"Segments in a pod."`
	Aggregation      int     `key:"aggregation" max:"256" doc:"Aggregation switches that a ToR's uplinks are dealt over."`
	RailOnly         bool    `key:"rail_only" doc:"Each rail has aggregation switches of its own, so traffic between rails crosses the core."`

	CoreUplinks          int     `key:"core_uplinks" max:"256" doc:"Links from each aggregation switch up to the core."`
	CoreOversubscription float64 `key:"core_oversubscription" min:"0.25" max:"1000" default:"1" doc:"An aggregation switch's rate down over its rate up."`
	Pods                 int     `key:"pods" max:"65536" doc:"The most pods that the core joins."`
	Efficiency           float64 `key:"efficiency" min:"0.01" max:"1" default:"1" doc:"Share of the rate between switches that congestion control and loss leave. Packets are not simulated."`

	Routing    string `key:"routing" enum:"ecmp,planned,spray" default:"ecmp" doc:"How a connection gets its path: by a hash, as the least loaded one, or spread over all."`
	QueuePairs int    `key:"queue_pairs" min:"1" max:"128" default:"8" doc:"Connections between two NICs, each with a path of its own; rounded up to a whole number a port."`
	Seed       int64  `key:"seed" default:"1" doc:"Seeds the switches' hash and the order of scattered hosts."`
}

// Ideal reports whether nothing but the NICs limits traffic between nodes.
func (f *Fabric) Ideal() bool { return f.SegmentHosts == 0 }

// checkFabric checks that the fabric has every tier that the job's hosts need.
func (c *Cluster) checkFabric(r *reporter) {
	f := &c.Fabric
	tiers := f.ToRUplinks+f.PodSegments+f.Aggregation+f.CoreUplinks+f.Pods > 0 || f.Rails || f.Planes || f.RailOnly
	for _, ratio := range [...]float64{f.Oversubscription, f.CoreOversubscription, f.Efficiency} {
		tiers = tiers || ratio != 0 && ratio != 1
	}
	if f.Ideal() && tiers {
		r.errorf("cluster.fabric", "Start from a preset, as in {from: fat-tree, oversubscription: 4}.",
			"a fabric without segment_hosts is ideal, and has no switches for its other keys to describe")
	}
	if f.Ideal() || c.DevicesPerNode == 0 {
		return
	}
	perSegment := cmp.Or(c.Placement.HostsPerSegment, f.SegmentHosts)
	hosts := (c.Devices + c.DevicesPerNode - 1) / c.DevicesPerNode
	segments := (hosts + perSegment - 1) / perSegment
	switch {
	case perSegment > f.SegmentHosts:
		r.errorf("cluster.placement.hosts_per_segment", "", "the job cannot have %d hosts in a segment of %d", perSegment, f.SegmentHosts)
	case f.ToRUplinks == 0 || f.Aggregation == 0 || f.PodSegments == 0:
		r.errorf("cluster.fabric", "Give all three, or start from a preset: {from: fat-tree, ...}.",
			"a fabric with segments needs tor_uplinks, aggregation and pod_segments")
	case f.ToRUplinks%f.Aggregation != 0:
		r.errorf("cluster.fabric.tor_uplinks", "Make tor_uplinks a multiple of aggregation.",
			"a ToR's %d uplinks cannot be dealt evenly over %d aggregation switches", f.ToRUplinks, f.Aggregation)
	case f.CoreUplinks == 0 && (f.Pods > 1 || f.RailOnly && f.Rails):
		r.errorf("cluster.fabric.core_uplinks", "Give core_uplinks.", "traffic between pods, or between the rails of a rail_only fabric, needs a core")
	case segments > f.PodSegments*max(f.Pods, 1):
		r.errorf("cluster.devices", "Raise cluster.fabric.pods, or use fewer devices.",
			"%d hosts at %d a segment need %d segments, and the fabric has %d pods of %d", hosts, perSegment, segments, max(f.Pods, 1), f.PodSegments)
	}
}

// warnIdleKeys names the keys of the fabric and the placement that the others leave without effect.
func (c *Cluster) warnIdleKeys(r *reporter) {
	f, p := &c.Fabric, &c.Placement
	if f.Domain > 0 && f.Domain < c.DevicesPerNode {
		r.noEffect("cluster.fabric.domain", fmt.Sprintf(": scale-up links join all %d devices of a node; cluster.devices_per_node makes it smaller", c.DevicesPerNode))
	}
	if !f.Ideal() {
		if f.Planes && f.Ports == 1 {
			r.noEffect("cluster.fabric.planes", ": a NIC has one port")
		}
		if f.RailOnly && !f.Rails {
			r.noEffect("cluster.fabric.rail_only", " without cluster.fabric.rails")
		}
		return
	}
	var idle []string
	for _, k := range [...]struct {
		key     string
		changed bool
	}{
		{"fabric.routing", f.Routing != "ecmp"}, {"fabric.queue_pairs", f.QueuePairs != 8}, {"fabric.seed", f.Seed != 1},
		{"placement.hosts", p.Hosts == "scattered"}, {"placement.hosts_per_segment", p.HostsPerSegment > 0}, {"placement.rings", p.Rings == "topology"},
	} {
		if k.changed && r.given("cluster."+k.key) {
			idle = append(idle, "cluster."+k.key)
		}
	}
	if idle != nil {
		r.warnf("no-effect", "the ideal fabric has no switches, and so no use for %s; set cluster.fabric to a preset such as fat-tree", text.List(idle, "or")).
			About("cluster.fabric")
	}
}
