package tui

import (
	"slices"
	"time"
)

// point puts the cursor at a time, and brings it into the window.
func (m *model) point(at time.Duration) {
	m.at, m.pointing, m.pick, m.trail = min(max(at, 0), m.end()-1), true, pick{}, nil
	if margin := m.length / 8; m.at < m.start {
		m.setWindow(m.at-margin, m.length)
	} else if m.at >= m.start+m.length {
		m.setWindow(m.at+margin-m.length, m.length)
	}
}

// setWindow keeps the window inside the step, and a cell at 8 ns or more, so that its eighths are whole.
func (m *model) setWindow(start, length time.Duration) {
	m.length = min(max(length, time.Duration(8*m.window().Cols)), m.end())
	m.start = min(max(start, 0), m.end()-m.length)
}

func (m *model) centre(s stretch, length time.Duration) {
	m.setWindow(0, length)
	m.setWindow(s.start+(s.end-s.start)/2-m.length/2, m.length)
}

// reveal moves and zooms no more than it takes for a stretch to show whole, a few cells wide.
func (m *model) reveal(s stretch) {
	w, d := m.window(), s.end-s.start
	switch {
	case d > m.length:
		m.centre(s, d+d/2)
	case d < 2*w.Cell():
		m.centre(s, max(d, 1)*time.Duration(w.Cols)/6)
	case s.start < w.Start || s.end > w.End():
		m.centre(s, m.length)
	}
}

// moveAlong goes to the next thing on the row, or by one cell where things are smaller than that.
func (m *model) moveAlong(direction int) {
	if !m.pointing {
		m.point(m.at)
		return
	}
	s, cell := m.selection(), m.window().Cell()
	if direction > 0 {
		m.point(max(m.at+cell, min(s.end, m.at+m.length/4)))
	} else {
		m.point(min(m.at-cell, max(s.start-1, m.at-m.length/4)))
	}
}

func (m *model) moveRows(by int) {
	rows := m.rows()
	m.row = rows[min(max(slices.Index(rows, m.row)+by, 0), len(rows)-1)]
	m.point(m.at)
}

func (m *model) pageRows(direction int) { m.moveRows(direction * m.rowsHeight(len(m.rows()))) }

func (m *model) pan(direction int) {
	by := time.Duration(direction) * m.length / 2
	m.setWindow(m.start+by, m.length)
	m.point(m.at + by)
}

func (m *model) moveToEnd(direction int) { m.point(time.Duration(direction)*m.doc().chart.End - 1) }

// zoom scales the window about a time, which stays where it is on the screen.
func (m *model) zoom(about time.Duration, factor float64) {
	start, before := m.start, m.length
	m.setWindow(start, time.Duration(float64(before)*factor))
	m.setWindow(about-time.Duration(float64(about-start)*float64(m.length)/float64(before)), m.length)
}

func (m *model) zoomStep(direction int) {
	if !m.pointing || m.at < m.start || m.at >= m.start+m.length {
		m.point(m.start + m.length/2)
	}
	if direction > 0 {
		m.zoom(m.at, 0.5)
	} else {
		m.zoom(m.at, 2)
	}
}

func (m *model) zoomOut() { m.setWindow(0, m.end()) }

func (m *model) zoomToSelection() {
	if s := m.selection(); s.end > s.start {
		m.pointing = true
		m.centre(s.stretch, (s.end-s.start)*5/4)
	}
}

func (m *model) toggleLanes() {
	m.open[m.row.rank] = !m.lanesShow(m.row.doc, m.row.rank)
	if m.row.lane >= 0 {
		m.row.lane = ownRow
	}
}

func (m *model) toggleAllLanes() {
	open := !m.open[m.row.rank]
	for _, d := range m.docs {
		for rank := range d.Timeline.Ranks {
			m.open[rank] = open
		}
	}
	m.row.lane = ownRow
}

func (m *model) toggleByPhase() {
	m.byPhase = !m.byPhase
	if m.byPhase && !m.lanesShow(m.row.doc, m.row.rank) {
		m.toggleLanes()
	}
}
