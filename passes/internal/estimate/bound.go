package estimate

import (
	"time"

	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/passes/internal/profile"
	"github.com/pipec-dev/pipec/schedule"
)

// Bound returns a step time and a peak below which the job cannot go, whatever auto chooses: those
// of the busiest rank with no bubble and nothing recomputed, and of the weights and their state.
func Bound(p *profile.Profile) (step time.Duration, peak int64) {
	s := p.Job.Passes.Schedule
	_, pairs := Traits(s.Value)
	var all profile.Weights
	step = busiest(p, func(c *profile.Class) time.Duration {
		f := p.Floor(c)
		all.Add(p.Update(f.Buckets...), c.Count)
		if pairs || !s.Set {
			return f.Woven
		}
		return f.Apart
	})
	all.Add(p.Table(), 1-len(p.TableUsers))
	if s.Value.Kind == schedule.DualPipe {
		all.Resident *= 2
	}
	return step, p.Workspace + all.Resident/int64(p.Job.Parallel.PP)
}

// busiest is the least work that the busiest rank can have: the mean, and whole layers.
func busiest(p *profile.Profile, work func(c *profile.Class) time.Duration) time.Duration {
	var all, lightest time.Duration
	for i := range p.Classes {
		c := &p.Classes[i]
		each := work(c)
		all += each * time.Duration(c.Count)
		if c.Unit.Kind == ir.LayerUnit && (lightest == 0 || each < lightest) {
			lightest = each
		}
	}
	ranks := p.Job.Parallel.PP
	layers := (p.Job.Model.Layers + ranks - 1) / ranks
	if p.Job.Passes.Schedule.Value.Kind == schedule.DualPipe { // a rank has half of each of two stages
		layers = 0
	}
	return max(all/time.Duration(ranks), lightest*time.Duration(layers)) * time.Duration(p.Job.Microbatches())
}

// Unhindered is the busiest rank's time in a mode, as measured, if every forward were woven.
func Unhindered(p *profile.Profile, mode profile.Mode) time.Duration {
	return busiest(p, func(c *profile.Class) time.Duration {
		return p.Price(c, c.Fixed, mode).Unhindered()
	})
}
