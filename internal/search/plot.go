package search

import (
	"fmt"
	"html"
	"io"
	"math"
	"slices"
	"strings"

	"github.com/pipec-dev/pipec/internal/text"
	"github.com/pipec-dev/pipec/internal/units"
)

// The plot's frame, in pixels.
const (
	plotWidth, plotHeight = 760, 460
	left, right           = 70, 735
	top, bottom           = 60, 405
)

// writeSVG plots each evaluated candidate's step time: against its parameters
// where the sweep changes those, and otherwise against its memory.
func (r *Result) writeSVG(w io.Writer) error {
	entries := slices.DeleteFunc(slices.Clone(r.search.entries), func(e entry) bool { return !e.weighed || e.out == excluded })
	byParams := slices.ContainsFunc(entries, func(e entry) bool { return e.params != entries[0].params })
	label, across := "peak memory (GiB)", func(_ int64, f *Figures) float64 { return float64(f.PeakMemoryBytes) / (1 << 30) }
	if byParams {
		label, across = "parameters (billions)", func(params int64, _ *Figures) float64 { return float64(params) / 1e9 }
	}
	var xs, ys []float64
	for _, e := range entries {
		xs, ys = append(xs, across(e.params.Total, &e.Figures)), append(ys, e.StepTimeS)
	}
	for _, row := range r.Results {
		xs, ys = append(xs, across(row.Params.Total, &row.Figures)), append(ys, row.StepTimeS)
	}
	x, y := newScale(xs, left, right), newScale(ys, bottom, top)

	var b strings.Builder
	fmt.Fprintf(&b, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %[1]d %[2]d" width="%[1]d" height="%[2]d" font-family="sans-serif" font-size="12" fill="#24292f">
<rect width="%[1]d" height="%[2]d" fill="#fff"/><text x="%[3]d" y="24" font-size="15">%[4]s: %[5]s candidates</text>
<text x="%[3]d" y="44"><tspan fill="#0969da">● fits</tspan><tspan dx="14" fill="#8c959f">● does not fit</tspan><tspan dx="14" fill="#cf222e">● the best, compiled in full</tspan></text>
<text x="%[6]d" y="%[7]d" text-anchor="middle">%[8]s</text><text transform="translate(18 %[9]d) rotate(-90)" text-anchor="middle">step time (s)</text>
`, plotWidth, plotHeight, left, html.EscapeString(text.Printable(r.Name)), units.Int(len(entries)), (left+right)/2, plotHeight-12, label, (top+bottom)/2)
	for _, t := range x.ticks() {
		fmt.Fprintf(&b, `<path d="M%[1]d %[2]dV%[3]d" stroke="#e1e4e8"/><text x="%[1]d" y="%[4]d" text-anchor="middle">%.6[5]g</text>`+"\n", x.at(t), top, bottom, bottom+18, t)
	}
	for _, t := range y.ticks() {
		fmt.Fprintf(&b, `<path d="M%[1]d %[2]dH%[3]d" stroke="#e1e4e8"/><text x="%[4]d" y="%[2]d" dy="4" text-anchor="end">%.6[5]g</text>`+"\n", left, y.at(t), right, left-8, t)
	}
	for _, fits := range []bool{false, true} {
		drawn := map[[2]int]bool{} // a dot a pixel, however many candidates
		b.WriteString(`<path stroke-width="4" stroke-linecap="round" stroke-opacity=".6" stroke="` + map[bool]string{false: "#8c959f", true: "#0969da"}[fits] + `" d="`)
		for i, e := range entries {
			if at := [2]int{x.at(xs[i]), y.at(ys[i])}; e.Fits == fits && !drawn[at] && x.has(xs[i]) && y.has(ys[i]) {
				drawn[at] = true
				fmt.Fprintf(&b, "M%d %dh0", at[0], at[1])
			}
		}
		b.WriteString("\"/>\n")
	}
	for i, row := range r.Results {
		fmt.Fprintf(&b, `<circle cx="%d" cy="%d" r="4" fill="#cf222e"><title>%s</title></circle>`+"\n",
			x.at(xs[len(entries)+i]), y.at(ys[len(entries)+i]), html.EscapeString(text.Printable(strings.Join(row.sets, " "))))
	}
	_, err := io.WriteString(w, b.String()+"</svg>\n")
	return err
}

// scale maps a range with round ends to pixels.
type scale struct {
	low, high, step float64
	from, to        int
}

// newScale leaves out values over four times the median, which would squeeze the rest into a corner.
func newScale(values []float64, from, to int) scale {
	low, high := 0.0, 1.0
	if sorted := slices.Sorted(slices.Values(values)); len(sorted) > 0 {
		low, high = sorted[0], max(min(sorted[len(sorted)-1], 4*sorted[len(sorted)/2]), sorted[0]*1.01)
	}
	step := math.Pow(10, math.Floor(math.Log10((high-low)/8)))
	for _, factor := range []float64{2, 2.5, 2} {
		if (high-low)/step > 8 {
			step *= factor
		}
	}
	return scale{math.Floor(low/step) * step, math.Ceil(high/step) * step, step, from, to}
}

func (s scale) has(v float64) bool { return v <= s.high }

func (s scale) at(v float64) int {
	return s.from + int(math.Round((min(v, s.high)-s.low)/(s.high-s.low)*float64(s.to-s.from)))
}

func (s scale) ticks() (ticks []float64) {
	for i := 0.0; s.low+i*s.step <= s.high+s.step/2; i++ {
		ticks = append(ticks, s.low+i*s.step)
	}
	return ticks
}
