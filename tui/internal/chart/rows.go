package chart

import (
	"math"
	"strings"
	"time"

	"github.com/pipec-dev/pipec/tui/internal/paint"
)

// Pen draws the rows of one frame, and remembers what the legend must explain.
type Pen struct {
	Window
	Mono    bool // letters and lines stand in for colours
	ByPhase bool // transfers have the colour of their phase, and not of their traffic

	used   [paint.Inks]bool
	lines  bool // a mono frame has boxes
	partly bool // some bar is lower than full
	idles  []Idle
}

// Idle is how a kind of idle time looks.
type Idle struct {
	Glyph string
	Ink   paint.Ink
	Name  string
}

// Gaps says what the idle time at a moment looks like.
type Gaps func(at time.Duration) Idle

var (
	bars  = strings.Split(" ▁▂▃▄▅▆▇", "") // a full block would join the row above
	lefts = strings.Split(" ▏▎▍▌▋▊▉█", "")
)

// Bar returns the glyph whose height shows a share from 0 to 1.
func Bar(share float64) string { return bars[min(max(int(math.Round(share*7)), 1), 7)] }

// Rank draws a rank's own row: its load, its actions or its ops, as the zoom allows.
// With open set its lanes are drawn too, so the row keeps to actions.
func (p *Pen) Rank(row paint.Row, c *Chart, r *Rank, open bool, gaps Gaps) {
	switch {
	case len(r.actions) == 0 || !open && c.ShowsOps(r, p.Window):
		p.spans(row, r.compute, gaps)
	case c.meanAction >= 2*p.Cell():
		p.boxes(row, actions{r}, gaps)
	default:
		p.load(row, r.compute, actions{r}, gaps)
	}
}

// Lane draws one of a rank's lanes.
func (p *Pen) Lane(row paint.Row, r *Rank, lane int, gaps Gaps) {
	s := *r.lane(lane)
	s.byPhase = p.ByPhase
	p.spans(row, &s, gaps)
}

func (p *Pen) spans(row paint.Row, s *spans, gaps Gaps) {
	first := seek(s, 0, p.Start)
	if seek(s, first, p.End())-first <= len(row) && s.busy >= time.Duration(s.Len())*p.Cell()/2 {
		p.boxes(row, s, gaps)
	} else {
		p.load(row, s, nil, gaps)
		p.wideBoxes(row, s)
	}
}

// wideBoxes draws, over a row of bars, the few spans that have room for a name.
func (p *Pen) wideBoxes(row paint.Row, s *spans) {
	const wide = 5 // cells
	for x, i := 0, 0; x < len(row); x += wide {
		i = seek(s, i, p.At(float64(x)))
		if i == s.Len() {
			return
		}
		start, end := s.Bounds(i)
		left, right := max(int(math.Ceil(p.Pos(start))), 0), min(p.Col(end), len(row))
		if right-left >= wide && left <= x {
			p.box(row, left, right, s, i)
			x += (right - x - 1) / wide * wide
		}
	}
}

func (p *Pen) idle(gaps Gaps, at time.Duration) paint.Cell {
	if gaps == nil {
		return paint.Cell{Glyph: " "}
	}
	idle := gaps(at)
	p.noteIdle(idle)
	return paint.Cell{Glyph: idle.Glyph, Style: paint.Style{Ink: idle.Ink}}
}

// load draws items too small to tell apart as bars: the height is the share of the
// cell that s is busy, and the colour comes from the items of k, or else of s.
func (p *Pen) load(row paint.Row, s *spans, k track, gaps Gaps) {
	var mix mixer
	i, item := seek(s, 0, p.Start), 0
	before := s.busyUntil(i, p.Start)
	for x := range row {
		from, to := p.Bounds(x)
		first := i
		i = seek(s, i, to)
		until := s.busyUntil(i, to)
		share := float64(until-before) / float64(to-from)
		before = until
		// On a rank's row a sliver of work must not hide a bubble; on a lane it is all there is.
		if share <= 0 || gaps != nil && share < 0.07 {
			row[x] = p.idle(gaps, (from+to)/2)
			continue
		}
		ink := paint.Plain
		if k != nil {
			item = seek(k, item, from)
			ink = mix.pick(k, item, seek(k, item, to), from, to)
		}
		if ink == paint.Plain {
			ink = mix.pick(s, first, i, from, to)
		}
		row[x] = p.bar(ink, share)
	}
}

