package search

import (
	"fmt"
	"io"
	"math"
	"slices"

	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/internal/show/plot"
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
	if vary := r.search.Vary; len(vary) == 1 && r.ByDevices != nil {
		across = quantity{"device-hours for a billion tokens", func(p point) float64 { return hoursPerBillion(p.Figures, int(p.value)) }}
	} else if len(vary) == 1 && !slices.ContainsFunc(points, func(p point) bool { return math.IsNaN(p.value) }) {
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

// writeSVG plots each evaluated candidate, the best, and the job as it is.
func (r *Result) writeSVG(w io.Writer) error {
	if r.decodes() {
		return r.plotBoth(w)
	}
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
	across, up := r.quantities(points)
	if r.Own != nil {
		own = []point{newPoint(&r.Own.Figures, r.Own.Params.Total, []string{r.Own.value(0, r.search.space.keys()[0], false)})}
		own = slices.DeleteFunc(own, func(x point) bool { return math.IsNaN(across.of(x)) })
	}
	series := func(name, colour string, size int, points []point) plot.Series {
		s := plot.Series{Name: name, Colour: colour, Size: size}
		for _, p := range points {
			s.Points = append(s.Points, plot.Point{X: across.of(p), Y: up.of(p)})
		}
		return s
	}
	all, whole := slices.Concat(points, best, own), len(r.search.Vary) == 1
	size := dotSize(len(points))
	p := plot.Scatter{
		Title: fmt.Sprintf("%s: %s of %s candidates", r.Name, units.Int(len(points)), units.Int(r.Candidates)),
		X:     across.axis(all, whole), Y: up.axis(all, whole),
		Series: []plot.Series{
			series("does not fit", overColour, size, slices.DeleteFunc(slices.Clone(points), func(x point) bool { return x.Fits })),
			series("fits", fitsColour, size, slices.DeleteFunc(slices.Clone(points), func(x point) bool { return !x.Fits })),
			series("the job as it is", ownColour, 12, own),
			series("the best, compiled in full", bestColour, 8, best),
		},
	}
	return p.WriteSVG(w)
}

// dotSize is the pixels in each of so many dots.
func dotSize(dots int) int { return 7 - min(4, int(math.Log10(float64(dots+1)))) }

// axis leaves out values over four times the median, which would squeeze the rest into a corner, unless the whole range is wanted.
func (q quantity) axis(points []point, whole bool) plot.Axis {
	if len(points) == 0 {
		return plot.Linear(q.label, 0, 1)
	}
	values := make([]float64, len(points))
	for i, p := range points {
		values[i] = q.of(p)
	}
	slices.Sort(values)
	high := values[len(values)-1]
	if !whole {
		high = min(high, 4*values[len(values)/2])
	}
	return plot.Linear(q.label, values[0], high)
}
