package hardware

import (
	"fmt"
	"strings"
	"testing"

	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/ir/spec"
)

const seeds = 8

// The HPN paper measured +158% at most on each rail, +59% on a plain all-reduce and almost nothing on all-gather.
func TestHPNBeatsDCNPlus(t *testing.T) {
	for _, queuePairs := range []int{2, 4, 8} {
		gain := func(kind ir.Kind, perRail bool) (mean float64) {
			for seed := 1; seed <= seeds; seed++ {
				const cluster = "device: h800, devices: 448, fabric: {from: %s, queue_pairs: %d, seed: %d}"
				hpn, _ := collective(t, jobOn(t, cluster, "hpn", queuePairs, seed), kind, perRail)
				dcn, _ := collective(t, jobOn(t, cluster, "dcn-plus", queuePairs, seed), kind, perRail)
				mean += (dcn/hpn - 1) / seeds
			}
			return mean
		}
		rails, plain, gather := gain(ir.AllReduce, true), gain(ir.AllReduce, false), gain(ir.AllGather, false)
		t.Logf("%d queue pairs: %+.0f%% on each rail, %+.0f%% plain, %+.0f%% on all-gather", queuePairs, 100*rails, 100*plain, 100*gather)
		within(t, "the gain on each rail", rails, 0.6, 1.7)
		within(t, "the gain on all-reduce", plain, gather+0.01, rails-0.01)
		within(t, "the gain on all-gather", gather, 0, 0.15)
	}
}

// Planes, not rails or planned paths, are what keep two flows off one port. The paper measured +50 to +72%.
func TestTwoPlanesBeatOne(t *testing.T) {
	for seed := 1; seed <= seeds; seed++ {
		const cluster = "devices: 256, fabric: {from: hpn, routing: ecmp, planes: %t, seed: %d}, placement: {hosts_per_segment: 16}"
		within(t, "the gain", perRail(t, cluster, false, seed)/perRail(t, cluster, true, seed)-1, 0.2, 1)
	}
}

func TestScatteredHostsLoseMoreAsTheJobGrows(t *testing.T) {
	var before float64
	for _, devices := range []int{256, 512, 1024, 4096, 16384} {
		var loss float64
		for seed := 1; seed <= 4; seed++ {
			const cluster = "devices: %d, fabric: {from: astral, routing: ecmp, queue_pairs: 32, seed: %d}, placement: {hosts: %s}"
			job := func(hosts string) *spec.Job { return jobOn(t, "device: h800, "+cluster, devices, seed, hosts) }
			loss += (1 - moving(t, job("packed"))/moving(t, job("scattered"))) / 4
		}
		t.Logf("%d devices lose %.0f%%", devices, 100*loss)
		if devices == 256 {
			within(t, "the loss in one block", loss, 0, 0)
		} else {
			within(t, fmt.Sprint("the loss at ", devices), loss, before+0.005, 0.6)
		}
		before = loss
	}
	within(t, "the loss at scale", before, 0.3, 0.6)
}

// moving returns the seconds of a ring on each rail, without its latency.
func moving(t *testing.T, job *spec.Job) float64 {
	m, err := NewCollective(job, job.Cluster.Devices, true)
	if err != nil {
		t.Fatal(err)
	}
	_, d := m.Terms(&ir.Op{Kind: ir.AllGather, Group: ir.DP, Bytes: 4 * gib}, 0)
	return d.Seconds()
}

func TestPlannedRoutingEvensOutUplinks(t *testing.T) {
	for _, fabric := range []string{"astral", "hpn"} {
		for seed := 1; seed <= 4; seed++ {
			run := func(routing string) (seconds, bias float64) {
				job := jobOn(t, "device: h800, devices: 4096, fabric: {from: %s, routing: %s, seed: %d}, placement: {hosts: scattered}", fabric, routing, seed)
				seconds, traffic := collective(t, job, ir.AllGather, true)
				return seconds, traffic.LoadBias
			}
			hashed, hashedBias := run("ecmp")
			planned, plannedBias := run("planned")
			sprayed, sprayedBias := run("spray")
			t.Logf("%s: bias %.1f%% hashed, %.1f%% planned", fabric, 100*hashedBias, 100*plannedBias)
			within(t, "ECMP's bias", hashedBias, 0.2, 0.6)
			within(t, "planned bias", plannedBias, 0, 0.1)
			within(t, "sprayed bias", sprayedBias, 0, 0)
			within(t, "planned time", planned, sprayed*0.999, min(1.2*sprayed, hashed/1.5))
		}
	}
}

