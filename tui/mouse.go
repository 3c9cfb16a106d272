package tui

import (
	"time"

	tea "charm.land/bubbletea/v2"
)

// drag is where the mouse button went down.
type drag struct {
	x     int
	start time.Duration
}

func (m *model) mouse(msg tea.MouseMsg) {
	mouse, w := msg.Mouse(), m.window()
	x := mouse.X - m.gutter()
	switch msg.(type) {
	case tea.MouseWheelMsg:
		m.wheel(mouse.Button, x)
	case tea.MouseClickMsg:
		if mouse.Button == tea.MouseLeft && m.page == nil && m.prompt == nil {
			m.click(x, mouse.Y-firstRow)
		}
	case tea.MouseMotionMsg:
		if m.drag != nil {
			m.setWindow(m.drag.start+w.At(float64(m.drag.x-x))-w.Start, m.length)
		}
	case tea.MouseReleaseMsg:
		m.drag = nil
	}
}

// wheel zooms about the pointer. Over the names, or a page, it scrolls.
func (m *model) wheel(button tea.MouseButton, x int) {
	by := 1
	if button == tea.MouseWheelUp || button == tea.MouseWheelLeft {
		by = -1
	}
	switch {
	case m.page != nil:
		m.scrollPage(3 * by)
	case button == tea.MouseWheelLeft || button == tea.MouseWheelRight:
		m.setWindow(m.start+time.Duration(by)*m.length/16, m.length)
	case x < 0:
		m.moveRows(by)
	case by < 0:
		m.zoom(m.window().At(float64(x)+0.5), 1/1.5)
	default:
		m.zoom(m.window().At(float64(x)+0.5), 1.5)
	}
}

// click takes a column of the timeline, negative over the names, and a line counted from the first row.
func (m *model) click(x, y int) {
	rows := m.rows()
	if y < 0 || y >= m.rowsHeight(len(rows)) {
		return
	}
	m.notice, m.picker, m.row = nil, nil, rows[m.top+y]
	if x < 0 {
		m.point(m.at)
		m.toggleLanes()
		return
	}
	m.point(m.window().At(float64(x) + 0.5))
	m.drag = &drag{x, m.start}
}
