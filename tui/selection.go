package tui

import (
	"strings"
	"time"

	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/traces"
	"github.com/pipec-dev/pipec/tui/internal/chart"
)

// selection is a wait, a span, an action, or with none of them a stretch of nothing.
type selection struct {
	stretch
	wait   *traces.Wait
	span   traces.Ref
	action *traces.Action
}

// selection returns what a key picked, or else what the cursor's row shows under it.
func (m *model) selection() selection {
	d, rank := m.doc(), m.row.rank
	r := &d.Timeline.Ranks[rank]
	switch {
	case m.pick.wait != nil:
		return waitSelection(*m.pick.wait)
	case m.pick.span != nil:
		return d.spanSelection(*m.pick.span)
	case m.row.lane <= memoryRow:
		return selection{stretch: stretch{m.at, m.at}, span: traces.None}
	case m.row.lane >= 0:
		return m.laneSelection()
	}
	ops := len(r.Actions) == 0 || !m.lanesShow(m.row.doc, rank) && d.chart.ShowsOps(d.chart.Ranks[rank], m.window())
	if i := r.ActionAt(m.at); i >= 0 && !ops {
		return selection{stretch: stretch{r.Actions[i].Start, r.Actions[i].End}, span: traces.None, action: &r.Actions[i]}
	}
	if w, ok := d.why.WaitAt(rank, m.at); ok {
		return waitSelection(w)
	}
	return d.spanSelection(d.computing(rank, m.at))
}

// laneSelection takes a span that is within half a cell, because a click cannot be finer.
func (m *model) laneSelection() selection {
	d, near := m.doc(), m.window().Cell()/2
	lane := &d.Timeline.Ranks[m.row.rank].Lanes[m.row.lane]
	i := lane.Search(m.at)
	ref := func(i int) traces.Ref {
		return traces.Ref{Rank: uint16(m.row.rank), Lane: uint16(m.row.lane), Index: int32(i)}
	}
	gap := stretch{0, d.chart.End}
	if i < len(lane.Spans) {
		gap.end = lane.Spans[i].Start
		if gap.end-near <= m.at {
			return d.spanSelection(ref(i))
		}
	}
	if i > 0 {
		gap.start = lane.Spans[i-1].End
	}
	if lane.Kind == traces.Compute {
		if w, ok := d.why.WaitAt(m.row.rank, m.at); ok {
			return waitSelection(w)
		}
	}
	if i > 0 && gap.start+near > m.at {
		return d.spanSelection(ref(i - 1))
	}
	return selection{stretch: gap, span: traces.None}
}

func waitSelection(w traces.Wait) selection {
	return selection{stretch: stretch{w.Start, w.End}, wait: &w, span: traces.None}
}

func (d *document) spanSelection(ref traces.Ref) selection {
	if ref == traces.None {
		return selection{span: ref}
	}
	span := d.Timeline.Span(ref)
	return selection{stretch: stretch{span.Start, span.End}, span: ref}
}

// computing returns the op that a rank computes at a moment, or None.
func (d *document) computing(rank int, at time.Duration) traces.Ref {
	for l, lane := range d.Timeline.Ranks[rank].Lanes {
		if i := lane.Search(at); lane.Kind == traces.Compute && i < len(lane.Spans) && lane.Spans[i].Start <= at {
			return traces.Ref{Rank: uint16(rank), Lane: uint16(l), Index: int32(i)}
		}
	}
	return traces.None
}

// stepWaits selects the next smaller wait of a kind, or the next larger.
func (m *model) stepWaits(kind waitKind, by int) {
	if m.filter != nil && kindOf(m.filter.Class) != kind {
		m.filter = nil
	}
	waits := m.ranking(kind).waits
	if len(waits) == 0 {
		m.say("This timeline has no " + strings.ToLower(string(kind)) + ".")
		return
	}
	nth := 0
	if m.pick.kind == kind {
		nth = min(max(m.pick.nth+by, 0), len(waits)-1)
	}
	if len(m.trail) > 0 { // look at it as at the one that was followed
		m.place = m.trail[0]
	}
	w := waits[nth]
	m.row.rank, m.row.lane = w.Rank, ownRow
	m.reveal(stretch{w.Start, w.End})
	m.point(w.Start + length(w)/2)
	m.pick = pick{wait: &w, kind: kind, nth: nth}
}

// followOp goes back one op, and zooms to show it among its neighbours, with names.
func (m *model) followOp() {
	if m.follow(func(traces.Ref) bool { return true }) {
		s := m.selection().stretch
		readable := max(m.doc().chart.MeanOp*time.Duration(m.window().Cols)/6, 3*(s.end-s.start))
		if readable < m.length/2 || s.end-s.start > m.length/2 {
			m.centre(s, readable)
		}
	}
}

func (m *model) followRank() {
	from := m.row.rank
	m.follow(func(ref traces.Ref) bool { return int(ref.Rank) != from })
}

func (m *model) followOrigin() {
	if m.selection().wait == nil && (m.pick.followed == nil || m.pick.past || m.atOrigin()) {
		m.say("Only a wait has an origin. Select one first: b finds the largest bubble.")
		return
	}
	m.follow(func(traces.Ref) bool { return false })
}

func (m *model) atOrigin() bool {
	return m.pick.followed != nil && *m.pick.span == m.pick.followed.Origin
}

// follow goes back along the chain of causes from the selection, to the first
// span that stop accepts, or to the wait's origin. It reports whether it moved.
func (m *model) follow(stop func(traces.Ref) bool) bool {
	d, s, next := m.doc(), m.selection(), m.pick
	next.wait, next.past = nil, next.past || m.atOrigin()
	ref := s.span
	if s.action != nil {
		ref = d.computing(m.row.rank, s.start)
	}
	if s.wait != nil {
		ref, next.followed = s.wait.For, s.wait
	} else if ref != traces.None {
		ref = d.why.Cause(ref)
	}
	if ref == traces.None {
		m.say("The timeline shows nothing that this waited for.")
		return false
	}
	// The count ends the walk should the causes of a measured trace form a loop.
	for next.steps++; !stop(ref) && (next.followed == nil || ref != next.followed.Origin) && next.steps < d.chart.Spans; next.steps++ {
		cause := d.why.Cause(ref)
		if cause == traces.None {
			break
		}
		ref = cause
	}
	m.pointing = true
	trail := append(m.trail, m.place)
	m.goTo(ref)
	next.span = m.pick.span
	m.pick, m.trail = next, trail
	return true
}

// goTo selects a span on its lane, at the zoom as it is.
func (m *model) goTo(ref traces.Ref) {
	s := m.doc().spanSelection(ref)
	m.row.rank, m.row.lane = int(ref.Rank), int(ref.Lane)
	if s.end <= m.start || s.start >= m.start+m.length || s.start < m.start && s.end-s.start < m.length {
		m.centre(s.stretch, m.length)
	}
	m.point(min(max(s.start+(s.end-s.start)/2, m.start), m.start+m.length-1))
	m.pick.span = &ref
}

// extent writes when a stretch is, with enough digits to tell its ends apart.
func (s stretch) extent() string {
	w := chart.Window{Start: s.start, Length: max(s.end-s.start, 1), Cols: 300}
	return w.Instant(s.start) + " to " + w.Instant(s.end)
}

func (s stretch) duration() string { return units.Duration(s.end - s.start) }
