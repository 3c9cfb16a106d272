package search

import (
	"fmt"
	"html"
	"io"
	"math"
	"slices"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/base/units"
)

// The plot's frame, in pixels.
const (
	plotWidth, plotHeight = 760, 460
	left, right           = 70, 735
	top, bottom           = 60, 405
)

// The colours of the dots.
const fitsColour, overColour, bestColour, ownColour = "#0969da", "#8c959f", "#cf222e", "#1f2328"

// point is a candidate, as the plot needs it.
type point struct {
	*Figures
	params int64
	value  float64 // of the only key swept, if that is a number
}

// quantity is what an axis shows.
type quantity struct {
	label string
	of    func(point) float64
}

// quantities picks the axes. Across is the only key swept, or else the parameters if they
// change, or else the memory. Up is the step time, or the throughput if a step's tokens change.
func (r *Result) quantities(points []point) (across, up quantity) {
	varies := func(of func(point) float64) bool {
		return slices.ContainsFunc(points, func(p point) bool { return math.Abs(of(p)-of(points[0])) > 1e-6*of(p) })
	}
	across = quantity{"parameters (billions)", func(p point) float64 { return float64(p.params) / 1e9 }}
	if vary := r.search.Vary; len(vary) == 1 && !slices.ContainsFunc(points, func(p point) bool { return math.IsNaN(p.value) }) {
		across = quantity{vary[0].Key, func(p point) float64 { return p.value }}
	} else if !varies(across.of) {
		across = quantity{"peak memory (GiB)", func(p point) float64 { return float64(p.PeakMemoryBytes) / (1 << 30) }}
	}
	if varies(func(p point) float64 { return p.TokensPerS * p.StepTimeS }) {
		return across, quantity{"thousand tokens a second", func(p point) float64 { return p.TokensPerS / 1e3 }}
	}
	return across, quantity{"step time (s)", func(p point) float64 { return p.StepTimeS }}
}

func newPoint(f *Figures, params int64, values []string) point {
	p := point{f, params, math.NaN()}
	if len(values) == 1 {
		if x, err := number(values[0]); err == nil {
			p.value = x
		}
	}
	return p
}

// plot is an SVG under construction.
type plot struct {
	strings.Builder
	across, up quantity
	x, y       scale
	legend     string
	beyond     int // points outside the frame
}

// writeSVG plots each evaluated candidate, the best, and the job as it is.
func (r *Result) writeSVG(w io.Writer) error {
	var points, best, own []point
	for i := range r.search.entries {
		if e := &r.search.entries[i]; e.weighed && e.out != excluded {
			figures := &e.Figures
			if e.row != nil {
				figures = &e.row.Figures
			}
			points = append(points, newPoint(figures, e.total, r.search.space.values(e.index)))
		}
	}
	for _, row := range r.Results {
		best = append(best, newPoint(&row.Figures, row.Params.Total, row.values))
	}
	p := new(plot)
	if p.across, p.up = r.quantities(points); r.Own != nil {
		own = []point{newPoint(&r.Own.Figures, r.Own.Params.Total, []string{r.Own.value(0, r.search.space.keys()[0], false)})}
		own = slices.DeleteFunc(own, func(x point) bool { return math.IsNaN(p.across.of(x)) })
	}
	all := slices.Concat(points, best, own)
	p.x, p.y = newScale(all, p.across, len(r.search.Vary) == 1, left, right), newScale(all, p.up, len(r.search.Vary) == 1, bottom, top)
	p.frame(fmt.Sprintf("%s: %s of %s candidates", r.Name, units.Int(len(points)), units.Int(r.Candidates)))
	size := 7 - min(4, int(math.Log10(float64(len(points)+1))))
	p.dots(slices.DeleteFunc(slices.Clone(points), func(x point) bool { return x.Fits }), "does not fit", overColour, size)
	p.dots(slices.DeleteFunc(points, func(x point) bool { return !x.Fits }), "fits", fitsColour, size)
	p.dots(own, "the job as it is", ownColour, 12)
	p.dots(best, "the best, compiled in full", bestColour, 8)
	if p.beyond > 0 {
		p.legend += fmt.Sprintf(`<tspan dx="16">%s more lie beyond the frame</tspan>`, units.Int(p.beyond))
	}
	_, err := fmt.Fprintf(w, `%s<text x="%d" y="44">%s</text>`+"\n</svg>\n", p.String(), left-16, p.legend)
	return err
}