// With m hosts in each segment, a sorted ring leaves a segment once in m hops, and a shuffled one at nearly every hop.
func TestRingsInTopologyOrderCutTrafficAcrossSegments(t *testing.T) {
	for m := 3; m <= 5; m++ {
		for seed := 1; seed <= 4; seed++ {
			across := func(rings string) float64 {
				job := jobOn(t, "device: h800, devices: 960, fabric: {from: astral, seed: %d}, placement: {hosts: scattered, hosts_per_segment: %d, rings: %s}", seed, m, rings)
				_, traffic := collective(t, job, ir.AllGather, false)
				return traffic.ByGroup[ir.DP].CrossSegment
			}
			cut := 1 - across("topology")/across("rank")
			within(t, "the cut", cut, max(0.5, 1-1/float64(m)-0.03), 0.8+1e-9)
		}
	}
}

// Only what leaves a ToR feels its oversubscription: all of a ring with one host in each segment, on full-size segments.
func TestOversubscription(t *testing.T) {
	const cluster = "device: h800, devices: 64, fabric: {from: fat-tree, segment_hosts: 1, routing: spray, oversubscription: %d}"
	within(t, "4:1 over 1:1", moving(t, jobOn(t, cluster, 4))/moving(t, jobOn(t, cluster, 1)), 3.95, 4)
}

func TestCountedConnectionsAgreeWithFollowedOnes(t *testing.T) {
	for _, cluster := range []string{
		"devices: 4096, fabric: {from: astral, routing: ecmp, seed: %d}, placement: {hosts: scattered}",
		"devices: 4096, fabric: {from: hpn, routing: planned, seed: %d}, placement: {hosts: scattered}",
		"devices: 2048, fabric: {from: dcn-plus, seed: %d}, placement: {hosts: scattered}",
		"devices: 2048, fabric: {from: fat-tree, seed: %d}, placement: {hosts: scattered}",
		"devices: 448, fabric: {from: dcn-plus, seed: %d}",
	} {
		var busiest, bias [2]float64
		for seed := 1; seed <= seeds; seed++ {
			job := jobOn(t, "device: h800, "+cluster, seed)
			m, err := NewCollective(job, job.Cluster.Devices, true)
			if err != nil {
				t.Fatal(err)
			}
			tally := m.fabric.NewTally()
			for i, parts := range []int{1, 1 << 20} { // so many parts leave no effort to follow connections
				tally.Route(m.flows(routeKey{groupKey{group: ir.DP}, ring}), parts)
				busiest[i], bias[i] = busiest[i]+tally.Load().Busiest, bias[i]+tally.Bias()
			}
		}
		t.Logf("%s: busiest link %.2f followed, %.2f counted", cluster, busiest[0]/seeds, busiest[1]/seeds)
		within(t, "the busiest link, counted over followed", busiest[1]/busiest[0], 0.85, 1.1)
		within(t, "the difference in bias", (bias[1]-bias[0])/seeds, -0.05, 0.05)
	}
}

func TestNoSingleFaultDisconnectsHPN(t *testing.T) {
	// A small HPN with every tier: two pods of two segments of two hosts.
	const cluster = `device: h800, devices: 64, placement: {hosts: scattered}, fabric: {from: hpn, routing: %s,
		segment_hosts: 2, pod_segments: 2, tor_uplinks: 2, aggregation: 2, core_uplinks: 2, core_oversubscription: 1}`
	var faults []spec.Fault
	for i := range 128 {
		faults = append(faults,
			spec.Fault{Link: fmt.Sprintf("host%d/nic%d/port%d", i/16, i/2%8, i%2)},
			spec.Fault{Link: fmt.Sprintf("segment%d/tor%d/up%d", i/32, i/2%16, i%2)})
		if i < 64 {
			faults = append(faults, spec.Fault{Switch: fmt.Sprintf("segment%d/tor%d", i/16, i%16)})
		}
		if i < 16 {
			faults = append(faults, spec.Fault{Link: fmt.Sprintf("pod%d/agg%d/up%d", i/8, i/2%4, i%2)})
		}
		if i < 8 {
			faults = append(faults, spec.Fault{Switch: fmt.Sprintf("pod%d/agg%d", i/4, i%4)}, spec.Fault{Switch: fmt.Sprint("core", i)})
		}
	}
	for _, routing := range []string{"ecmp", "planned", "spray"} {
		job := jobOn(t, cluster, routing)
		whole, before := collective(t, job, ir.AllGather, true)
		for _, fault := range faults {
			job.Cluster.Faults = []spec.Fault{fault}
			seconds, traffic := collective(t, job, ir.AllGather, true)
			within(t, fmt.Sprint(routing, " with ", fault, " over none"), seconds/whole, 0.8, 2.6)
			if traffic.ByGroup[ir.DP] != before.ByGroup[ir.DP] {
				t.Errorf("%v changes the traffic", fault)
			}
			for _, l := range traffic.Hottest {
				if l.Name == fault.Link || fault.Switch != "" && strings.HasPrefix(l.Name, fault.Switch+"/") {
					t.Errorf("%v carries traffic: %+v", fault, l)
				}
			}
		}
	}
}

