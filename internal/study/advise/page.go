package advise

import (
	"github.com/pipec-dev/pipec/internal/base/choice"
	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/internal/show/html"
)

// Group is rows under a title.
type Group struct {
	Title string
	Rows  []Row
}

const worthTitle = "Worth buying or building"

// Groups returns the changes, and what is worth buying. None is empty.
func (r *Result) Groups() []Group {
	if len(r.Worth) == 0 {
		return r.changes()
	}
	return append(r.changes(), Group{worthTitle, r.Worth})
}

// changes returns the single changes, and their combination if it gains more.
func (r *Result) changes() (groups []Group) {
	if len(r.Advice) > 0 {
		groups = append(groups, Group{pick(r.Fits, "One change at a time", "Ways to fit, cheapest first"), r.Advice})
		if t := r.Together; t != nil && t.GainRatio > r.Advice[0].GainRatio {
			combined := *t
			combined.Why = ""
			groups = append(groups, Group{"Together", []Row{combined}})
		}
	}
	return groups
}

// Sections is the result for a page. The job's path and settings are for the command that it suggests.
func (r *Result) Sections(path string, sets []string) []html.Section {
	s := html.Section{Title: "What to change"}
	if len(r.Advice) == 0 {
		s.Notes = []string{r.none()}
	} else if r.Together != nil && path != "" {
		s.Code = choice.Settings(sets).With(r.Together.Set...).Command(path, 150)
	}
	table := &html.Table{Head: []string{"", "throughput", "step", "memory"}, Left: 1}
	for _, g := range r.Groups() {
		s.Table, table.Rows = table, append(table.Rows, html.Row{Cells: []string{g.Title}})
		for _, row := range g.Rows {
			cells := []string{row.Change, units.Change(row.GainRatio), units.Seconds(row.StepTimeS), r.Price(row)}
			table.Rows = append(table.Rows, html.Row{Cells: cells, Notes: r.Notes(row)})
		}
	}
	if s.Table != nil { // the first title heads the table
		table.Head[0], table.Rows = table.Rows[0].Cells[0], table.Rows[1:]
	}
	return []html.Section{s}
}
