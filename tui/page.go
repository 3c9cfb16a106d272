package tui

import (
	"fmt"
	"strings"
	"time"

	tea "charm.land/bubbletea/v2"

	"github.com/pipec-dev/pipec/internal/units"
	"github.com/pipec-dev/pipec/traces"
	"github.com/pipec-dev/pipec/tui/internal/paint"
)

// page is text that covers the timeline, and scrolls.
type page struct {
	title string
	key   string // that opened it, and closes it
	lines func(width int) []paint.Line
	top   int
}

func (m *model) pageLines() []paint.Line { return wrap(m.page.lines(m.width-2), m.width-2) }

// pageHeight leaves out the header, the title and the hints.
func (m *model) pageHeight() int { return m.height - 3 }

func (m *model) scrollPage(by int) {
	m.page.top = max(min(m.page.top+by, len(m.pageLines())-m.pageHeight()), 0)
}

// pressPage reports whether it took the key. Any other key closes the page and does its usual work.
func (m *model) pressPage(key tea.KeyPressMsg) bool {
	switch key.String() {
	case "down", "j":
		m.scrollPage(1)
	case "up", "k":
		m.scrollPage(-1)
	case "pgdown", "space":
		m.scrollPage(m.pageHeight())
	case "pgup":
		m.scrollPage(-m.pageHeight())
	case "esc", "backspace", "enter", m.page.key:
		m.page = nil
	default:
		m.page = nil
		return false
	}
	return true
}

func (m *model) drawPage(c paint.Canvas) {
	lines := m.pageLines()
	top := max(min(m.page.top, len(lines)-m.pageHeight()), 0)
	title := c[0]
	title.Fill("─", paint.Style{Ink: paint.Faint})
	if below := len(lines) - top - m.pageHeight(); below > 0 {
		title = title.PutRight(paint.Text(paint.Muted, fmt.Sprintf(" ↓ %d more", below)))
	}
	title[1:].Put(paint.Bold(" " + m.page.title + " "))
	c[1:].Columns(1, m.width-1).Put(lines[top:]...)
}

func plainLines(text string) (lines []paint.Line) {
	for line := range strings.Lines(strings.TrimRight(text, "\n")) {
		lines = append(lines, paint.Text(paint.Plain, strings.TrimSuffix(line, "\n")))
	}
	return lines
}

func (m *model) showText(title, key, text string) {
	lines := plainLines(text)
	m.page = &page{title: title, key: key, lines: func(int) []paint.Line { return lines }}
}

func (m *model) showNotes() {
	d := m.doc()
	about := fmt.Sprintf("%s ranks, %s ops.", units.Int(len(d.Timeline.Ranks)), units.Int(d.chart.Spans))
	m.showText("Notes on "+d.Name, "i", strings.Join(append([]string{about}, d.Timeline.Notes...), "\n\n"))
}

func (m *model) showIdleTable() {
	m.page = &page{title: "Idle time by class and rank", key: "t", lines: m.idleTable}
}

var classHeadings = [traces.WaitClasses]string{
	traces.WarmUp: "warm-up", traces.CoolDown: "cool-down", traces.Imbalance: "imbalance", traces.LateTransfer: "late xfer",
	traces.Straggler: "straggler", traces.Unexplained: "unknown", traces.ExposedComm: "exposed", traces.HostWait: "host wait",
}

