// Package plot draws a scatter plot as an SVG.
package plot

import (
	"fmt"
	"html"
	"io"
	"math"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/base/units"
)

// The frame, in pixels.
const (
	width, height = 760, 560
	left, right   = 70, 735
	top, bottom   = 80, 505
)

// Colours is Okabe and Ito's palette, which readers with any colour vision can tell apart.
var Colours = []string{"#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"}

// Scatter is a plot. Later series are drawn over earlier ones.
type Scatter struct {
	Title  string
	X, Y   Axis
	Series []Series
	Band   float64 // if not 0, the line y = x is drawn, and this relative error round it; X and Y then have the same range
}

// Series is the points of one colour.
type Series struct {
	Name, Colour string
	Size         int // of a dot, in pixels
	Points       []Point
}

// Point is a dot. A browser shows its label under the pointer.
type Point struct {
	X, Y  float64
	Label string
}

func escape(s string) string { return html.EscapeString(text.Printable(s)) }

func (s *Scatter) x(v float64) int { return left + int(math.Round(s.X.share(v)*(right-left))) }
func (s *Scatter) y(v float64) int { return bottom - int(math.Round(s.Y.share(v)*(bottom-top))) }

// WriteSVG draws the plot.
func (s *Scatter) WriteSVG(w io.Writer) error {
	var b strings.Builder
	s.frame(&b)
	beyond, x, y := 0, left, 46
	legend := func(colour, words string) {
		need := 7*text.Width(words) + 14
		if x+need > right && x > left {
			x, y = left, y+18
		}
		fmt.Fprintf(&b, `<text x="%d" y="%d" fill="%s">%s</text>`+"\n", x, y, colour, escape(words))
		x += need
	}
	for _, series := range s.Series {
		if len(series.Points) > 0 {
			beyond += s.dots(&b, series)
			legend(series.Colour, "● "+series.Name)
		}
	}
	if beyond > 0 {
		legend("#24292f", units.Int(beyond)+" more lie beyond the frame")
	}
	_, err := io.WriteString(w, b.String()+"</svg>\n")
	return err
}

func (s *Scatter) frame(b io.Writer) {
	fmt.Fprintf(b, `<svg xmlns="http://www.w3.org/2000/svg" class="pipec" viewBox="0 0 %[1]d %[2]d" width="%[1]d" height="%[2]d" font-family="sans-serif" font-size="12" fill="#24292f">
<rect width="%[1]d" height="%[2]d" fill="#fff"/><text x="%[3]d" y="24" font-size="15">%[4]s</text>
<text x="%[5]d" y="%[6]d" text-anchor="middle">%[7]s</text><text transform="translate(18 %[8]d) rotate(-90)" text-anchor="middle">%[9]s</text>
`, width, height, left, escape(s.Title), (left+right)/2, height-12, escape(s.X.label), (top+bottom)/2, escape(s.Y.label))
	for _, t := range s.X.ticks {
		fmt.Fprintf(b, `<path d="M%[1]d %[2]dV%[3]d" stroke="#e1e4e8"/><text x="%[1]d" y="%[4]d" text-anchor="middle">%.6[5]g</text>`+"\n", s.x(t), top, bottom, bottom+18, t)
	}
	for _, t := range s.Y.ticks {
		fmt.Fprintf(b, `<path d="M%[1]d %[2]dH%[3]d" stroke="#e1e4e8"/><text x="%[4]d" y="%[2]d" dy="4" text-anchor="end">%.6[5]g</text>`+"\n", left, s.y(t), right, left-8, t)
	}
	if low, high := s.X.low, s.X.high; s.Band > 0 {
		fmt.Fprintf(b, `<path d="M%d %dV%dL%d %dH%dV%dL%d %dZ" fill="#888" fill-opacity=".18"/><path d="M%[1]d %[2]dL%[6]d %[5]d" stroke="#888"/>`+"\n",
			left, bottom, s.y(low*(1+s.Band)), s.x(high/(1+s.Band)), top, right, s.y(high*(1-s.Band)), s.x(low/(1-s.Band)), bottom)
	}
}

// dots draws a series and counts the points beyond the frame. Of points without a label it draws
// one for each 2 × 2 pixels, which bounds the file's size.
func (s *Scatter) dots(b io.Writer, series Series) (beyond int) {
	fmt.Fprintf(b, `<g stroke="%s" stroke-width="%d" stroke-linecap="round" stroke-opacity=".75">`, series.Colour, series.Size)
	var plain strings.Builder
	drawn := map[[2]int]bool{}
	for _, p := range series.Points {
		x, y := s.x(p.X), s.y(p.Y)
		switch cell := [2]int{x / 2, y / 2}; {
		case p.X > s.X.high || p.Y > s.Y.high:
			beyond++
		case p.Label != "":
			fmt.Fprintf(b, `<path d="M%d %dh0"><title>%s</title></path>`+"\n", x, y, escape(p.Label))
		case !drawn[cell]:
			drawn[cell] = true
			fmt.Fprintf(&plain, "M%d %dh0", x, y)
		}
	}
	fmt.Fprintf(b, `<path d="%s"/></g>`+"\n", plain.String())
	return beyond
}
