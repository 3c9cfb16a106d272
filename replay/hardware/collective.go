package hardware

import (
	"fmt"

	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/ir/spec"
)

// NewCollective returns the model of a job's cluster as nccl-tests uses it: its first ranks
// devices make one group, which is ir.DP on pipeline rank 0. With perRail, the devices at
// each place in a node make a group of their own, and all of those groups run at once.
func NewCollective(job *spec.Job, ranks int, perRail bool) (*Model, error) {
	bench := *job
	bench.Parallel = spec.Parallel{TP: 1, PP: 1, EP: 1, ETP: 1, CP: 1, DP: ranks}
	bench.Cluster.Placement.Order = ""
	bench.Cluster.Devices = max(job.Cluster.Devices, ranks)
	perNode := job.Cluster.DevicesPerNode
	switch {
	case ranks < 2:
		return nil, fmt.Errorf("a collective needs at least 2 ranks, and this has %d", ranks)
	case perRail && (ranks%perNode != 0 || ranks < 2*perNode):
		return nil, fmt.Errorf("a group on each rail needs two or more whole nodes of %d devices, and there are %d ranks", perNode, ranks)
	case perRail:
		bench.Parallel.TP, bench.Parallel.DP = perNode, ranks/perNode
	}
	return New(&bench)
}

// BusBytes returns the bytes that nccl-tests divides by a transfer's time to give its bus
// bandwidth: what each of so many ranks would send in a ring.
func BusBytes(kind ir.Kind, bytes int64, ranks int) float64 {
	share := float64(ranks-1) / float64(ranks)
	switch kind {
	case ir.AllReduce:
		return 2 * share * float64(bytes)
	case ir.AllGather, ir.ReduceScatter, ir.AllToAll:
		return share * float64(bytes)
	}
	return float64(bytes)
}
