// Package network reports where a job's traffic goes, and what one collective takes.
package network

import (
	"cmp"
	"fmt"
	"math"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/replay/hardware"
)

// Summary is the traffic of all devices in one step. Its keys are a promise: add to them, and change none.
type Summary struct {
	Fabric string `json:"fabric"`
	Order  string `json:"order,omitempty"`
	// The ideal fabric has none of these five.
	Routing    string `json:"routing,omitempty"`
	QueuePairs int    `json:"queue_pairs,omitempty"`
	Seed       *int64 `json:"seed,omitempty"`
	Hosts      string `json:"hosts,omitempty"`
	Rings      string `json:"rings,omitempty"`

	Faults        int               `json:"faults"`
	Traffic       map[string]Volume `json:"traffic,omitempty"` // by kind of parallelism
	HottestLinks  []Link            `json:"hottest_links"`
	LoadBiasRatio float64           `json:"load_bias_ratio"`
	PairsRatio    float64           `json:"device_pairs_ratio"`

	cluster *spec.Cluster
}

// Volume is bytes by how far they go. Those that cross pods also cross segments, and those leave their node.
type Volume struct {
	IntraNodeBytes    float64 `json:"intra_node_bytes"`
	InterNodeBytes    float64 `json:"inter_node_bytes"`
	CrossSegmentBytes float64 `json:"cross_segment_bytes"`
	CrossPodBytes     float64 `json:"cross_pod_bytes"`
}

// Link is the busiest link of one tier and direction.
type Link struct {
	Name      string  `json:"name"`
	Direction string  `json:"direction"`
	Bytes     float64 `json:"bytes"`
	BusyS     float64 `json:"busy_s"`
}

// kinds lists the kinds of parallelism, in the report's order, with their groups.
var kinds = []struct {
	name   string
	groups []ir.Group
}{
	{"tp", []ir.Group{ir.TP, ir.ETP}},
	{"cp", []ir.Group{ir.CP}},
	{"ep", []ir.Group{ir.EP, ir.EPInner, ir.EPOuter}},
	{"pp", []ir.Group{ir.Pipeline}},
	{"dp", []ir.Group{ir.DP, ir.ExpertDP, ir.Twin, ir.World, ir.Replicas}},
}

// Summarize follows the transfers of a job's compiled program through its fabric.
func Summarize(job *spec.Job, p *ir.Program) (*Summary, error) {
	m, err := hardware.New(job)
	if err != nil {
		return nil, err
	}
	return newSummary(&job.Cluster, m.Traffic(p)), nil
}

func newSummary(c *spec.Cluster, t *hardware.Traffic) *Summary {
	f := &c.Fabric
	s := &Summary{
		Fabric: cmp.Or(f.Name, "custom"), Order: t.Order, Faults: len(c.Faults), Traffic: map[string]Volume{},
		HottestLinks: []Link{}, LoadBiasRatio: t.LoadBias, PairsRatio: t.Pairs, cluster: c,
	}
	if f.Ideal() {
		s.Fabric = "ideal"
	} else {
		s.Routing, s.QueuePairs, s.Seed, s.Hosts, s.Rings = f.Routing, f.QueuePairs, &f.Seed, c.Placement.Hosts, c.Placement.Rings
	}
	for _, kind := range kinds {
		var sum Volume
		for _, g := range kind.groups {
			v := t.ByGroup[g]
			sum.IntraNodeBytes += math.Round(v.IntraNode)
			sum.InterNodeBytes += math.Round(v.InterNode)
			sum.CrossSegmentBytes += math.Round(v.CrossSegment)
			sum.CrossPodBytes += math.Round(v.CrossPod)
		}
		s.Traffic[kind.name] = sum
	}
	for _, l := range t.Hottest {
		s.HottestLinks = append(s.HottestLinks, Link{l.Name, l.Direction, math.Round(l.Bytes), l.Busy.Seconds()})
	}
	return s
}

// Setting says in one line what the figures assume: the fabric, its routing and the placement.
func (s *Summary) Setting() string {
	parts := []string{text.Printable(s.Fabric) + " fabric"}
	if s.Routing != "" {
		hosts := s.Hosts + " hosts"
		if n := s.cluster.Placement.HostsPerSegment; n > 0 {
			hosts += fmt.Sprintf(" (%d a segment)", n)
		}
		parts = append(parts, s.Routing+" routing", units.Counted(s.QueuePairs, "queue pair"), fmt.Sprint("seed ", *s.Seed), hosts, "rings in "+s.Rings+" order")
	}
	if s.Order != "" {
		parts = append(parts, "mapped "+s.Order)
	}
	if s.Faults > 0 {
		parts = append(parts, units.Counted(s.Faults, "fault"))
	}
	return strings.Join(parts, ", ")
}

// TrafficRows is a table, header first, of what all devices send in a step.
func (s *Summary) TrafficRows() [][]string {
	rows := [][]string{{"All devices", "in nodes", "between nodes", "across segments", "across pods"}}
	for _, kind := range kinds {
		if v := s.Traffic[kind.name]; v != (Volume{}) {
			rows = append(rows, []string{kind.name, size(v.IntraNodeBytes), size(v.InterNodeBytes), size(v.CrossSegmentBytes), size(v.CrossPodBytes)})
		}
	}
	for i := 0; i < len(rows) && s.Routing == ""; i++ {
		rows[i] = rows[i][:3]
	}
	return rows
}

func size(bytes float64) string {
	if bytes == 0 {
		return "-"
	}
	return units.Bytes(bytes)
}

// LinkRows is a table, header first, of the hottest links. It is nil on the ideal fabric.
func (s *Summary) LinkRows() [][]string {
	if len(s.HottestLinks) == 0 {
		return nil
	}
	rows := [][]string{{"Hottest links", "carries", "busy"}}
	for _, l := range s.HottestLinks {
		rows = append(rows, []string{l.Name + " " + l.Direction, size(l.Bytes), units.Seconds(l.BusyS)})
	}
	return rows
}

// Remarks returns the sentences that go under the tables.
func (s *Summary) Remarks() []string {
	remarks := []string{fmt.Sprintf("%.3g%% of device pairs exchange anything.", 100*s.PairsRatio)}
	if s.Routing != "" {
		remarks = append(remarks, "Load bias on ToR uplinks is "+units.Percent(s.LoadBiasRatio)+".", s.limits())
	}
	return remarks
}

func (s *Summary) limits() string {
	if e := s.cluster.Fabric.Efficiency; e > 0 && e < 1 {
		return "Packets are not simulated; congestion control and loss are taken to leave " + units.Percent(e) + " of the rate between switches."
	}
	return "Packets, congestion control and loss are not simulated."
}
