package validate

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

// The plot's measures, in pixels.
const (
	margin = 64
	side   = 520
	top    = 48
)

// band is the error that the plot shades.
const band = 0.1

// palette is Okabe and Ito's, which readers with any colour vision can tell apart.
var palette = []string{"#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"}

// scale is a logarithmic axis of seconds.
type scale struct{ low, high float64 }

func (s scale) share(seconds float64) float64 {
	return math.Log(seconds/s.low) / math.Log(s.high/s.low)
}
func (s scale) x(seconds float64) float64 { return margin + side*s.share(seconds) }
func (s scale) y(seconds float64) float64 { return top + side*(1-s.share(seconds)) }

// ticks returns round times: 1, 2 and 5 of each decade, or only the first if there are many.
func (s scale) ticks() (ticks []float64) {
	steps := []float64{1, 2, 5}
	if s.high/s.low > 1e4 {
		steps = steps[:1]
	}
	for e := int(math.Floor(math.Log10(s.low))); math.Pow10(e) <= s.high; e++ {
		for _, step := range steps {
			if t := step * math.Pow10(e); t >= s.low && t <= s.high {
				ticks = append(ticks, t)
			}
		}
	}
	return ticks
}

// Plot draws predicted against measured step times as an SVG, with a colour for each device.
func (r *Result) Plot(w io.Writer) error {
	s := scale{math.Inf(1), 0}
	var devices []string
	for _, run := range r.Runs {
		s = scale{min(s.low, run.MeasuredS/1.6, run.PredictedS/1.6), max(s.high, run.MeasuredS*1.6, run.PredictedS*1.6)}
		devices = append(devices, run.Device)
	}
	slices.Sort(devices)
	devices = slices.Compact(devices)

	var b strings.Builder
	add := func(format string, args ...any) { fmt.Fprintf(&b, format+"\n", args...) }
	escape := func(name string) string { return html.EscapeString(text.Printable(name)) }
	add(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" font-family="sans-serif" font-size="13">`, margin+side+24, top+side+56)
	add(`<rect width="100%%" height="100%%" fill="#fff"/>`)
	add(`<text x="%d" y="28" font-size="15">Step time: median error %s, mean %s. The band is ±%.0f%%.</text>`,
		margin, units.Percent(r.MedianErrorRatio), units.Percent(r.MeanErrorRatio), 100*band)
	s.frame(add)
	for _, run := range r.Runs {
		add(`<circle cx="%.1f" cy="%.1f" r="3.5" fill="%s" fill-opacity=".75"><title>%s: %s</title></circle>`, s.x(run.MeasuredS), s.y(run.PredictedS),
			palette[slices.Index(devices, run.Device)%len(palette)], escape(run.Name), units.Change(run.ErrorRatio))
	}
	for i, device := range devices {
		y := top + 20*(i+1)
		add(`<circle cx="%d" cy="%d" r="4.5" fill="%s"/><text x="%d" y="%d">%s</text>`, margin+18, y, palette[i%len(palette)], margin+30, y+4, escape(device))
	}
	add(`</svg>`)
	_, err := io.WriteString(w, b.String())
	return err
}

// frame draws the axes, the line of no error and the band round it.
func (s scale) frame(add func(string, ...any)) {
	for _, t := range s.ticks() {
		add(`<path d="M%.1f %dv%dM%d %.1fh%d" stroke="#eee"/>`, s.x(t), top, side, margin, s.y(t), side)
		add(`<text x="%.1f" y="%d" text-anchor="middle">%.3g</text><text x="%d" y="%.1f" text-anchor="end">%.3[3]g</text>`, s.x(t), top+side+18, t, margin-6, s.y(t)+4)
	}
	left, right, bottom := margin, margin+side, top+side
	add(`<path d="M%d %dV%.1fL%.1f %dH%dV%.1fL%.1f %dZ" fill="#888" fill-opacity=".18"/>`,
		left, bottom, s.y(s.low*(1+band)), s.x(s.high/(1+band)), top, right, s.y(s.high*(1-band)), s.x(s.low/(1-band)), bottom)
	add(`<path d="M%d %dL%d %dH%[1]dV%[2]dH%[3]dV%[4]d" fill="none" stroke="#888"/>`, left, bottom, right, top)
	add(`<text x="%d" y="%d" text-anchor="middle">measured, seconds</text>`, margin+side/2, bottom+42)
	add(`<text transform="translate(18 %d) rotate(-90)" text-anchor="middle">predicted, seconds</text>`, top+side/2)
}
