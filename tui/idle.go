package tui

import (
	"fmt"
	"time"

	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/traces"
	"github.com/pipec-dev/pipec/tui/internal/paint"
)

func (m *model) showIdleTable() {
	m.page = &page{title: "Idle time by class and rank", key: "t", lines: m.idleTable}
}

// shortClasses holds a short heading for each class, and a shorter.
var shortClasses = [traces.WaitClasses][2]string{
	traces.WarmUp: {"warm-up", "warm"}, traces.CoolDown: {"cool-down", "cool"},
	traces.Imbalance: {"imbalance", "imbal"}, traces.LateTransfer: {"late xfer", "late"},
	traces.Straggler: {"straggler", "slow"}, traces.Unexplained: {"unknown", "other"},
	traces.ExposedComm: {"exposed", "comm"}, traces.HostWait: {"host wait", "host"},
}

// idleColumn is one class of wait in the table.
type idleColumn struct {
	class       traces.WaitClass
	heading     string
	width       int
	least, most time.Duration
}

// idleColumns has a column for each class that occurs, with the longest headings that fit.
func (d *document) idleColumns(width int) []idleColumn {
	var columns []idleColumn
	need := 0
	for class := range traces.WaitClasses {
		c := idleColumn{class: class, heading: class.String(), width: max(len(class.String()), 9) + 2, least: d.Timeline.Step}
		for i := range d.summary.Ranks {
			idle := d.summary.Ranks[i].Idle[class]
			c.least, c.most = min(c.least, idle), max(c.most, idle)
		}
		if c.most > 0 {
			columns, need = append(columns, c), need+c.width
		}
	}
	for i := 0; i < len(columns) && need > width; i++ {
		c := &columns[i]
		c.width, c.heading = max(min(width/len(columns), 11), 2), shortClasses[c.class][0]
		if len(c.heading) >= c.width {
			c.heading = shortClasses[c.class][1]
		}
	}
	return columns
}

// idleTable puts the largest entry of each column in bold. Where times
// do not fit the width it gives shares of the step, which are shorter.
func (m *model) idleTable(width int) []paint.Line {
	const totalWidth = 7
	d := m.doc()
	names := max(d.chart.NameWidth(width/5), len("mean"))
	columns, format := d.idleColumns(width-names-totalWidth), units.Duration
	if len(columns) > 0 && columns[0].width < 9 {
		format = d.share
	}
	cell := func(c idleColumn, s string) string { return fmt.Sprintf(" %*.*s", c.width-1, c.width-1, s) }
	entry := func(name paint.Line, times *traces.Times) paint.Line {
		line := padded(name, names)
		for _, c := range columns {
			if idle := times.Idle[c.class]; idle == 0 {
				line = line.In(paint.Faint, cell(c, "·"))
			} else {
				line = line.Add(paint.Style{Bold: idle == c.most && idle > c.least}, cell(c, format(idle)))
			}
		}
		return line.In(paint.Plain, fmt.Sprintf("%*s", totalWidth, d.share(times.Bubble+times.ExposedComm+times.HostWait)))
	}
	heading := padded(nil, names)
	for _, c := range columns {
		heading = heading.In(paint.Muted, cell(c, c.heading))
	}
	lines := []paint.Line{heading.In(paint.Muted, fmt.Sprintf("%*s", totalWidth, "idle"))}
	for i := range d.summary.Ranks {
		name := paint.Text(paint.Muted, d.rankName(i))
		if m.pointing && i == m.row.rank {
			name = paint.Line{}.Add(paint.Style{Ink: paint.Accent, Bold: true}, d.rankName(i))
		}
		lines = append(lines, entry(name, &d.summary.Ranks[i].Times))
	}
	return append(lines, entry(paint.Bold("mean"), &d.summary.Mean))
}
