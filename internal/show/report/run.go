package report

import (
	"fmt"
	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/internal/study/failures"
)

// Run is what the job's whole count of tokens takes, and what failures cost it. The job may give either or both.
type Run struct {
	Steps       float64 `json:"steps,omitempty"`
	Days        float64 `json:"days,omitempty"`
	DeviceHours float64 `json:"device_hours,omitempty"`
	*failures.Cost
}

func (r *Report) addRun() {
	job := r.result.Job
	if job.Training.Tokens == 0 && job.Failures == nil {
		return
	}
	r.Run = &Run{Steps: job.Training.Tokens / tokens(job)}
	hours := r.Run.Steps * r.StepTimeS / 3600
	if job.Failures != nil {
		r.Run.Cost = failures.Of(r.result, r.Run.Steps)
		hours /= r.Run.Goodput
	}
	r.Run.Days, r.Run.DeviceHours = hours/24, hours*float64(r.Devices)
}

func (r *Report) writeRun(p *page) {
	if r.Run == nil {
		return
	}
	if r.Run.Steps > 0 {
		length := choose(r.Run.Days < 2, fmt.Sprintf("%.3g hours", 24*r.Run.Days), fmt.Sprintf("%.1f days", r.Run.Days))
		p.row("Run", "%s tokens take %s and %s device-hours%s", units.Count(r.given.Training.Tokens), length,
			units.Count(r.Run.DeviceHours), choose(r.Run.Cost != nil, ", with failures", ""))
	}
	if r.Run.Cost != nil {
		for i, line := range r.Run.Sentences() {
			p.row(choose(i == 0, "Failures", ""), "%s", line)
		}
	}
}
