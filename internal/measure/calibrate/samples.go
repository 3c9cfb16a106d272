package calibrate

import (
	"cmp"
	"math"
	"strconv"

	"github.com/pipec-dev/pipec/internal/measure/fit"
	"github.com/pipec-dev/pipec/ir/spec"
)

// sample is some runs of equal ops: the seconds that they took together, and that the model gives them.
type sample struct {
	phase, unit        string
	count              int
	measured, modelled float64
	latency            float64 // the part of modelled that does not grow with a transfer's size
	spread             float64 // the summed distance of the runs from their mean
}

// scaled returns rule with the scale that makes the samples add up to what was measured.
// Its residual is what the scale leaves of each sample's error, or of its runs' spread, over their total.
func scaled(rule spec.CostRule, samples ...sample) spec.CostRule {
	var measured, modelled, off float64
	for _, s := range samples {
		measured, modelled, rule.Samples = measured+s.measured, modelled+s.modelled, rule.Samples+s.count
	}
	rule.Scale = tidy(measured / modelled)
	for _, s := range samples {
		off += max(math.Abs(rule.Scale*s.modelled-s.measured), s.spread)
	}
	rule.Residual = residual(off / measured)
	return rule
}

// tidy keeps four figures of a scale, within what a costs file may hold.
func tidy(scale float64) float64 {
	if math.IsNaN(scale) {
		return 1
	}
	scale, _ = strconv.ParseFloat(strconv.FormatFloat(min(max(scale, 1e-6), 1e6), 'g', 4, 64), 64)
	return scale
}

func residual(ratio float64) float64 {
	if math.IsNaN(ratio) || math.IsInf(ratio, 0) {
		return 0
	}
	return math.Round(ratio*1e3) / 1e3
}

// groupBy sorts things into groups of equal key, in the order in which the keys first come.
func groupBy[T any, K comparable](things []T, key func(T) K) (groups [][]T) {
	index := map[K]int{}
	for _, t := range things {
		k := key(t)
		if _, ok := index[k]; !ok {
			index[k], groups = len(groups), append(groups, nil)
		}
		groups[index[k]] = append(groups[index[k]], t)
	}
	return groups
}

// transferRule fits a latency and a bandwidth to transfers of one kind, each size counting alike.
// Where the sizes show only one of them, the other stays the model's.
func (c *calibration) transferRule(rule spec.CostRule, samples []sample) spec.CostRule {
	const shows = 0.3 // the share of a transfer's time at which a term can be measured
	var latency, moving, ones, rest, restOfMoving []float64
	var showsLatency, showsBandwidth bool
	for _, s := range samples {
		l, m := s.latency/s.measured, (s.modelled-s.latency)/s.measured
		latency, moving, ones = append(latency, l), append(moving, m), append(ones, 1)
		rest, restOfMoving = append(rest, 1-l), append(restOfMoving, 1-m)
		showsLatency, showsBandwidth = showsLatency || s.latency > shows*s.modelled, showsBandwidth || s.latency < (1-shows)*s.modelled
		rule.Samples += s.count
	}
	what := rule.Kind + " " + spanWords[rule.Span]
	both, bandwidth, delay := fit.Columns([][]float64{latency, moving}, ones), fit.Columns([][]float64{moving}, rest), fit.Columns([][]float64{latency}, restOfMoving)
	switch {
	case showsLatency && showsBandwidth && both != nil && min(both[0], both[1]) > 0:
		rule.LatencyScale, rule.Scale = tidy(both[0]), tidy(both[1])
	case !showsLatency && bandwidth != nil && bandwidth[0] > 0:
		rule.Scale = tidy(bandwidth[0])
		c.undetermined("the latency of %s: no measured size is small enough to show it", what)
	case !showsBandwidth && delay != nil && delay[0] > 0:
		rule.LatencyScale = tidy(delay[0])
		c.undetermined("the bandwidth of %s: no measured size is large enough to show it", what)
	default:
		rule.Scale = scaled(spec.CostRule{}, samples...).Scale
		rule.LatencyScale = rule.Scale
		c.undetermined("the latency and the bandwidth of %s apart: one factor scales both", what)
	}
	off := 0.0
	for i := range samples {
		off += math.Abs(cmp.Or(rule.LatencyScale, 1)*latency[i] + cmp.Or(rule.Scale, 1)*moving[i] - 1)
	}
	rule.Residual = residual(off / float64(len(samples)))
	return rule
}
