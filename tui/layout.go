package tui

import (
	"slices"
	"strings"

	"github.com/pipec-dev/pipec/tui/internal/chart"
	"github.com/pipec-dev/pipec/tui/internal/paint"
)

const (
	minHeight = 12
	chrome    = 4 // lines: the header, the axis, the legend and the hints
	minPanel  = 4
	maxPanel  = 7
	firstRow  = 2 // the line on which the rows start
)

// row is one line of the timeline.
type row struct {
	doc, rank int
	lane      int // an index into the rank's lanes, ownRow, or memoryRow and below for a curve, from its top
}

const (
	ownRow    = -1
	memoryRow = -2
)

// rows lists the timeline's rows. Two documents stand one above the other if both
// fit on the screen, and otherwise rank by rank, so that like is next to like.
func (m *model) rows() []row {
	var rows []row
	for doc, d := range m.docs {
		if !m.both && doc != m.row.doc {
			continue
		}
		curve := m.curveHeight()
		for rank, r := range d.Timeline.Ranks {
			rows = append(rows, row{doc, rank, ownRow})
			if m.lanesShow(doc, rank) {
				for lane := range r.Lanes {
					if len(r.Lanes[lane].Spans) > 0 {
						rows = append(rows, row{doc, rank, lane})
					}
				}
			}
			for i := 0; i < curve && len(r.Tensors) > 0; i++ {
				rows = append(rows, row{doc, rank, memoryRow - i})
			}
		}
	}
	if m.both && len(rows) > m.height-chrome-minPanel {
		slices.SortStableFunc(rows, func(a, b row) int { return a.rank - b.rank })
	}
	return rows
}

// lanesShow is also true while a followed wait or a match has put the cursor on one of them.
func (m *model) lanesShow(doc, rank int) bool {
	return m.open[rank] || m.row.doc == doc && m.row.rank == rank && m.row.lane >= 0
}

// curveHeight gives memory curves the lines that the ranks leave free, up to four each.
func (m *model) curveHeight() int {
	if !m.memory {
		return 0
	}
	ranks := len(m.doc().Timeline.Ranks)
	if m.both {
		ranks = len(m.docs[0].Timeline.Ranks) + len(m.docs[1].Timeline.Ranks)
	}
	return min(max((m.height-chrome-maxPanel)/ranks-1, 1), 4)
}

// rowsHeight is how many of n rows are on the screen. The panel has the lines below them.
func (m *model) rowsHeight(n int) int {
	room := m.height - chrome
	panel := min(max(room/6, minPanel), maxPanel)
	if m.picker != nil || m.notice != nil {
		panel = max(panel, min(len(wrap(m.panel(), m.width-2)), room*2/3))
	}
	return max(min(n, room-panel), 1)
}

// gutter is the width of the names before the rows. It does not depend
// on which lanes are open, so that the picture keeps still as they open.
func (m *model) gutter() int {
	width := len(" inter-node")
	for _, d := range m.docs {
		name := d.chart.NameWidth(m.width / 5)
		if len(m.docs) == 2 {
			name += len("A ")
		}
		width = max(width, name)
		for _, lane := range d.Timeline.Ranks[0].Lanes {
			width = max(width, min(1+len(lane.Name), m.width/7))
		}
	}
	return width + 2
}

func (m *model) window() chart.Window {
	return chart.Window{Start: m.start, Length: m.length, Cols: max(m.width-m.gutter(), 1)}
}

// scroll keeps the cursor's row on the screen, with as many of its rank's rows as fit.
func (m *model) scroll() {
	rows := m.rows()
	at := slices.Index(rows, m.row)
	if at < 0 {
		m.row.rank, m.row.lane = min(m.row.rank, len(m.doc().Timeline.Ranks)-1), ownRow
		rows = m.rows()
		at = slices.Index(rows, m.row)
	}
	first, last, height := at, at, m.rowsHeight(len(rows))
	for rows[first].lane != ownRow && last-first+1 < height {
		first--
	}
	for last+1 < len(rows) && rows[last+1].lane != ownRow && last-first+1 < height {
		last++
	}
	m.top = max(min(max(m.top, last-height+1), first, len(rows)-height), 0)
}

func wrap(lines []paint.Line, width int) (wrapped []paint.Line) {
	for _, line := range lines {
		wrapped = append(wrapped, line.Wrap(width)...)
	}
	return wrapped
}

func padded(line paint.Line, width int) paint.Line {
	return line.In(paint.Plain, strings.Repeat(" ", max(width-line.Width(), 0)))
}
