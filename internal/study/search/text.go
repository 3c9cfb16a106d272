package search

import (
	"fmt"
	"slices"
	"strings"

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
	if standing := p.standing(); standing != "" {
		p.WriteByte('\n')
		p.say("%s", standing)
	}
	p.WriteByte('\n')
	p.command(p.Results[0])
	if len(p.Front) > 1 {
		p.WriteString("\nSlower, but with less memory\n")
		p.table(p.Front[1:])
	}
	p.decodeFront()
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
	gain := p.Results[0].TokensPerS/own.TokensPerS - 1
	switch {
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
	sets := slices.DeleteFunc(slices.Clone(p.sets), func(set string) bool {
		key, _, _ := strings.Cut(set, "=")
		return row.set[key] != ""
	})
	line := "  pipec compile " + shellWord(p.path)
	for _, set := range append(sets, pairs(row.set)...) {
		word := " --set " + shellWord(set)
		if text.Width(line+word+` \`) > p.width {
			p.WriteString(line + " \\\n")
			line = "   "
		}
		line += word
	}
	p.WriteString(line + "\n")
}

func shellWord(s string) string { return text.ShellWord(text.Printable(s)) }
