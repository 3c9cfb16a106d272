package html

import (
	"cmp"
	"slices"
	"time"

	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/internal/show/breakdown"
	"github.com/pipec-dev/pipec/internal/show/cause"
	"github.com/pipec-dev/pipec/internal/show/palette"
	"github.com/pipec-dev/pipec/traces"
)

// Run is a timeline to show.
type Run struct {
	Name     string
	Timeline *traces.Timeline
}

// explained is a run with the causes of its waits.
type explained struct {
	Run
	letter  string // "A " or "B ", of one of two
	summary *traces.Summary
	why     *traces.Explanation
	teller  *cause.Teller
}

func explain(run Run) *explained {
	why := traces.Explain(run.Timeline)
	return &explained{Run: run, summary: traces.Summarize(run.Timeline), why: why, teller: cause.New(run.Timeline, why.Bubbles)}
}

// drawnRanks returns the indexes of all the ranks, or of an even sample with the first and the last.
func (e *explained) drawnRanks() []int {
	all := len(e.Timeline.Ranks)
	ranks := make([]int, min(all, maxRanks))
	for i := range ranks {
		ranks[i] = i * (all - 1) / max(len(ranks)-1, 1)
	}
	return ranks
}

func (e *explained) end() time.Duration {
	end := time.Microsecond
	for _, r := range e.Timeline.Ranks {
		end = max(end, r.Begin+e.Timeline.Step)
	}
	return end
}

// Timelines returns a section that draws one run, or two on one time axis,
// and then for each a half section of its idle time by cause. A page can have one such drawing.
func Timelines(runs ...Run) []Section {
	sections := []Section{{Title: "Timeline"}}
	var all []*explained
	for i, run := range runs {
		e := explain(run)
		if len(runs) > 1 {
			e.letter = string(rune('A'+i)) + " "
		}
		all, sections = append(all, e), append(sections, e.causes())
	}
	sections[0].timeline, sections[0].Notes = draw(all, maxPacked)
	return sections
}

const maxCauses = 12

func (e *explained) causes() Section {
	s := Section{Title: "Why the ranks wait", Half: true}
	if e.letter != "" {
		s.Title = "Why the ranks of " + e.letter + "wait"
	}
	groups, step := e.teller.Groups(e.why), float64(max(e.Timeline.Step, 1))
	if len(groups) == 0 {
		s.Notes = []string{"No rank waits."}
		return s
	}
	s.Notes = []string{"Times are of the mean device. Click a row to see its waits in the timeline."}
	s.Table = &Table{Head: []string{"Cause", "waits", "time", "of the step"}, Left: 1}
	var rest cause.Group
	add := func(name string, g cause.Group, row Row) {
		row.Cells = []string{name, units.Int(g.Count), units.Duration(g.Mean), units.Percent(float64(g.Mean) / step)}
		s.Table.Rows = append(s.Table.Rows, row)
	}
	for i, g := range groups {
		if i >= maxCauses {
			rest.Count, rest.Mean = rest.Count+g.Count, rest.Mean+g.Mean
			continue
		}
		fill := palette.Host
		if g.Class == traces.ExposedComm {
			fill = palette.Exposed
		}
		add(g.String(), g, Row{Share: float64(g.Mean) / float64(max(groups[0].Mean, 1)), Fill: fill.Hex(), story: g.String()})
	}
	if rest.Count > 0 {
		add(units.Int(len(groups)-maxCauses)+" smaller causes", rest, Row{})
	}
	return s
}

// Compute returns a half section of the compute by kind and module.
func Compute(kinds []breakdown.Kind, step time.Duration) Section {
	kinds = slices.Clone(kinds)
	for i := range kinds {
		if kinds[i].TimeS < 0.05*step.Seconds() {
			kinds[i].Modules = nil
		}
	}
	return Section{
		Title: "What the ranks compute", Half: true, Notes: []string{"Kernels by kind, with the largest modules of the heavy kinds."},
		Table: NewTable(1, breakdown.Rows(kinds, step.Seconds(), 2)),
	}
}

// TimeTiles says where a step's time goes.
func TimeTiles(sum *traces.Summary) (tiles []Tile) {
	mean := &sum.Mean
	for _, part := range []struct {
		label string
		time  time.Duration
	}{{"Bubble", mean.Bubble}, {"Exposed communication", mean.ExposedComm}, {"Recompute", mean.Recompute}, {"Host wait", mean.HostWait}} {
		if share := float64(part.time) / float64(max(sum.Step, 1)); share >= 0.0005 || len(tiles) == 0 {
			tiles = append(tiles, Tile{Label: part.label, Value: units.Percent(share), Note: units.Duration(part.time) + " of the mean rank"})
		}
	}
	return tiles
}

// OfTrace returns the page of a timeline that has no job behind it.
func OfTrace(t *traces.Timeline) *Page {
	sum, label := traces.Summarize(t), "Step"
	if t.Measured {
		label = "Measured over"
	}
	return &Page{
		Title: cmp.Or(t.Name, "Trace"), Subtitle: units.Counted(len(t.Ranks), "rank"), Warnings: t.Notes,
		Tiles:    slices.Concat([]Tile{{Label: label, Value: units.Duration(t.Step)}}, TimeTiles(sum)),
		Sections: append(Timelines(Run{Timeline: t}), Compute(breakdown.Of(t, nil), t.Step)),
	}
}
