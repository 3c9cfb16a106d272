package measured

import (
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/traces"
	"github.com/pipec-dev/pipec/traces/chrome"
)

// readOwn reads a trace that pipec wrote, which holds a whole timeline. It returns nil if sources has none.
func readOwn(sources []source, m *meter) (*Trace, error) {
	i := slices.IndexFunc(sources, func(s source) bool { return s.syntax == ownJSON })
	if i < 0 {
		return nil, nil
	}
	if len(sources) > 1 {
		return nil, fmt.Errorf("%s is a whole run that pipec wrote, and cannot be read together with %s; name the files of one run",
			text.Printable(sources[i].path), text.Printable(sources[(i+1)%len(sources)].path))
	}
	tr := &Trace{Format: "pipec"}
	err := sources[i].open(m, func(r io.Reader) (err error) {
		tr.Timeline, err = chrome.Read(r)
		return err
	})
	if err != nil {
		return nil, err
	}
	if len(tr.Ranks) == 0 {
		return nil, fmt.Errorf("%s holds no rank", text.Printable(sources[i].path))
	}
	for _, rank := range tr.Ranks {
		var end time.Duration
		for _, lane := range rank.Lanes {
			if n := len(lane.Spans); n > 0 {
				end = max(end, lane.Spans[n-1].End)
			}
		}
		for _, a := range rank.Actions {
			tr.Stages = max(tr.Stages, int(a.Stage)+1, int(a.With.Stage)+1)
		}
		tr.Steps = append(tr.Steps, stepsOf(rank.Actions, end))
	}
	tr.Regions = make([][]Total, len(tr.Ranks))
	return tr, nil
}

// stepsOf starts a step wherever an action comes round again, as it does in a measured trace that pipec has merged.
func stepsOf(actions []traces.Action, end time.Duration) []Step {
	steps, seen := []Step{{End: end}}, map[traces.Work]bool{}
	for _, a := range actions {
		if a.Phase != traces.Update && seen[a.Work] {
			clear(seen)
			steps[len(steps)-1].End = a.Start
			steps = append(steps, Step{len(steps), a.Start, end})
		}
		seen[a.Work] = true
	}
	return steps
}
