package tui

import (
	"fmt"
	"slices"
	"strings"

	tea "charm.land/bubbletea/v2"

	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/tui/internal/paint"
)

// page is text that covers the timeline, and scrolls.
type page struct {
	title string
	key   string // that opened it, and closes it
	lines func(width int) []paint.Line
	menu  *menu // nil if it is only to be read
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

// showDetails gives the whole of the panel, for which a small screen has no room, and the input's notes.
func (m *model) showDetails() {
	d := m.doc()
	about := fmt.Sprintf(" (ranks: %s, ops: %s)", units.Int(len(d.Timeline.Ranks)), units.Int(d.chart.Spans))
	lines := append(m.panel(), nil, paint.Bold(d.Name).In(paint.Plain, about))
	for _, note := range slices.Concat(d.Notes, d.Timeline.Notes) {
		lines = append(lines, paint.Text(paint.Plain, note))
	}
	m.page = &page{title: "Details", key: "i", lines: func(int) []paint.Line { return lines }}
}
