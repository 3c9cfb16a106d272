package tui

import (
	"fmt"
	"sort"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/traces"
	"github.com/pipec-dev/pipec/tui/internal/chart"
	"github.com/pipec-dev/pipec/tui/internal/paint"
)

const originMark = "◆"

// frame draws the screen.
func (m *model) frame() paint.Canvas {
	c := paint.New(m.width, m.height)
	if m.width < minWidth || m.height < minHeight {
		c.Put(paint.Text(paint.Plain, fmt.Sprintf("The window must be %d×%d or more. q leaves.", minWidth, minHeight)).Wrap(m.width)...)
		return c
	}
	m.drawHeader(c[0])
	body, last := c[1:m.height-1], c[m.height-1]
	if m.page != nil {
		m.drawPage(body)
	} else {
		m.drawPanel(m.drawTimeline(body).Columns(1, m.width-1))
	}
	switch {
	case m.prompt != nil:
		m.prompt.draw(last)
	case m.trial.busy:
		last.Put(paint.Text(paint.Accent, m.trial.spinner.View()).In(paint.Plain, " "+m.trial.doing))
	default:
		last.PutRight(hint("?", "help")).Put(m.hints())
	}
	return c
}

func (m *model) drawHeader(line paint.Row) {
	d := m.doc()
	if m.length < m.end() && m.page == nil {
		line = line.PutRight(m.locator())
	}
	figures := paint.Text(paint.Muted, "  step ").In(paint.Plain, units.Duration(d.Timeline.Step))
	more := []paint.Line{paint.Text(paint.Muted, "  bubble ").In(paint.Plain, units.Percent(d.summary.BubbleRatio))}
	if d.Timeline.Measured {
		figures = paint.Text(paint.Muted, "  measured ").In(paint.Plain, units.Duration(d.Timeline.Step))
	}
	if d.DoesNotFit {
		figures = figures.Add(paint.Style{Ink: paint.Bad, Bold: true}, "  does not fit")
	}
	if d.summary.PeakMemory > 0 {
		more = append(more, paint.Text(paint.Muted, "  peak ").In(paint.Plain, units.Bytes(d.summary.PeakMemory)))
	}
	name := paint.Bold(m.letter(m.row.doc) + d.Name)
	for _, figure := range more {
		if name.Width()+figures.Width()+figure.Width() <= len(line) {
			figures = figures.Then(figure)
		}
	}
	x := max(min(name.Width(), len(line)-figures.Width()), 0)
	line[:x].Put(name)
	line[x:].Put(figures)
}

// letter tells the two documents apart.
func (m *model) letter(doc int) string {
	if len(m.docs) < 2 {
		return ""
	}
	return "AB"[doc:doc+1] + " "
}

// locator shows how long the window is, and where in the step.
func (m *model) locator() paint.Line {
	whole := chart.Window{Length: m.end(), Cols: m.width / 7}
	from := min(whole.Col(m.start), whole.Cols-1)
	to := min(max(whole.Col(m.start+m.length-1), from)+1, whole.Cols)
	return paint.Text(paint.Muted, "  "+units.Duration(m.length)+" ").In(paint.Faint, strings.Repeat("─", from)).
		In(paint.Accent, strings.Repeat("━", to-from)).In(paint.Faint, strings.Repeat("─", whole.Cols-to))
}

// drawTimeline draws the axis, the rows and the legend, and returns what is left of the canvas.
func (m *model) drawTimeline(c paint.Canvas) paint.Canvas {
	rows, gutter := m.rows(), m.gutter()
	height := m.rowsHeight(len(rows))
	pen := &chart.Pen{Window: m.window(), Mono: m.theme.Mono(), ByPhase: m.byPhase}
	pen.Axis(c[0][gutter:])
	m.doc().drawSteps(pen.Window, c[0][gutter:])
	if x := pen.Col(m.at); m.pointing && x >= 0 && x < pen.Cols {
		drawCursor(c[0][gutter:], x)
	}
	s := m.selection()
	for y, r := range rows[m.top:min(m.top+height, len(rows))] {
		line := c[1+y]
		m.drawName(line[:gutter-1], r)
		m.drawRow(pen, line[gutter:], r)
		if m.pointing {
			m.drawSelection(pen.Window, line[gutter:], r, s)
		}
	}
	if m.top > 0 {
		c[0][:gutter].Put(paint.Text(paint.Muted, fmt.Sprintf(" ↑ %d more", m.top)))
	}
	legend := c[1+height]
	legend.Fill("─", paint.Style{Ink: paint.Faint})
	if below := len(rows) - m.top - height; below > 0 {
		legend = legend.Put(paint.Text(paint.Muted, fmt.Sprintf(" ↓ %d more ", below)))
	}
	if lines := chart.Flow(m.legend(pen), len(legend)-2); len(lines) > 0 {
		line := paint.Text(paint.Plain, " ").Then(lines[0]).In(paint.Plain, " ")
		legend[max(len(legend)-max(line.Width(), pen.Cols+1), 0):].Put(line)
	}
	return c[2+height:]
}

