// Package paint is a grid of styled cells, and the theme that colours it.
package paint

import (
	"strings"
	"unicode/utf8"

	"github.com/charmbracelet/x/ansi"

	"github.com/pipec-dev/pipec/internal/base/text"
)

// Style is how a cell looks.
type Style struct {
	Ink, On       Ink // foreground and background
	Bold, Reverse bool
}

// Cell is one place on the screen. The cell after a wide character has no Glyph.
type Cell struct {
	Glyph string
	Style
}

// Row is a line of cells, or a part of one.
type Row []Cell

// Canvas is rows of equal width. Nothing can be drawn outside it, so a frame never wraps.
type Canvas []Row

// New returns a blank canvas.
func New(width, height int) Canvas {
	width, height = max(width, 0), max(height, 0)
	cells := make(Row, width*height)
	cells.Fill(" ", Style{})
	c := make(Canvas, height)
	for y := range c {
		c[y] = cells[y*width : (y+1)*width : (y+1)*width]
	}
	return c
}

// Columns returns the part of the canvas from column from up to column to.
func (c Canvas) Columns(from, to int) Canvas {
	part := make(Canvas, len(c))
	for y, row := range c {
		part[y] = row[from:to]
	}
	return part
}

// Width is the number of columns.
func (c Canvas) Width() int {
	if len(c) == 0 {
		return 0
	}
	return len(c[0])
}

// Put writes lines from the top, as many as fit.
func (c Canvas) Put(lines ...Line) {
	for y, line := range lines[:min(len(lines), len(c))] {
		c[y].Put(line)
	}
}

// Fill sets every cell.
func (r Row) Fill(glyph string, s Style) {
	for x := range r {
		r[x] = Cell{glyph, s}
	}
}

// Put writes a line from the left, ends it with an ellipsis if it is too long, and
// returns the rest of the row.
func (r Row) Put(line Line) Row {
	x := 0
	for _, run := range line {
		for s := run.text; s != ""; {
			glyph, width := firstGlyph(s)
			s = s[len(glyph):]
			if x+width > len(r) {
				r.ellipsis(x, run.style)
				return nil
			}
			for i := range width {
				r[x+i] = Cell{glyph, run.style}
				glyph = ""
			}
			x += width
		}
	}
	return r[x:]
}

func (r Row) ellipsis(x int, s Style) {
	x = min(x, len(r)-1)
	if x < 0 {
		return
	}
	if r[x].Glyph == "" && x > 0 {
		r[x-1].Glyph = " "
	}
	r[x] = Cell{"…", s}
}

// PutRight writes a line against the right edge, and returns the row before it.
func (r Row) PutRight(line Line) Row {
	x := max(len(r)-line.Width(), 0)
	r[x:].Put(line)
	return r[:x]
}

func firstGlyph(s string) (glyph string, width int) {
	if s[0] < utf8.RuneSelf && (len(s) == 1 || s[1] < utf8.RuneSelf) {
		return s[:1], 1
	}
	return ansi.FirstGraphemeCluster(s, ansi.WcWidth)
}

// Render returns the canvas as text with the theme's escape sequences, and no final newline.
func (c Canvas) Render(t *Theme) string {
	var b strings.Builder
	b.Grow(len(c) * c.Width() * 4)
	for y, row := range c {
		if y > 0 {
			b.WriteByte('\n')
		}
		for len(row) > 0 && row[len(row)-1].Glyph == " " && t.open(row[len(row)-1].Style) == "" {
			row = row[:len(row)-1]
		}
		for len(row) > 0 {
			n := row.sameStyle()
			opening := t.open(row[0].Style)
			b.WriteString(opening)
			for _, cell := range row[:n] {
				b.WriteString(cell.Glyph)
			}
			if opening != "" {
				b.WriteString(ansi.ResetStyle)
			}
			row = row[n:]
		}
	}
	return b.String()
}

// sameStyle counts the cells that start the row in one style.
func (r Row) sameStyle() int {
	n := 1
	for n < len(r) && r[n].Style == r[0].Style {
		n++
	}
	return n
}

// Line is styled text. All text reaches a canvas through Add, which makes control
// characters visible, so a name from a user's file cannot drive the terminal.
type Line []run

type run struct {
	text  string
	style Style
}

// Text starts a line in one ink.
func Text(ink Ink, s string) Line { return Line{}.In(ink, s) }

// Bold starts a line in bold.
func Bold(s string) Line { return Line{}.Add(Style{Bold: true}, s) }

// Add appends styled text.
func (l Line) Add(style Style, s string) Line { return append(l, run{text.Printable(s), style}) }

// In appends text in one ink.
func (l Line) In(ink Ink, s string) Line { return l.Add(Style{Ink: ink}, s) }

// Then appends another line.
func (l Line) Then(next Line) Line { return append(l, next...) }

// Width is the number of cells that the line takes.
func (l Line) Width() (width int) {
	for _, run := range l {
		width += ansi.StringWidthWc(run.text)
	}
	return width
}

// Wrap breaks the line into lines of at most width cells, at spaces where it can.
func (l Line) Wrap(width int) []Line {
	if l.Width() <= width {
		return []Line{l}
	}
	lines, used := []Line{nil}, 0
	for _, r := range l {
		for _, word := range words(r.text, width) {
			if need := ansi.StringWidthWc(strings.TrimSuffix(word, " ")); used > 0 && need > 0 && used+need > width {
				lines, used = append(lines, nil), 0
			}
			used += ansi.StringWidthWc(word)
			if used > width {
				word = strings.TrimSuffix(word, " ")
			}
			lines[len(lines)-1] = append(lines[len(lines)-1], run{word, r.style})
		}
	}
	return lines
}

// words splits text after each space, and a word that is wider than a line into pieces that fit.
func words(text string, width int) (list []string) {
	for word := range strings.SplitAfterSeq(text, " ") {
		list = append(list, strings.Split(ansi.HardwrapWc(word, max(width, 2), true), "\n")...)
	}
	return list
}
