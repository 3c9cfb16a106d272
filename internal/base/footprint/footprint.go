// Package footprint says how much of a device's memory a job takes beyond its tensors.
//
// The replay counts allocated memory: the tensors that are alive. The allocator reserves more, since it
// keeps freed blocks that later tensors may not fit into. The device's used memory adds what lies outside
// the allocator: the runtime's context and the buffers of the collectives. Used memory decides a fit.
package footprint

import (
	"math"

	"github.com/pipec-dev/pipec/ir/spec"
)

// What an allocator has reserved beyond the peak of its tensors, as a share of that peak.
const (
	// PyTorch's caching allocator, with tensors of the same sizes in every micro-batch. torchtitan's runs without tp have 3 to 10%.
	cached = 0.055
	// The same where dropless experts get other numbers of tokens each time. The measured runs have 8 to 19%.
	cachedUneven = 0.13
	// The same where PyTorch's own tensor parallelism runs collectives on other streams. A block that one has used
	// cannot be used again until that stream has caught up. torchtitan's runs with tp have 12 to 37%.
	cachedAcrossStreams = 0.22
	// Expandable segments join neighbouring free blocks, whatever their sizes were.
	expandable = 0.02
	// CUDA graphs allocate from a pool of their own, whose free blocks the rest of the step cannot use.
	graphPool = 0.01
)

// What lies outside the allocator, in bytes.
const (
	context = 700 << 20 // the runtime and its loaded kernels
	// HCCL's default is two buffers of 200 MB for each group. NCCL's rings and trees take about as much.
	communicator = 400 << 20
)

// Margin is what a device needs beyond the peak of its tensors. It follows from the job alone and from no
// choice left on auto, so that the planner can hold every candidate to the same limit.
type Margin struct {
	share    float64
	outside  int64
	capacity int64
}

// Of returns the margin of a job's devices: the reserve that the job states, or else the modelled one.
func Of(job *spec.Job) Margin {
	device := &job.Cluster.Device
	if device.Reserve > 0 {
		return Margin{outside: int64(device.Reserve), capacity: int64(device.Memory)}
	}
	return Margin{share: cachedShare(job), outside: context + communicator*communicators(job), capacity: int64(device.Memory)}
}

func cachedShare(job *spec.Job) float64 {
	s, share := &job.Software, cached
	switch {
	case s.Allocator == "expandable":
		share = expandable
	case s.Name == "torchtitan" && job.Parallel.TP > 1:
		share = cachedAcrossStreams
	case job.Model.MoE != nil && job.Parallel.ExpertRanks() > 1 && !job.FixedExpertSizes():
		share = cachedUneven
	}
	if s.Graphs != 0 {
		share += graphPool
	}
	return share
}

// communicators counts the groups that a device is in: that of all devices, and one for each kind of parallelism.
func communicators(job *spec.Job) (n int64) {
	p := &job.Parallel
	sizes := [...]int{job.Cluster.Devices, p.TP, p.CP, p.PP, p.DP, 1, 1}
	if job.Model.MoE != nil && p.ExpertRanks() > 1 {
		sizes[5], sizes[6] = p.ExpertRanks(), job.Cluster.Devices/(p.PP*p.ExpertRanks()*p.ETP)
	}
	for _, size := range sizes {
		if size > 1 {
			n++
		}
	}
	return n
}

// Reserved is what the allocator holds when its tensors peak at so many bytes.
func (m Margin) Reserved(allocated int64) int64 {
	return allocated + int64(math.Floor(m.share*float64(allocated)))
}

// Used is what the device has in use then, as nvidia-smi shows it.
func (m Margin) Used(allocated int64) int64 { return m.Reserved(allocated) + m.outside }

// Limit is the most bytes of tensors with which the used memory stays within the device's. It is negative if none do.
func (m Margin) Limit() int64 {
	limit := int64(float64(m.capacity-m.outside)/(1+m.share)) + 1
	for m.Used(limit) > m.capacity { // mend the rounding
		limit--
	}
	return limit
}