func (p *plot) frame(title string) {
	safe := func(s string) string { return html.EscapeString(text.Printable(s)) }
	fmt.Fprintf(p, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %[1]d %[2]d" width="%[1]d" height="%[2]d" font-family="sans-serif" font-size="12" fill="#24292f">
<rect width="%[1]d" height="%[2]d" fill="#fff"/><text x="%[3]d" y="24" font-size="15">%[4]s</text>
<text x="%[5]d" y="%[6]d" text-anchor="middle">%[7]s</text><text transform="translate(18 %[8]d) rotate(-90)" text-anchor="middle">%[9]s</text>
`, plotWidth, plotHeight, left, safe(title), (left+right)/2, plotHeight-12, safe(p.across.label), (top+bottom)/2, p.up.label)
	for _, t := range p.x.ticks() {
		fmt.Fprintf(p, `<path d="M%[1]d %[2]dV%[3]d" stroke="#e1e4e8"/><text x="%[1]d" y="%[4]d" text-anchor="middle">%.6[5]g</text>`+"\n", p.x.at(t), top, bottom, bottom+18, t)
	}
	for _, t := range p.y.ticks() {
		fmt.Fprintf(p, `<path d="M%[1]d %[2]dH%[3]d" stroke="#e1e4e8"/><text x="%[4]d" y="%[2]d" dy="4" text-anchor="end">%.6[5]g</text>`+"\n", left, p.y.at(t), right, left-8, t)
	}
}

// dots draws at most one for each 2 × 2 pixels, however many points there are.
func (p *plot) dots(points []point, name, colour string, size int) {
	if len(points) == 0 {
		return
	}
	p.legend += fmt.Sprintf(`<tspan dx="16" fill="%s">● %s</tspan>`, colour, name)
	fmt.Fprintf(p, `<path stroke="%s" stroke-width="%d" stroke-linecap="round" stroke-opacity=".75" d="`, colour, size)
	drawn := map[[2]int]bool{}
	for _, at := range points {
		across, up := p.across.of(at), p.up.of(at)
		if x, y := p.x.at(across), p.y.at(up); across > p.x.high || up > p.y.high {
			p.beyond++
		} else if cell := [2]int{x / 2, y / 2}; !drawn[cell] {
			drawn[cell] = true
			fmt.Fprintf(p, "M%d %dh0", x, y)
		}
	}
	p.WriteString("\"/>\n")
}

// scale maps a range with round ends to pixels.
type scale struct {
	low, high, step float64
	from, to        int
}

// newScale leaves out values over four times the median, which would squeeze the rest into a corner, unless all are wanted.
func newScale(points []point, q quantity, all bool, from, to int) scale {
	values := make([]float64, len(points))
	for i, p := range points {
		values[i] = q.of(p)
	}
	low, high := 0.0, 1.0
	if slices.Sort(values); len(values) > 0 {
		if low, high = values[0], values[len(values)-1]; !all {
			high = min(high, 4*values[len(values)/2])
		}
		high = max(high, low+math.Abs(low)/100+1e-9)
	}
	step := math.Pow(10, math.Floor(math.Log10((high-low)/8)))
	for _, factor := range []float64{2, 2.5, 2} {
		if (high-low)/step > 8 {
			step *= factor
		}
	}
	return scale{math.Floor(low/step) * step, math.Ceil(high/step) * step, step, from, to}
}

func (s scale) at(v float64) int {
	return s.from + int(math.Round((v-s.low)/(s.high-s.low)*float64(s.to-s.from)))
}

func (s scale) ticks() (ticks []float64) {
	for i := 0.0; s.low+i*s.step <= s.high+s.step/2; i++ {
		ticks = append(ticks, s.low+i*s.step)
	}
	return ticks
}
