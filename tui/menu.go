package tui

import (
	tea "charm.land/bubbletea/v2"

	"github.com/pipec-dev/pipec/tui/internal/paint"
)

// menu is a page of entries, one of which is marked.
type menu struct {
	entries []entry
	at      int
	does    string // what Enter does, for the hints
}

// entry is figures, and beside them a title and notes that wrap under themselves. One that cannot be chosen is a heading.
type entry struct {
	figures paint.Line
	title   string
	notes   []string
	choose  func() tea.Cmd
}

func (m *model) showMenu(title, key, does string, entries []entry) {
	u := &menu{entries: entries, at: -1, does: does}
	u.move(1)
	m.page = &page{title: title, key: key, menu: u, lines: func(width int) []paint.Line {
		lines, _, _ := u.layOut(width)
		return lines
	}}
}

// move marks the next entry in a direction that can be chosen, if there is one.
func (u *menu) move(by int) {
	for i := u.at + by; i >= 0 && i < len(u.entries); i += by {
		if u.entries[i].choose != nil {
			u.at = i
			return
		}
	}
}

// layOut also returns the lines that the marked entry takes.
func (u *menu) layOut(width int) (lines []paint.Line, from, to int) {
	for i, e := range u.entries {
		mark, style := " ", paint.Style{Bold: e.choose == nil}
		if i == u.at {
			mark, style, from = "▸", paint.Style{Ink: paint.Accent, Bold: true}, len(lines)
		}
		left, sentences := paint.Line{}.Add(style, mark).Then(e.figures), []paint.Line{paint.Line{}.Add(style, e.title)}
		for _, note := range e.notes {
			sentences = append(sentences, paint.Text(paint.Muted, note))
		}
		indent := left.Width()
		if width-indent < minWidth/2 { // the sentences go below
			lines, left, indent = append(lines, left), nil, 2
		}
		for _, line := range wrap(sentences, width-indent) {
			lines, left = append(lines, padded(left, indent).Then(line)), nil
		}
		if i == u.at {
			to = len(lines)
		}
	}
	return lines, from, to
}

// pressMenu reports whether it took the key.
func (m *model) pressMenu(key tea.KeyPressMsg) (tea.Cmd, bool) {
	p, u := m.page, m.page.menu
	switch key.String() {
	case "down", "j":
		u.move(1)
	case "up", "k":
		u.move(-1)
		p.top = max(p.top-2, 0) // brings back a heading
	case "enter":
		m.page = nil
		if u.at >= 0 {
			return u.entries[u.at].choose(), true
		}
	default:
		return nil, false
	}
	_, from, to := u.layOut(m.width - 2)
	p.top = min(max(p.top, to-m.pageHeight()), from)
	return nil, true
}
