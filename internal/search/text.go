package search

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/pipec-dev/pipec/internal/report"
	"github.com/pipec-dev/pipec/internal/text"
	"github.com/pipec-dev/pipec/internal/units"
)

// Text is the result for people to read. The job's path and settings are for the commands that it suggests.
func (r *Result) Text(path string, sets []string) string {
	compile := command("pipec compile "+shellWord(path), sets)
	var b strings.Builder
	fmt.Fprintf(&b, "%s: %s candidates, %s evaluated, %s compiled in full\n", text.Printable(r.Name), units.Int(r.Candidates), units.Int(r.Evaluated), units.Int(r.Compiled))
	if r.Interrupted {
		b.WriteString("Interrupted: these are the best so far. A row marked ~ is an estimate.\n")
	}
	b.WriteByte('\n')
	if len(r.Results) > 0 {
		r.writeBest(&b, compile)
	} else {
		r.writeMiss(&b, compile)
	}
	if len(r.FellOut) > 0 {
		var rows [][]string
		for _, f := range r.FellOut {
			if f.Example != "" {
				f.Reason += "; for one, " + text.Printable(f.Example)
			}
			rows = append(rows, []string{fmt.Sprintf("%9s", units.Int(f.Count)), f.Reason})
		}
		b.WriteString("\nWhy the others fell out\n" + report.Table("", 2, rows...))
	}
	return b.String()
}

func (r *Result) writeBest(b *strings.Builder, compile string) {
	rows := [][]string{r.header()}
	for i, row := range r.Results {
		rows = append(rows, r.cells(strconv.Itoa(i+1), row))
	}
	if r.Own != nil && !slices.Contains(r.Results, r.Own) {
		rows = append(rows, r.cells("own", r.Own))
	}
	b.WriteString(report.Table("", 1, rows...))
	if own := r.Own; own != nil && own.Fits {
		fmt.Fprintf(b, "\nThe best has %s throughput over the job as it is, which ranks %s among those evaluated.\n",
			units.Change(r.Results[0].TokensPerS/own.TokensPerS-1), units.Int(own.Rank))
	}
	fmt.Fprintf(b, "\n%s\n", command(compile, r.Results[0].sets))
	if len(r.Front) > 1 {
		rows = [][]string{r.header()}
		for _, row := range r.Front {
			rows = append(rows, r.cells("", row))
		}
		b.WriteString("\nTime against memory\n" + report.Table("", 1, rows...))
	}
}

func (r *Result) writeMiss(b *strings.Builder, compile string) {
	if r.NearestMiss == nil {
		b.WriteString("No candidate is left.\n")
		return
	}
	device := r.NearestMiss.job.Cluster.Device
	fmt.Fprintf(b, "Nothing fits. The nearest miss needs %s, where a device has %s for tensors:\n%s\n",
		units.Bytes(r.NearestMiss.PeakMemoryBytes), units.Bytes(device.Memory-device.Reserve), command(compile, r.NearestMiss.sets))
	if row := r.SmallestCluster; row != nil {
		fmt.Fprintf(b, "\nThe smallest cluster found to do has %s devices, with %s at the peak:\n%s\n", units.Int(row.Devices), units.Bytes(row.PeakMemoryBytes), command(compile, row.sets))
	} else {
		b.WriteString("\nNo larger cluster was found to do at this batch. Try a higher parallel.zero, training.optimizer.offload or a larger global_batch.\n")
	}
}

func command(start string, sets []string) string {
	words := []string{start}
	for _, set := range sets {
		words = append(words, "--set "+shellWord(set))
	}
	return strings.Join(words, " ")
}

func shellWord(s string) string {
	if s = text.Printable(s); strings.Trim(s, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.=/-") == "" {
		return s
	}
	return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
}

func (r *Result) isSweep() bool { return len(r.search.Vary) > 0 }

func (r *Result) header() []string {
	cells := []string{""}
	for _, key := range r.search.space.keys() {
		cells = append(cells, strings.Replace(short(key), "micro_batch", "mb", 1))
	}
	if r.isSweep() {
		return append(cells, "params", "step", "tokens/s", "MFU", "memory")
	}
	if r.search.base.Model.MoE != nil {
		cells = append(cells, "dispatch")
	}
	return append(cells, "rebuilt", "step", "MFU", "memory")
}

func (r *Result) cells(label string, row *Row) []string {
	values := row.values
	if values == nil {
		values = r.ownValues(row)
	}
	cells := []string{label}
	for _, v := range values {
		cells = append(cells, text.Printable(v))
	}
	step, memory := units.Seconds(row.StepTimeS), units.Bytes(row.PeakMemoryBytes)
	if row.Estimated {
		step = "~" + step
	}
	if !row.Fits {
		memory = "over: " + memory
	}
	if r.isSweep() {
		return append(cells, units.Count(row.Params.Total), step, units.Count(row.TokensPerS), units.Percent(row.MFU), memory)
	}
	dispatch, rebuilt := "", ""
	if row.Plan != nil {
		layers := 0
		for _, rule := range row.Plan.Recompute {
			layers += len(rule.Layers)
		}
		dispatch, rebuilt = row.Plan.Dispatch, strconv.Itoa(layers)+" layers"
	}
	if r.search.base.Model.MoE != nil {
		cells = append(cells, dispatch)
	}
	return append(cells, rebuilt, step, units.Percent(row.MFU), memory)
}

// ownValues is the job's own plan in the columns of the others.
func (r *Result) ownValues(row *Row) []string {
	if r.isSweep() {
		return make([]string, len(r.search.Vary))
	}
	par := &row.job.Parallel
	p := &plans{base: *row.job, sizes: []sizes{{par.TP, par.CP, par.PP, par.ExpertRanks(), par.ETP, row.job.Training.MicroBatch}}}
	p.candidates = []candidate{{vpp: int32(par.VPP)}}
	values := p.values(0)
	values[len(values)-1] = row.Plan.Schedule
	return values
}
