package tui

import (
	"fmt"
	"strings"

	tea "charm.land/bubbletea/v2"

	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/internal/show/breakdown"
	"github.com/pipec-dev/pipec/internal/show/cause"
	"github.com/pipec-dev/pipec/traces"
	"github.com/pipec-dev/pipec/tui/internal/chart"
	"github.com/pipec-dev/pipec/tui/internal/paint"
)

// filter lights up the waits of one cause in one document, and keeps the keys that step through waits to them.
type filter struct {
	cause.Group
	doc     int
	ranking ranking
	marks   marks
}

func (d *document) causes() []cause.Group {
	if d.groups == nil {
		d.groups = d.teller.Groups(d.why)
	}
	return d.groups
}

// total says what all the waits with the same cause as w cost.
func (d *document) total(w traces.Wait) string {
	story := d.teller.Story(w)
	for _, g := range d.causes() {
		if g.Story == story {
			return fmt.Sprintf("%s of this cause, %s of the mean rank (%s)", units.Counted(g.Count, "wait"), units.Duration(g.Mean), d.share(g.Mean))
		}
	}
	return "it lies outside the step"
}

// maxCauses is more than anyone reads.
const maxCauses = 200

func (m *model) showCauses() {
	d := m.doc()
	groups := d.causes()
	if len(groups) == 0 {
		m.say("No rank waits in this timeline.")
		return
	}
	const columns = "%8s %6s %7s  "
	bars := min(m.width/12, 12)
	entries := []entry{{figures: paint.Text(paint.Muted, fmt.Sprintf(columns, "time", "share", "waits"))}}
	for _, g := range groups[:min(len(groups), maxCauses)] {
		bar := strings.Repeat(chart.Bar(1), int(float64(bars)*float64(g.Mean)/float64(max(groups[0].Mean, 1))+0.5))
		figures := paint.Text(paint.Plain, fmt.Sprintf(columns, units.Duration(g.Mean), d.share(g.Mean), units.Int(g.Count)))
		entries = append(entries, entry{
			padded(figures.In(paint.Stall, bar), figures.Width()+bars+1), g.String(), nil,
			func() tea.Cmd { m.filterBy(g); return nil },
		})
	}
	m.showMenu("Why the mean rank waits", "y", "show these waits", entries)
}

func (m *model) filterBy(g cause.Group) {
	d := m.doc()
	f := &filter{Group: g, doc: m.row.doc, marks: marks{}}
	f.ranking = d.rank(kindOf(g.Class), func(w traces.Wait) bool {
		told := w.Class == g.Class && d.teller.Story(w) == g.Story
		if told {
			f.marks.add(w.Rank, ownRow, stretch{w.Start, w.End})
		}
		return told
	})
	m.filter, m.search, m.critical, m.pick = f, nil, false, pick{}
	m.stepWaits(kindOf(g.Class), 1)
}

// ranking returns the waits of a kind that the keys step through.
func (m *model) ranking(kind waitKind) ranking {
	if m.filter != nil && kindOf(m.filter.Class) == kind {
		return m.filter.ranking
	}
	return m.doc().ranking(kind)
}

// draw greys a row, and fills the cells of the waits, which have no colour of their own.
func (f *filter) draw(pen *chart.Pen, cells paint.Row, r row) {
	highlight(pen, cells, f.marks[[2]int{r.rank, r.lane}], paint.Found)
	for x := range cells {
		if cells[x].Ink == paint.Found && !cells[x].Reverse {
			cells[x].Glyph = chart.Bar(1)
		}
	}
}

func (m *model) showCompute() {
	d := m.doc()
	table := d.Compute
	if table == nil {
		table = func() string { return breakdown.Text(breakdown.Of(d.Timeline, nil), d.Timeline.Step.Seconds()) }
	}
	lines := plainLines(table())
	m.page = &page{title: "What the mean rank computes", key: "C", lines: func(int) []paint.Line { return lines }}
}