func drawCursor(axis paint.Row, x int) {
	clearLabel(axis, x)
	axis[x] = paint.Cell{Glyph: "▼", Style: paint.Style{Ink: paint.Accent}}
}

// clearLabel takes away the time that a mark in a column of the axis would break.
func clearLabel(axis paint.Row, x int) {
	isLabel := func(x int) bool { return x >= 0 && x < len(axis) && axis[x].Ink == paint.Muted }
	from, to := x, x
	for isLabel(x) && isLabel(from-1) {
		from--
	}
	for isLabel(to) {
		to++
	}
	if from < to {
		axis[from:to].Fill("─", paint.Style{Ink: paint.Faint})
	}
}

func (m *model) legend(pen *chart.Pen) (entries []paint.Line) {
	swatch := func(ink paint.Ink) paint.Line {
		if pen.Mono {
			return paint.Text(paint.Plain, "█")
		}
		return paint.Text(ink, chart.Bar(1))
	}
	switch {
	case m.search != nil:
		entries = append(entries, swatch(paint.Found).In(paint.Plain, " "+m.search.status()))
	case m.filter != nil:
		entries = append(entries, swatch(paint.Found).In(paint.Plain, " "+m.filter.String()))
	case m.critical:
		entries = append(entries, swatch(paint.Critical).In(paint.Plain, " the critical path: shorten it to shorten the step"))
	}
	if m.memory {
		entries = append(entries, paint.Text(paint.Memory, "▂▅▇").In(paint.Muted, " memory, 0 to "+units.Bytes(m.memoryScale())))
		if m.doc().Timeline.Ranks[m.row.rank].Capacity > 0 && m.curveHeight() > 1 {
			entries = append(entries, paint.Text(paint.Bad, capacityMark).In(paint.Muted, " capacity"))
		}
	}
	if m.search != nil || m.filter != nil || m.critical {
		return entries
	}
	if m.byPhase {
		entries = append(entries, paint.Text(paint.Plain, "transfers by phase:"))
	}
	return append(entries, pen.Legend()...)
}

func (m *model) drawName(cells paint.Row, r row) {
	d := m.docs[r.doc]
	name, style := m.letter(r.doc)+d.rankName(r.rank), paint.Style{}
	switch {
	case r.lane >= 0:
		name, style.Ink = " "+d.Timeline.Ranks[r.rank].Lanes[r.lane].Name, paint.Muted
	case r.lane == memoryRow:
		name, style.Ink = " "+units.Bytes(d.summary.Ranks[r.rank].PeakMemory), paint.Muted
	case r.lane == memoryRow-1 && d.Timeline.Ranks[r.rank].Capacity > 0:
		name, style.Ink = " "+units.Percent(float64(d.summary.Ranks[r.rank].PeakMemory)/float64(d.Timeline.Ranks[r.rank].Capacity))+" full", paint.Muted
	case r.lane < memoryRow:
		name = ""
	case m.both && r.doc == 0:
		style.Ink = paint.Muted
	}
	if r == m.row && m.pointing {
		style = paint.Style{Ink: paint.Accent, Bold: true}
		cells.Put(paint.Line{}.Add(style, "▸"))
	}
	cells[1:].Put(paint.Line{}.Add(style, name))
}

