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
	if r.Memory != nil {
		rows[0] = append(rows[0], "memory", "measured", "error")
	}
	var tooBig, unscored bool
	for _, run := range r.Runs {
		name := text.Printable(run.Name)
		if !run.Fits {
			name, tooBig = name+" *", true
		}
		if len(run.NotStated) > 0 {
			name, unscored = name+" ?", true
		}
		row := []string{name, units.Int(run.Devices) + " × " + text.Printable(run.Device), "-", units.Seconds(run.PredictedS), "-"}
		if run.MeasuredS > 0 {
			row[2], row[4] = units.Seconds(run.MeasuredS), units.Change(run.ErrorRatio)
		}
		measured, errs := run.memory()
		for k, kind := range memoryKinds {
			if measured[k] > 0 && r.Memory != nil {
				rows, row = append(rows, append(row, kind, units.Bytes(int64(measured[k])), units.Change(errs[k]))), make([]string, len(row))
			}
		}
		if row[0] != "" {
			rows = append(rows, row)
		}
	}
	out := text.Columns("", 1, rows...)
	if tooBig {
		out += "* predicted not to fit in memory\n"
	}
	if unscored {
		out += "? in no score: the run did something that its job cannot state\n"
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
	rows := [][]string{{"Step error", "runs", "median", "mean", "worst", "plan pairs in order"}, row("pipec", r.TimedRuns, r.Score)}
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
	if r.Memory != nil {
		memory := [][]string{{"Memory error", "runs", "median", "mean"}}
		for _, m := range r.Memory {
			memory = append(memory, []string{m.Kind, strconv.Itoa(m.Runs), units.Percent(m.MedianErrorRatio), units.Percent(m.MeanErrorRatio)})
		}
		out += "\n" + text.Columns("", 1, memory...)
	}
	return out
}