func (p *Pen) bar(ink paint.Ink, share float64) paint.Cell {
	p.used[ink] = true
	glyph := Bar(share)
	if !p.Mono {
		p.partly = p.partly || glyph != bars[7]
		return paint.Cell{Glyph: glyph, Style: paint.Style{Ink: ink}}
	}
	glyph = lookOf(ink).letter
	if share < 0.5 {
		p.partly, glyph = true, strings.ToLower(glyph)
	}
	return paint.Cell{Glyph: glyph}
}

// mixer picks one ink for each cell of a row. It carries what it could not show on to
// the next cell, so that a short phase keeps its share of the row beside a long one.
type mixer struct{ owed [paint.Inks]float64 }

// pick looks at a few of the items between from and to, which are those from first to last.
func (m *mixer) pick(k track, first, last int, from, to time.Duration) paint.Ink {
	const sample = 6
	first = max(first, last-sample+1)
	var inks [sample]paint.Ink
	var times [sample]float64
	n, total := 0, 0.0
	for i := first; i < min(first+sample, k.Len()); i++ {
		start, end := k.Bounds(i)
		if start >= to {
			break
		}
		inks[n], times[n] = k.ink(i), float64(min(end, to)-max(start, from)+1)
		n, total = n+1, total+times[n]
	}
	if n == 0 {
		return paint.Plain
	}
	for j, ink := range inks[:n] {
		m.owed[ink] += times[j] / total
	}
	best := inks[0]
	for _, ink := range inks[:n] {
		if m.owed[ink] > m.owed[best] {
			best = ink
		}
	}
	m.owed[best] = max(m.owed[best]-1, -1)
	return best
}

// boxes draws each item as a labelled box, whose edges are placed to an eighth of a cell.
func (p *Pen) boxes(row paint.Row, k track, gaps Gaps) {
	first, left, owner := 0, 0, -1 // the cells from left on have owner in their middle
	for x := range row {
		from, to := p.Bounds(x)
		first = seek(k, first, from)
		i := p.owner(k, first, (from+to)/2)
		if i != owner {
			p.box(row, left, x, k, owner)
			left, owner = x, i
		}
		if i < 0 {
			row[x] = p.between(k, first, x, gaps)
		}
	}
	p.box(row, left, len(row), k, owner)
}

// owner returns the item at a cell's middle, or -1. A gap of under a third of a cell
// goes to the item after it, or else it would show as a whole idle cell.
func (p *Pen) owner(k track, first int, middle time.Duration) int {
	i := seek(k, first, middle)
	if i == k.Len() {
		return -1
	}
	if start, _ := k.Bounds(i); start > middle && p.neighbour(k, i-1, i) == paint.Plain {
		return -1
	}
	return i
}

// eighths is how far into cell x the time t lies.
func (p *Pen) eighths(t time.Duration, x int) int {
	return int(math.Round(min(max(p.Pos(t)-float64(x), 0), 1) * 8))
}

