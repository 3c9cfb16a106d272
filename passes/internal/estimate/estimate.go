// Package estimate is the planner's fast path. It adds a profile's prices up for each stage, finds each rank's
// peak at the few moments of its order that can be fullest, and times the schedule on those sums.
//
// It is an approximation: a stage is not quite the sum of its units, and transfers of different
// blocks meet in ways that only the replay sees. TestFastPathError in passes measures by how much.
package estimate

import (
	"time"

	"github.com/pipec-dev/pipec/internal/base/footprint"
	"github.com/pipec-dev/pipec/ir/spec"
)

// Estimate is what the tables say of a plan.
type Estimate struct {
	Time       time.Duration
	Peaks      []int64 // for each rank
	HostPeak   int64   // the most host memory that a device needs
	Excess     int64   // by how much the tightest rank is over its limit; 0 if the plan fits
	ModelFLOPs float64 // of one pipeline's devices, one from each rank, in a step

	// PeriodsLeft is how many times the difference between its two stand-ins the whole order takes beyond the longer.
	PeriodsLeft float64
}

// Before reports whether e is the better of two: it fits, or is nearer to fitting, or is faster.
func (e *Estimate) Before(other *Estimate) bool {
	if e.Excess != other.Excess {
		return e.Excess < other.Excess
	}
	return e.Time < other.Time
}

// Limit is the bytes of tensors that one of a job's devices can hold.
func Limit(job *spec.Job) int64 { return footprint.Of(job).Limit() }

// OverHost is by how much so many bytes on the host are more than a device has there.
func OverHost(job *spec.Job, bytes int64) int64 {
	if host := int64(job.Cluster.Device.HostMemory); host > 0 {
		return max(0, bytes-host)
	}
	return 0
}

// Overlapped reports whether a rank starts its next step without waiting for the others.
func Overlapped(job *spec.Job) bool { return job.Training.OptimizerSync == "post-validate" }

// PrefetchesWeights reports whether the gather of the new weights runs beside the next
// step's first forwards. Where steps overlap there is no common start for it to follow.
func PrefetchesWeights(job *spec.Job, overlap spec.Overlap) bool {
	return overlap.DP && !Overlapped(job)
}
