package lower

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/pipec-dev/pipec/ir/spec"
)

// Routing is what uneven routing does to the busiest device, which sets the pace.
type Routing struct {
	Skew    float64 // its tokens over the mean, with the experts dealt in order
	Placed  float64 // the same, under the job's placement
	Load    float64 // the rows that its experts work on, over the mean: Placed, or the capacity
	Dropped float64 // the share of routed tokens that find their expert full
	Assumed bool    // the tokens of each expert were needed, and were drawn to give the job's skew
}

// Route works out the routing of a job with a MoE.
func Route(job *spec.Job) Routing {
	given, devices := job.Training.Routing, job.Parallel.ExpertRanks()
	r := Routing{Skew: max(given.Skew, 1)}
	counts, balanced := given.Counts, given.Placement == "balanced"
	if len(counts) > 0 {
		r.Skew = inOrder(counts, devices)
	} else if r.Skew > 1 && (balanced || given.Capacity > 0) {
		counts, r.Assumed = drawCounts(job.Model.MoE.Experts, devices, r.Skew), true
	}
	r.Skew = min(r.Skew, float64(devices)) // a device cannot get more than all of its group's tokens
	r.Placed = r.Skew
	if balanced && len(counts) > 0 {
		r.Placed = min(r.Skew, evenedOut(counts, devices))
	}
	r.Load = r.Placed
	if given.Capacity > 0 {
		r.Load, r.Dropped = given.Capacity, max(0, 1-given.Capacity)
		if len(counts) > 0 {
			r.Dropped = dropped(counts, given.Capacity)
		}
	}
	return r
}

func sum(xs []float64) (total float64) {
	for _, x := range xs {
		total += x
	}
	return total
}

// inOrder is the skew when each device takes the next experts in turn.
func inOrder(counts []float64, devices int) float64 {
	busiest := 0.0
	for held := range slices.Chunk(counts, len(counts)/devices) {
		busiest = max(busiest, sum(held))
	}
	return busiest * float64(devices) / sum(counts)
}

// evenedOut is the skew when experts, busiest first, each go to the lightest device that has room.
func evenedOut(counts []float64, devices int) float64 {
	loads, held := make([]float64, devices), make([]int, devices)
	for _, c := range slices.SortedFunc(slices.Values(counts), func(a, b float64) int { return cmp.Compare(b, a) }) {
		best := -1
		for d := range loads {
			if held[d] < len(counts)/devices && (best < 0 || loads[d] < loads[best]) {
				best = d
			}
		}
		loads[best] += c
		held[best]++
	}
	return slices.Max(loads) * float64(devices) / sum(counts)
}

func dropped(counts []float64, capacity float64) float64 {
	total, over := sum(counts), 0.0
	for _, c := range counts {
		over += max(0, c-capacity*total/float64(len(counts)))
	}
	return over / total
}

// drawCounts gives the experts log-normal loads, from a fixed seed, spread so that the devices have the skew.
func drawCounts(experts, devices int, skew float64) []float64 {
	random := rand.New(rand.NewPCG(1, 1))
	normal, counts := make([]float64, experts), make([]float64, experts)
	for i := range normal {
		normal[i] = random.NormFloat64()
	}
	if devices == 1 {
		devices = experts // one device is never skewed, so the figure can only mean its experts
	}
	low, high := 0.0, 32.0
	for range 40 {
		spread := (low + high) / 2
		for i, z := range normal {
			counts[i] = math.Exp(spread * z)
		}
		if inOrder(counts, devices) < skew {
			low = spread
		} else {
			high = spread
		}
	}
	return counts
}