// idleTable has a column for each class that occurs, with its largest entry in bold. Where
// times do not fit the width it gives shares of the step, which are shorter.
func (m *model) idleTable(width int) []paint.Line {
	d := m.doc()
	var classes []traces.WaitClass
	var most [traces.WaitClasses]time.Duration
	for c := range traces.WaitClasses {
		for i := range d.summary.Ranks {
			most[c] = max(most[c], d.summary.Ranks[i].Idle[c])
		}
		if most[c] > 0 {
			classes = append(classes, c)
		}
	}
	names := max(d.chart.NameWidth(width/5), len("mean"))
	column, format := min((width-names-7)/max(len(classes), 1), 24), units.Duration
	if column < 9 {
		format = d.share
	}
	cell := func(s string) string { return fmt.Sprintf(" %*.*s", max(column-1, 1), max(column-1, 1), s) }
	heading := padded(nil, names)
	for _, c := range classes {
		if len(c.String()) < column {
			heading = heading.In(paint.Muted, cell(c.String()))
		} else {
			heading = heading.In(paint.Muted, cell(classHeadings[c]))
		}
	}
	entry := func(name paint.Line, times *traces.Times) paint.Line {
		line := padded(name, names)
		for _, c := range classes {
			if idle := times.Idle[c]; idle == 0 {
				line = line.In(paint.Faint, cell("·"))
			} else {
				line = line.Add(paint.Style{Bold: idle == most[c]}, cell(format(idle)))
			}
		}
		return line.In(paint.Plain, fmt.Sprintf("%7s", d.share(times.Bubble+times.ExposedComm+times.HostWait)))
	}
	lines := []paint.Line{heading.In(paint.Muted, "   idle")}
	for i := range d.summary.Ranks {
		name := paint.Text(paint.Muted, d.rankName(i))
		if m.pointing && i == m.row.rank {
			name = paint.Line{}.Add(paint.Style{Ink: paint.Accent, Bold: true}, d.rankName(i))
		}
		lines = append(lines, entry(name, &d.summary.Ranks[i].Times))
	}
	return append(lines, entry(paint.Bold("mean"), &d.summary.Mean))
}

func (m *model) showDifferences() {
	switch {
	case !m.needTwo():
	case m.docs[1].Differences == nil:
		m.notice = m.comparison()
	default:
		m.showText("Differences", "d", m.docs[1].Differences())
	}
}

// comparison says how the second document differs from the first in time and memory.
func (m *model) comparison() []paint.Line {
	a, b := m.docs[0], m.docs[1]
	line := func(label, from, to string, x, y float64, better float64) paint.Line {
		l := field(label, from+" → "+to)
		if x == 0 || y == 0 {
			return l
		}
		ink := paint.Muted
		if gain := (y/x - 1) * better; gain >= 0.0005 {
			ink = paint.Good
		} else if gain <= -0.0005 {
			ink = paint.Bad
		}
		return l.Add(paint.Style{Ink: ink, Bold: true}, "  "+units.Change(y/x-1))
	}
	sa, sb := a.summary, b.summary
	step := line("Step", units.Duration(sa.Step), units.Duration(sb.Step), float64(sa.Step), float64(sb.Step), -1)
	if a.Tokens != b.Tokens && a.Tokens > 0 && b.Tokens > 0 { // steps of different sizes compare by throughput
		x, y := a.Tokens/sa.Step.Seconds(), b.Tokens/sb.Step.Seconds()
		step = line("Tokens/s", units.Count(x), units.Count(y), x, y, 1).In(paint.Muted, "  step "+units.Duration(sa.Step)+" → "+units.Duration(sb.Step))
	}
	lines := []paint.Line{paint.Bold("A ").In(paint.Plain, a.Name).Add(paint.Style{Bold: true}, "  B ").In(paint.Plain, b.Name), step}
	if sa.PeakMemory > 0 && sb.PeakMemory > 0 {
		memory := line("Memory", units.Bytes(sa.PeakMemory), units.Bytes(sb.PeakMemory), float64(sa.PeakMemory), float64(sb.PeakMemory), -1)
		if b.DoesNotFit {
			memory = memory.In(paint.Bad, "  B does not fit")
		}
		lines = append(lines, memory)
	}
	return append(lines, field("Idle", fmt.Sprintf("bubble %s → %s, exposed comm %s → %s",
		units.Percent(sa.BubbleRatio), units.Percent(sb.BubbleRatio), a.share(sa.Mean.ExposedComm), b.share(sb.Mean.ExposedComm))))
}
