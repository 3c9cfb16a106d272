package whatif

import (
	"context"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/internal/study/advise"
	"github.com/pipec-dev/pipec/passes"
	"github.com/pipec-dev/pipec/tui"
)

// advise ranks the changes to the job that some settings have led to.
func (s *session) advise(ctx context.Context, sets []string) ([]tui.Advice, error) {
	job := s.base.Job
	if found, ok := s.changed.Load(strings.Join(sets, "\n")); ok {
		job = found.(change).job
	}
	planner := new(passes.Planner)
	compiled, err := planner.CompileContext(ctx, job)
	if err != nil {
		return nil, err
	}
	r, err := advise.Run(ctx, planner, job, compiled, advise.DefaultTop)
	if err != nil {
		return nil, err
	}
	var rows []tui.Advice
	for _, g := range r.Groups() {
		for _, row := range g.Rows {
			rows = append(rows, tui.Advice{
				Group: g.Title, Change: row.Change, Notes: r.Notes(row), Sets: row.Set,
				Gain: units.Change(row.GainRatio), Step: units.Seconds(row.StepTimeS), Memory: r.Price(row),
			})
		}
	}
	return rows, nil
}
