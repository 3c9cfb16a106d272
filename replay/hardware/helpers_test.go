package hardware

import (
	"fmt"
	"testing"

	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/ir/spec"
)

const gib = 1 << 30

// jobOn returns a job that has only a cluster, which is written as the inside of a YAML mapping.
func jobOn(tb testing.TB, cluster string, args ...any) *spec.Job {
	tb.Helper()
	job, err := spec.ParseCluster("job.yaml", fmt.Appendf(nil, "cluster: {"+cluster+"}", args...))
	if err != nil {
		tb.Fatal(err)
	}
	return job
}

func modelOf(tb testing.TB, job *spec.Job, p spec.Parallel) *Model {
	tb.Helper()
	job.Parallel = p
	m, err := New(job)
	if err != nil {
		tb.Fatal(err)
	}
	return m
}

var panguPlan = spec.Parallel{TP: 8, PP: 16, EP: 4, TPExtendEP: true, ETP: 1, CP: 1, DP: 48}

func pangu(tb testing.TB) *Model { return modelOf(tb, jobOn(tb, "device: ascend-910b3"), panguPlan) }

func matmulOp(m, n, k int) *ir.Op {
	return &ir.Op{
		Kind: ir.Matmul, Width: 2, Shape: ir.Shape{Batch: 1, M: m, N: n, K: k},
		FLOPs: 2 * int64(m) * int64(n) * int64(k), Bytes: 2 * int64(m*k+k*n+m*n),
	}
}

// collective returns the seconds and the traffic of one 4 GiB collective over a whole cluster.
func collective(tb testing.TB, job *spec.Job, kind ir.Kind, perRail bool) (float64, *Traffic) {
	tb.Helper()
	m, err := NewCollective(job, job.Cluster.Devices, perRail)
	if err != nil {
		tb.Fatal(err)
	}
	op := ir.Op{Kind: kind, Group: ir.DP, Bytes: 4 * gib}
	p := &ir.Program{Runs: []ir.Run{{Graph: &ir.Graph{Ops: []ir.Op{op}}}}, Devices: []ir.Device{{Count: job.Cluster.Devices}}}
	return m.Price(&op, 0).Time.Seconds(), m.Traffic(p)
}

// perRail returns the seconds of an all-gather on each rail, which is a plain ring.
func perRail(tb testing.TB, cluster string, args ...any) float64 {
	tb.Helper()
	seconds, _ := collective(tb, jobOn(tb, "device: h800, "+cluster, args...), ir.AllGather, true)
	return seconds
}

func within(tb testing.TB, what string, got, least, most float64) {
	tb.Helper()
	if !(got >= least && got <= most) {
		tb.Errorf("%s is %.4g, want %.4g to %.4g", what, got, least, most)
	}
}
