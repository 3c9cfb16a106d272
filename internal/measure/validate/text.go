package validate

import (
	"fmt"
	"strconv"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/base/units"
)

// Text is a row for each run, and then the scores.
func (r *Result) Text() string {
	rows := [][]string{{"Run", "devices", "measured", "predicted", "error"}}
	if r.PeakRuns > 0 {
		rows[0] = append(rows[0], "peak", "predicted", "error")
	}
	var tooBig int
	for _, run := range r.Runs {
		name := text.Printable(run.Name)
		if !run.Fits {
			name, tooBig = name+" *", tooBig+1
		}
		row := []string{
			name, units.Int(run.Devices) + " × " + text.Printable(run.Device),
			units.Seconds(run.MeasuredS), units.Seconds(run.PredictedS), units.Change(run.ErrorRatio),
		}
		if run.MeasuredPeakBytes > 0 {
			row = append(row, units.Bytes(run.MeasuredPeakBytes), units.Bytes(run.PredictedPeakBytes), units.Change(run.PeakErrorRatio))
		}
		rows = append(rows, row)
	}
	out := text.Columns("", 1, rows...)
	if tooBig > 0 {
		out += "* predicted not to fit in memory with the device's reserve left free\n"
	}
	return out + "\n" + r.scores()
}

func (r *Result) scores() string {
	row := func(name string, runs int, s Score) []string {
		if runs == 0 {
			return []string{name, "0", "-", "-", "-", "-"}
		}
		pairs := "-"
		if s.Pairs > 0 {
			pairs = fmt.Sprintf("%d of %d", s.OrderedPairs, s.Pairs)
		}
		return []string{name, strconv.Itoa(runs), units.Percent(s.MedianErrorRatio), units.Percent(s.MeanErrorRatio), units.Percent(s.MaxErrorRatio), pairs}
	}
	rows := [][]string{{"Step error", "runs", "median", "mean", "worst", "plan pairs in order"}, row("pipec", len(r.Runs), r.Score)}
	for _, p := range r.Peers {
		rows = append(rows, row(text.Printable(p.Name), p.Runs, p.Peer), row("  pipec on those", p.Runs, p.Pipec))
	}
	out := text.Columns("", 1, rows...)
	if r.Misordered != nil {
		wrong := [][]string{{"Measured to be faster", "predicted to be faster"}}
		for _, pair := range r.Misordered {
			wrong = append(wrong, []string{text.Printable(pair[0]), text.Printable(pair[1])})
		}
		out += "\n" + text.Columns("", 2, wrong...)
	}
	if r.PeakRuns > 0 {
		out += fmt.Sprintf("\nPeak memory is %s off on average, where it was measured (%d of %d).\n", units.Percent(r.MeanPeakErrorRatio), r.PeakRuns, len(r.Runs))
	}
	return out
}