func (m *model) drawRow(pen *chart.Pen, cells paint.Row, r row) {
	d := m.docs[r.doc]
	switch rank := d.chart.Ranks[r.rank]; {
	case r.lane <= memoryRow:
		m.drawCurve(pen.Window, cells, r)
		return
	case r.lane == ownRow:
		pen.Rank(cells, d.chart, rank, m.lanesShow(r.doc, r.rank), d.gaps(r.rank))
	case d.Timeline.Ranks[r.rank].Lanes[r.lane].Kind == traces.Compute && !d.Timeline.Measured:
		pen.Lane(cells, rank, r.lane, d.gaps(r.rank))
	default:
		pen.Lane(cells, rank, r.lane, nil)
	}
	if m.search != nil && r.doc == m.search.doc {
		highlight(pen, cells, m.search.marks[[2]int{r.rank, r.lane}], paint.Found)
	} else if m.filter != nil && r.doc == m.filter.doc {
		m.filter.draw(pen, cells, r)
	} else if m.critical {
		highlight(pen, cells, d.criticalPath().marks[[2]int{r.rank, r.lane}], paint.Critical)
	}
}

// highlight gives the cells that hold a mark one ink, and greys the others.
func highlight(pen *chart.Pen, cells paint.Row, marks []stretch, ink paint.Ink) {
	for x := range cells {
		from, to := pen.Bounds(x)
		middle := (from + to) / 2
		marks = marks[sort.Search(len(marks), func(i int) bool { return marks[i].end > from }):]
		// A mark takes the cells whose middle it covers or, if it is small, the one that it starts in.
		marked := false
		for _, mark := range marks[:min(len(marks), 2)] {
			marked = marked || mark.start <= middle && mark.end > middle || mark.start >= from && mark.start < to && mark.end-mark.start < to-from
		}
		tint, cell := paint.Dimmed, &cells[x]
		if marked {
			tint = ink
		}
		switch {
		case pen.Mono && marked:
			cell.Reverse = true
		case cell.On.Fills():
			cell.On = tint
			if cell.Ink.Fills() {
				cell.Glyph, cell.Ink, cell.On, cell.Reverse = "▏", tint, paint.Plain, true
			}
		case cell.Ink.Fills() || marked:
			cell.Ink = tint
		case cell.Ink != paint.Plain:
			cell.Ink = paint.Faint
		}
	}
}

// drawSelection shows the selection in the terminal's own colours, reversed, and marks a wait's origin.
func (m *model) drawSelection(w chart.Window, cells paint.Row, r row, s selection) {
	wait := s.wait
	if wait == nil {
		wait = m.pick.followed
	}
	if wait != nil && wait.Origin != traces.None && wait.Class.IsBubble() && r == (row{m.row.doc, int(wait.Origin.Rank), ownRow}) {
		if x := w.Col(m.doc().Timeline.Span(wait.Origin).End - 1); x >= 0 && x < len(cells) {
			restyle(cells, x, paint.Style{Ink: paint.Label, On: paint.Found})
			cells[x].Glyph = originMark
		}
	}
	if r != m.row {
		return
	}
	from, to := w.Col(s.start+w.Cell()/2), w.Col(s.end+w.Cell()/2)
	if from >= to || s.wait == nil && s.action == nil && s.span == traces.None {
		from = w.Col(m.at)
		to = from + 1
	}
	for x := max(from, 0); x < min(to, len(cells)); x++ {
		if cells[x].Ink.Fills() {
			cells[x].Glyph = " "
		}
		cells[x].Style = paint.Style{Reverse: true, Bold: true}
	}
}

// restyle readies one cell for a mark, blanking a wide character that the mark would cut in two.
func restyle(cells paint.Row, x int, style paint.Style) {
	if cells[x].Glyph == "" && x > 0 {
		cells[x-1].Glyph = " "
	} else if x+1 < len(cells) && cells[x+1].Glyph == "" {
		cells[x+1].Glyph = " "
	}
	cells[x].Style = style
}

// drawPanel fills the lines under the timeline. A tall screen has the idle table there too.
func (m *model) drawPanel(c paint.Canvas) {
	lines := m.panel()
	if m.notice != nil {
		lines = wrap(lines, c.Width())
	}
	if len(c) > max(len(lines), maxPanel-1) {
		c = c[1:]
	}
	c.Put(lines...)
	if below := max(len(lines), maxPanel-1) + 1; m.picker == nil && len(c)-below >= len(m.doc().Timeline.Ranks)+2 {
		c[below:].Put(m.idleTable(c.Width())...)
	}
}
