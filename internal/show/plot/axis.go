package plot

import "math"

// Axis is a range of values, with round ones marked.
type Axis struct {
	label     string
	low, high float64
	log       bool
	ticks     []float64
}

// Linear returns an axis with round ends that holds low to high.
func Linear(label string, low, high float64) Axis {
	high = max(high, low+math.Abs(low)/100+1e-9)
	step := math.Pow(10, math.Floor(math.Log10((high-low)/8)))
	for _, factor := range []float64{2, 2.5, 2} {
		if (high-low)/step > 8 {
			step *= factor
		}
	}
	a := Axis{label: label, low: math.Floor(low/step) * step, high: math.Ceil(high/step) * step}
	for i := 0.0; a.low+i*step <= a.high+step/2; i++ {
		a.ticks = append(a.ticks, a.low+i*step)
	}
	return a
}

// Log returns a logarithmic axis. It marks 1, 2 and 5 of each decade, or only 1 if there are many decades.
func Log(label string, low, high float64) Axis {
	a, steps := Axis{label: label, low: low, high: high, log: true}, []float64{1, 2, 5}
	if high/low > 1e4 {
		steps = steps[:1]
	}
	for e := int(math.Floor(math.Log10(low))); math.Pow10(e) <= high; e++ {
		for _, step := range steps {
			if t := step * math.Pow10(e); t >= low && t <= high {
				a.ticks = append(a.ticks, t)
			}
		}
	}
	return a
}

// share is how far along the axis a value lies, from 0 to 1.
func (a Axis) share(v float64) float64 {
	if a.log {
		return math.Log(v/a.low) / math.Log(a.high/a.low)
	}
	return (v - a.low) / (a.high - a.low)
}
