package failures

import (
	"cmp"
	"math"
	"slices"
)

// process is a run under failures that come at random and independently. Times are in seconds.
type process struct {
	step, checkpoint, restart float64
	rate                      float64  // of interruptions, a second
	wait                      float64  // mean time after one before the restart can begin
	outages                   []outage // failures that the job lives through
}

// outage is a kind of failure that slows the job until it is repaired.
type outage struct {
	open  float64 // how many are waiting for repair, on average
	speed float64 // of the job while any is, over its usual speed
}

// goodput is the share of the time that goes into steps which are kept, with a checkpoint after so many steps.
// Repairs take much longer than an interval, so each interval is taken to run at one speed: that of
// the worst outage that is open. Their number has a Poisson distribution, however long each repair takes.
func (p *process) goodput(steps float64) float64 {
	work := steps * p.step
	worstFirst := slices.SortedFunc(slices.Values(p.outages), func(a, b outage) int { return cmp.Compare(a.speed, b.speed) })
	share, healthy := 0.0, 1.0
	for _, o := range worstFirst {
		chance := healthy * -math.Expm1(-o.open)
		if o.speed > 0 {
			share += chance * work / p.interval(work/o.speed)
		}
		healthy -= chance
	}
	return share + healthy*work/p.interval(work)
}

// interval is the expected time to do some work and save it, when an interruption can also strike
// a checkpoint or a restart. To first order it gives Young's formula.
func (p *process) interval(work float64) float64 {
	if p.rate == 0 {
		return work + p.checkpoint
	}
	return p.between() * math.Exp(p.rate*p.restart) * math.Expm1(p.rate*(work+p.checkpoint))
}

// between is the mean time from one interruption to the next.
func (p *process) between() float64 { return 1/p.rate + p.wait }

// bestSteps is the number of steps between checkpoints, up to most, that loses least.
func (p *process) bestSteps(most float64) float64 {
	// Goodput rises and then falls, and its peak is below Young's interval.
	low, high := 1.0, most
	if p.rate > 0 {
		high = max(1, min(most, math.Ceil(math.Sqrt(2*p.checkpoint/p.rate)/p.step)))
	}
	for low < high {
		middle := math.Floor((low + high) / 2)
		if p.goodput(middle+1) > p.goodput(middle) {
			low = middle + 1
		} else {
			high = middle
		}
	}
	return low
}