// between draws a cell whose middle is idle, given the first item that ends after its start.
func (p *Pen) between(k track, i, x int, gaps Gaps) paint.Cell {
	from, to := p.Bounds(x)
	if i < k.Len() {
		start, end := k.Bounds(i)
		ink := k.ink(i)
		switch {
		case start >= from && end <= to: // too small to see, but not to mark
			return p.bar(ink, float64(end-start)/float64(to-from))
		case p.Mono:
		case start < from && p.eighths(end, x) > 0:
			return paint.Cell{Glyph: lefts[p.eighths(end, x)], Style: paint.Style{Ink: ink}}
		case start >= from && p.eighths(start, x) < 8:
			return paint.Cell{Glyph: lefts[p.eighths(start, x)], Style: paint.Style{Ink: ink, Reverse: true}}
		}
	}
	middle := (from + to) / 2
	if a, ok := k.(actions); ok { // a measured rank also computes outside its actions
		s := a.rank.compute
		if j := seek(s, 0, middle); j < s.Len() && s.list[j].Start <= middle {
			return p.bar(s.ink(j), 1)
		}
	}
	return p.idle(gaps, middle)
}

// box draws item i over the cells from left up to right.
func (p *Pen) box(row paint.Row, left, right int, k track, i int) {
	if i < 0 || left == right {
		return
	}
	ink := k.ink(i)
	p.used[ink] = true
	inside := row[left:right]
	if p.Mono {
		p.lines = true
		inside.Fill(lookOf(ink).line, paint.Style{})
		inside[0].Glyph = lookOf(ink).letter
		label(inside, k.labels(i), paint.Style{}, 1)
		return
	}
	inside.Fill(" ", paint.Style{Ink: paint.Label, On: ink})
	if edge, ok := p.leftEdge(k, i, left); ok {
		inside[0], inside = edge, inside[1:]
	}
	if edge, ok := p.rightEdge(k, i, right-1); ok && len(inside) > 0 {
		inside[len(inside)-1], inside = edge, inside[:len(inside)-1]
	}
	label(inside, k.labels(i), paint.Style{Ink: paint.Label, On: ink}, 0)
}

// leftEdge returns the cell in which item i starts, unless the item may fill it.
func (p *Pen) leftEdge(k track, i, x int) (paint.Cell, bool) {
	start, _ := k.Bounds(i)
	if start < p.Start {
		return paint.Cell{}, false
	}
	ink, before, n := k.ink(i), p.neighbour(k, i-1, i), p.eighths(start, x)
	switch {
	case lookOf(before) == lookOf(ink): // a hairline of background keeps the two apart
		return paint.Cell{Glyph: lefts[1], Style: paint.Style{Ink: ink, Reverse: true}}, true
	case n < 2:
		return paint.Cell{}, false
	case before == paint.Plain:
		return paint.Cell{Glyph: lefts[n], Style: paint.Style{Ink: ink, Reverse: true}}, true
	}
	return paint.Cell{Glyph: lefts[n], Style: paint.Style{Ink: before, On: ink}}, true
}

// rightEdge returns the cell in which item i ends, unless the item may fill it.
func (p *Pen) rightEdge(k track, i, x int) (paint.Cell, bool) {
	_, end := k.Bounds(i)
	ink, after, n := k.ink(i), p.neighbour(k, i+1, i), p.eighths(end, x)
	return paint.Cell{Glyph: lefts[n], Style: paint.Style{Ink: ink, On: after}}, n < 7 && after != ink
}

// neighbour returns the ink of item j if it all but touches item i.
func (p *Pen) neighbour(k track, j, i int) paint.Ink {
	if j < 0 || j >= k.Len() {
		return paint.Plain
	}
	_, end := k.Bounds(min(i, j))
	if start, _ := k.Bounds(max(i, j)); start-end > p.Cell()/3 {
		return paint.Plain
	}
	return k.ink(j)
}

// label writes the longest label that leaves spare cells free. A box of some width
// gets the start of a name that is too long for it.
func label(cells paint.Row, labels []string, style paint.Style, spare int) {
	var line paint.Line
	for _, s := range labels {
		line = line[:0].Add(style, s)
		if line.Width()+spare <= len(cells) {
			cells.Put(line)
			return
		}
	}
	if len(cells)-spare >= 4 {
		cells[:len(cells)-spare].Put(line)
	}
}
