package search

import (
	"fmt"
	"slices"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/choice"
	"github.com/pipec-dev/pipec/internal/base/footprint"
	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/base/units"
)

// page is a result's text under construction.
type page struct {
	strings.Builder
	*Result
	width int
	path  string
	sets  []string
}

// Text is the result for people to read. The job's path and settings are for the commands that it suggests.
func (r *Result) Text(width int, path string, sets []string) string {
	p := &page{Result: r, width: max(width, 40), path: path, sets: sets}
	p.say("%s: %s candidates, %s evaluated, %s compiled in full", r.Name, units.Int(r.Candidates), units.Int(r.Evaluated), units.Int(r.Compiled))
	if r.Interrupted {
		p.say("Interrupted: these are the best so far. A step marked ~ is an estimate.")
	}
	p.WriteByte('\n')
	switch {
	case len(r.Results) > 0:
		p.best()
	case r.NearestMiss != nil:
		p.miss()
	default:
		p.say("No candidate is left.")
	}
	if len(r.FellOut) > 0 {
		p.WriteString("\nWhy the others fell out\n")
	}
	for _, f := range r.FellOut {
		if f.Example != "" {
			f.Reason += " (for one, " + f.Example + ")"
		}
		p.hang(fmt.Sprintf("%9s  ", units.Int(f.Count)), f.Reason)
	}
	return p.String()
}

func (p *page) say(format string, args ...any) { p.hang("", fmt.Sprintf(format, args...)) }

// hang writes words after a label, and wraps them under themselves.
func (p *page) hang(label, words string) {
	p.WriteString(text.Wrap(label, text.Printable(words), p.width))
}

func (p *page) best() {
	rows := p.Results
	if p.Own != nil && !slices.Contains(rows, p.Own) {
		rows = append(slices.Clip(rows), p.Own)
	}
	p.table(rows)
	p.WriteByte('\n')
	for _, note := range p.notes() {
		p.say("%s", note)
	}
	p.WriteByte('\n')
	p.command(p.Results[0])
	if len(p.ByDevices) > 1 {
		p.WriteString("\nTime against cost\n")
		p.table(p.ByDevices)
	} else if leaner := slices.DeleteFunc(slices.Clone(p.Front), func(row *Row) bool { return slices.Contains(rows, row) }); len(leaner) > 0 {
		p.WriteString("\nSlower, but with less memory\n")
		p.table(leaner)
	}
	p.decodeFront()
}

// notes are the paragraphs below the table of results.
func (p *page) notes() []string {
	return slices.DeleteFunc([]string{p.standing(), p.measurement(), p.legend()}, func(note string) bool { return note == "" })
}

// standing says how the job as it is compares with the best.
func (p *page) standing() string {
	own := p.Own
	if own == nil || own == p.Results[0] {
		return ""
	}
	if !own.Fits {
		return "The job as it is (own) does not fit."
	}
	gain := p.GainRatio
	switch {
	case p.contradicted():
		return "No gain is claimed, since the measured step contradicts the prediction."
	case p.measuredSpeed() > own.TokensPerS && gain <= 0:
		return "No row is predicted to beat the job's measured step, so no gain is claimed."
	case p.measuredSpeed() > own.TokensPerS:
		return "The best is predicted to have " + units.Percent(gain) + " more throughput than the job's measured run."
	case gain < 0:
		return "The best has " + units.Percent(-gain) + " less throughput than the job as it is (own)."
	case gain == 0:
		return "No candidate is faster than the job as it is (own)."
	}
	s := "The best has " + units.Percent(gain) + " more throughput than the job as it is (own). "
	switch {
	case p.OwnRank > 0:
		return s + fmt.Sprintf("Of the %s candidates that fit, %s beat it.", units.Int(p.fitting), units.Int(p.ahead))
	case p.Interrupted:
		return s
	}
	return s + fmt.Sprintf("At least %s candidates beat it; --every counts them all.", units.Int(p.ahead))
}

// measurement sets the job's measured step beside the prediction.
func (p *page) measurement() string {
	if p.MeasuredStepS == 0 || p.Own == nil {
		return ""
	}
	s := fmt.Sprintf("The job was measured at %s a step, and its prediction is %s.", units.Seconds(p.MeasuredStepS), units.Change(p.Own.StepTimeS/p.MeasuredStepS-1))
	if p.contradicted() {
		s += " That is outside the range, so the other rows are in doubt too: run pipec calibrate first."
	}
	return s
}

// legend explains the table, and says what the search has kept to.
func (p *page) legend() string {
	s := "Four real runs in five should fall in a row's range. Tokens/s and TFLOP/s are for one device."
	if slices.ContainsFunc(p.Results, func(row *Row) bool { return row.Level }) {
		s += fmt.Sprintf(" Rows marked = are level, within %.0f%%; the first is the simplest, or has more room.", 100*level)
	}
	if slices.ContainsFunc(p.Results, func(row *Row) bool { return row.Similar > 0 }) {
		s += " Alike counts plans that differ only in schedule, vpp or micro-batch, and are nearly as fast."
	}
	switch {
	case p.SkewMargin > 1 && p.Results[0].cramped:
		s += fmt.Sprintf(" The first row does not fit if routing is %g times as skewed as the job says.", p.SkewMargin)
	case p.SkewMargin > 1:
		s += fmt.Sprintf(" The plans found still fit if routing is %g times as skewed as the job says (passes.skew_margin).", p.SkewMargin)
	}
	if len(p.Held) > 0 {
		s += " Held: " + strings.Join(p.Held, ", ") + "."
	}
	return s
}

func (p *page) miss() {
	miss, device := p.NearestMiss, p.NearestMiss.job.Cluster.Device
	if room := footprint.Of(miss.job).Limit(); room <= 0 {
		p.say("Nothing fits. The nearest miss needs %s, and cluster.device.reserve, %s, leaves a device nothing for tensors:", miss.peak(), units.Bytes(footprint.Of(miss.job).Used(0)))
	} else if miss.PeakMemoryBytes > room {
		p.say("Nothing fits. The nearest miss needs %s, and a device has %s for tensors:", miss.peak(), units.Bytes(room))
	} else {
		p.say("Nothing fits. The nearest miss needs more than the %s that the host has for each device:", units.Bytes(device.HostMemory))
	}
	p.command(miss)
	p.WriteByte('\n')
	if row := p.SmallestCluster; row != nil {
		p.say("The smallest cluster found to do has %s devices, with %s at the peak:", units.Int(row.Devices), row.peak())
		p.command(row)
	} else {
		p.say("No larger cluster was found to do at this batch. Try a higher parallel.zero, training.optimizer.offload or a larger global_batch.")
	}
}

func (row *Row) peak() string {
	return marked(row.Estimated, "an estimated ", units.Bytes(row.PeakMemoryBytes))
}

// command writes the one that compiles a row, with its lines continued as a shell would.
func (p *page) command(row *Row) {
	p.WriteString(choice.Settings(p.sets).With(row.Set...).Command(p.path, p.width))
}
