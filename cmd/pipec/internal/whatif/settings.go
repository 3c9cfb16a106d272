package whatif

import (
	"strconv"

	"github.com/pipec-dev/pipec/internal/base/choice"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/tui"
)

// settings lists what the viewer offers to change: the schedule and the sizes that shape it, and then
// the other passes. The plan is the job with every auto resolved.
func settings(job, plan *spec.Job) []tui.Setting {
	var shape, others []tui.Setting
	for _, c := range choice.For(job) {
		if c.Values == nil {
			continue
		}
		s := tui.Setting{Key: c.Key, Value: c.Value(job), Choices: c.Values(plan)}
		if c.Scope == choice.Size { // a schedule may imply one
			s.Value = c.Value(plan)
		} else if c.Auto(job) && !c.Auto(plan) {
			s.Chosen = c.Value(plan)
		}
		if c == choice.Schedule || c.Scope == choice.Size {
			shape = append(shape, s)
		} else {
			others = append(others, s)
		}
		if c.Key == vppKey {
			m, pp := job.Microbatches(), job.Parallel.PP
			shape = append(shape, tui.Setting{Key: microbatchesKey, Value: strconv.Itoa(m), Choices: choice.Numbers(m, pp, 2*pp, m/2, 2*m, 4*m)})
		}
	}
	return append(shape, others...)
}
