package network

import (
	"slices"
	"testing"

	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/ir/spec"
)

// Two pipeline ranks of two hosts each, with a segment for each host and a pod for each rank.
func TestSummary(t *testing.T) {
	const gib = 1 << 30
	job, err := spec.ParseCluster("job.yaml", []byte(
		"cluster: {device: h800, devices: 32, fabric: {from: hpn, segment_hosts: 1, pod_segments: 2, routing: spray}}"))
	if err != nil {
		t.Fatal(err)
	}
	job.Parallel = spec.Parallel{TP: 8, PP: 2, DP: 2}
	graph := &ir.Graph{Ops: []ir.Op{
		{Kind: ir.AllGather, Group: ir.TP, Bytes: 8 * gib},
		{Kind: ir.ReduceScatter, Group: ir.DP, Bytes: 4 * gib},
		{Kind: ir.Send, Group: ir.Pipeline, Peer: 1, Bytes: gib},
	}}
	s, err := Summarize(job, &ir.Program{Runs: []ir.Run{{Graph: graph}, {Graph: graph}}, Devices: []ir.Device{{Count: 16}}})
	if err != nil {
		t.Fatal(err)
	}
	want := [][]string{
		{"tp", "224 GiB", "-", "-", "-"},
		{"pp", "-", "32.0 GiB", "32.0 GiB", "32.0 GiB"},
		{"dp", "-", "64.0 GiB", "64.0 GiB", "-"},
	}
	if got := s.TrafficRows()[1:]; !slices.EqualFunc(got, want, slices.Equal) {
		t.Errorf("got %q, want %q", got, want)
	}
	// The sends share the 2 × 60 × 8 links out of their pod, which are the thinnest.
	if l := s.HottestLinks[0]; l.Name != "pod0/agg0/up0" || l.Bytes != 35791394 {
		t.Errorf("the hottest link is %+v", l)
	}
	// A device of rank 0 has 7 peers in its node, one in its ring and one down the pipeline; one of rank 1 has only the last.
	if want := (9.0 + 1) / 2 / 31; s.PairsRatio != want {
		t.Errorf("%v of pairs exchange something, want %v", s.PairsRatio, want)
	}
}
