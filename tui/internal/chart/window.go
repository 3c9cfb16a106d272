// Package chart draws the rows of a timeline, its axis and its legend. The still
// picture and the viewer share it. A row costs a search for each of its cells, however
// many spans lie under them.
package chart

import (
	"math"
	"strconv"
	"time"

	"github.com/pipec-dev/pipec/tui/internal/paint"
)

// Window is the stretch of time that a row of cells shows.
type Window struct {
	Start, Length time.Duration
	Cols          int
}

// End is where the window stops.
func (w Window) End() time.Duration { return w.Start + w.Length }

// Cell is the time that one cell covers.
func (w Window) Cell() time.Duration { return max(w.Length/time.Duration(max(w.Cols, 1)), 1) }

// At returns the time at a position, counted in cells from the left edge.
func (w Window) At(x float64) time.Duration {
	return w.Start + time.Duration(math.Round(x*float64(w.Length)/float64(max(w.Cols, 1))))
}

// Bounds returns the times between which a cell lies.
func (w Window) Bounds(col int) (from, to time.Duration) {
	from = w.At(float64(col))
	return from, max(w.At(float64(col+1)), from+1)
}

// Pos is the inverse of At.
func (w Window) Pos(t time.Duration) float64 {
	return float64(t-w.Start) * float64(w.Cols) / float64(max(w.Length, 1))
}

// Col returns the cell that holds t, which may be outside the row.
func (w Window) Col(t time.Duration) int { return int(math.Floor(w.Pos(t))) }

// Axis draws ticks at round times.
func (w Window) Axis(row paint.Row) {
	row.Fill("─", paint.Style{Ink: paint.Faint})
	step := w.tickStep()
	for t := (w.Start + step - 1) / step * step; t < w.End(); t += step {
		x := w.Col(t)
		if x < 0 || x >= len(row) {
			continue
		}
		row[x].Glyph = "┬"
		if label := paint.Text(paint.Muted, instant(t, w.End(), step)+" "); x+1+label.Width() <= len(row) {
			row[x+1:].Put(label)
		}
	}
}

// tickStep is the least of 1, 2 or 5 times a power of ten that leaves room for labels.
func (w Window) tickStep() time.Duration {
	for power := time.Duration(1); power < math.MaxInt64/100; power *= 10 {
		for _, step := range []time.Duration{power, 2 * power, 5 * power} {
			if step/w.Cell() >= time.Duration(max(len(instant(w.End(), w.End(), step))+4, 9)) {
				return step
			}
		}
	}
	return w.Length
}

// Instant writes a time with enough digits to tell it from the next cell's.
func (w Window) Instant(t time.Duration) string { return instant(t, max(t, w.End()), w.Cell()) }

// instant writes t in the unit that suits scale, with the digits that resolution needs.
// A duration's three figures will not do for a point a microsecond from the next.
func instant(t, scale, resolution time.Duration) string {
	if t == 0 {
		return "0"
	}
	unit, name := time.Second, " s"
	if scale < time.Millisecond {
		unit, name = time.Microsecond, " µs"
	} else if scale < time.Second {
		unit, name = time.Millisecond, " ms"
	}
	digits := 0
	for u := unit; u > resolution && u > 1; u /= 10 {
		digits++
	}
	return strconv.FormatFloat(float64(t)/float64(unit), 'f', digits, 64) + name
}