func TestPortFaults(t *testing.T) {
	for faults, want := range map[string][2]float64{ // times as long, hashed and planned
		"{link: host3/nic0/port0}":              {2, 2},
		"{link: host3/nic0/port0, slowdown: 3}": {3, 1.5},
		"{link: host3/nic0, slowdown: 3}":       {3, 3},
		"{switch: segment0/tor1}":               {2, 2},
		// These neighbours share no plane, so another NIC of host 3 relays.
		"{link: host3/nic0/port0}, {link: host4/nic0/port1}": {3, 3},
	} {
		for i, routing := range []string{"ecmp", "planned"} {
			const cluster = "devices: 256, fabric: {from: hpn, routing: %s}, faults: [%s]"
			within(t, routing+" with "+faults, perRail(t, cluster, routing, faults)/perRail(t, cluster, routing, ""), 0.97*want[i], want[i])
		}
	}
}

func TestADeviceThatIsCutOffIsNamed(t *testing.T) {
	for cluster, want := range map[string]string{
		"fabric: {from: hpn, ports: 1}, faults: [{link: host3/nic0/port0}]":                                           "device 24 (host3/nic0) is cut off",
		"fabric: hpn, faults: [{link: host3/nic1/port0}, {switch: segment0/tor3}]":                                    "device 25 (host3/nic1) is cut off",
		"fabric: fat-tree, faults: [{switch: segment1/tor0}]":                                                         "device 32 (host4/nic0) is cut off: it has no live port, nor have 31 others",
		"faults: [{link: host1/nic2}]":                                                                                "device 10 (host1/nic2) is cut off",
		"fabric: {from: fat-tree, tor_uplinks: 1, aggregation: 1}, faults: [{link: segment5/tor0/up0}]":               "device 160 (host20/nic0) is cut off from device 0",
		"fabric: {from: fat-tree, pod_segments: 2, aggregation: 1, core_uplinks: 1}, faults: [{link: pod3/agg0/up0}]": "device 192 (host24/nic0) is cut off from device 0",
	} {
		if _, err := New(jobOn(t, "device: h800, devices: 256, %s", cluster)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", cluster, err, want)
		}
	}
}

func TestASlowDeviceSlowsItsRank(t *testing.T) {
	for order, slow := range map[string]int{"tp-cp-ep-dp-pp": 1, "tp-cp-ep-pp-dp": 12} {
		m := modelOf(t, jobOn(t, "device: ascend-910b3, placement: {order: %s}, faults: [{device: 400, slowdown: 1.3}]", order), panguPlan)
		for rank := range 16 {
			if got := m.Slowdown(rank); (got == 1.3) != (rank == slow) || got != 1.3 && got != 1 {
				t.Errorf("%s: rank %d has a slowdown of %v", order, rank, got)
			}
		}
	}
}

func FuzzFault(f *testing.F) {
	for _, name := range []string{"host3/nic0/port1", "segment1/tor15/up59", "pod0/agg119", "core959", "nic0/host1", "up0", "host-1"} {
		f.Add(name, true)
		f.Add(name, false)
	}
	base := jobOn(f, "device: h800, devices: 60, fabric: hpn, placement: {hosts_per_segment: 4}")
	f.Fuzz(func(t *testing.T, name string, link bool) {
		job := *base
		if job.Cluster.Faults = []spec.Fault{{Switch: name}}; link {
			job.Cluster.Faults[0] = spec.Fault{Link: name}
		}
		if m, err := NewCollective(&job, 60, false); err == nil {
			within(t, "the time", m.Price(&ir.Op{Kind: ir.AllToAll, Group: ir.DP, Bytes: gib}, 0).Time.Seconds(), 0.01, 1)
		}
	})
}

// Of the 13 × 13 equal shares, those between a node of 8 and one of 5 leave their node.
func TestTrafficOfAGroupThatStraddlesNodes(t *testing.T) {
	for _, fabric := range []string{"ideal", "dcn-plus"} {
		_, traffic := collective(t, jobOn(t, "device: h800, devices: 13, fabric: %s", fabric), ir.AllToAll, false)
		v := traffic.ByGroup[ir.DP]
		within(t, "shares between nodes", v.InterNode/(4*gib/13.0), 2*8*5-1e-6, 2*8*5+1e-6)
		within(t, "shares in nodes", v.IntraNode/(4*gib/13.0), 8*7+5*4-1e-6, 8*7+5*4+1e-6)
	}
}
