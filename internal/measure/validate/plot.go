package validate

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"

	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/internal/show/plot"
)

// band is the error that the plot shades.
const band = 0.1

// Plot draws predicted against measured step times as an SVG, with a colour for each device.
func (r *Result) Plot(w io.Writer) error {
	if r.TimedRuns == 0 {
		return errors.New("there is nothing to plot: no run has a step time that counts")
	}
	low, high := math.Inf(1), 0.0
	byDevice := map[string][]plot.Point{}
	for _, run := range r.Runs {
		if !run.timed() {
			continue
		}
		low, high = min(low, run.MeasuredS/1.6, run.PredictedS/1.6), max(high, run.MeasuredS*1.6, run.PredictedS*1.6)
		byDevice[run.Device] = append(byDevice[run.Device], plot.Point{X: run.MeasuredS, Y: run.PredictedS, Label: run.Name + ": " + units.Change(run.ErrorRatio)})
	}
	p := plot.Scatter{
		Title: fmt.Sprintf("Step time: median error %s, mean %s. The band is ±%.0f%%.", units.Percent(r.MedianErrorRatio), units.Percent(r.MeanErrorRatio), 100*band),
		X:     plot.Log("measured, seconds", low, high), Y: plot.Log("predicted, seconds", low, high), Band: band,
	}
	for i, device := range slices.Sorted(maps.Keys(byDevice)) {
		p.Series = append(p.Series, plot.Series{Name: device, Colour: plot.Colours[i%len(plot.Colours)], Size: 7, Points: byDevice[device]})
	}
	return p.WriteSVG(w)
}
