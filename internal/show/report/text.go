package report

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/internal/show/breakdown"
	"github.com/pipec-dev/pipec/internal/show/output"
	"github.com/pipec-dev/pipec/traces"
)

// Text is the report above the timeline, wrapped to a width: whether the job fits, how fast it is, where the
// time goes, what the plan is and what to change. Without details it keeps a small job's whole screen to about 50 lines.
func (r *Report) Text(width int, details bool) string {
	p := &page{width: width, details: details}
	fmt.Fprintf(p, "%s: %s\n\n", text.Printable(r.Name), text.Printable(r.subject()))
	r.writeRefusal(p)
	r.writeMemory(p)
	r.writeSpeed(p)
	p.WriteByte('\n')
	r.writeTimes(p)
	p.WriteByte('\n')
	r.writePlan(p)
	return p.String()
}

// subject says what is trained, and on what.
func (r *Report) subject() string {
	active := choose(r.Params.Active < r.Params.Total, " ("+units.Count(r.Params.Active)+" active)", "")
	if r.Params.Vision > 0 {
		active += " and " + units.Count(r.Params.Vision) + " for vision" + choose(r.result.Job.Training.Images == nil, ", held but not run,", "")
	}
	return fmt.Sprintf("%s parameters%s on %s × %s", units.Count(r.Params.Total), active, units.Int(r.Devices), r.result.Job.Cluster.Device.Name)
}

func (r *Report) writeSpeed(p *page) {
	p.row("Step", "%s, %s tokens/s, MFU %s, %.0f TFLOP/s a device", units.Seconds(r.StepTimeS), units.Count(r.TokensPerS), units.Percent(r.MFU), r.TFLOPSPerDevice)
	p.detail("MFU counts %s", Convention)
	r.writeAccuracy(p)
	if r.Measured != nil {
		p.row("Measured", "%s", r.Measured)
	}
	if r.given.Costs != nil {
		p.row("Calibrated", "%s of the ops' time rests on measurement", units.Percent(r.MeasuredRatio))
	}
	r.writeTraining(p)
	r.writeRun(p)
}

// part is a named share of the mean rank's step.
type part struct {
	name string
	time time.Duration
}

// largest lists the parts, the largest first, that are big enough to show in a share of the step.
func largest(parts []part, step time.Duration) string {
	parts = slices.DeleteFunc(parts, func(x part) bool { return x.time*2000 <= step })
	slices.SortStableFunc(parts, func(a, b part) int { return cmp.Compare(b.time, a.time) })
	var words []string
	for _, x := range parts {
		words = append(words, x.name+" "+units.Duration(x.time))
	}
	return strings.Join(words, ", ")
}

func (r *Report) writeTimes(p *page) {
	sum := r.result.Summary
	var kinds, exposed []part
	for _, k := range r.Compute[:min(len(r.Compute), 3)] {
		kinds = append(kinds, part{k.Kind, time.Duration(k.TimeS * 1e9)})
	}
	for _, kind := range traffic {
		exposed = append(exposed, part{kind.String(), sum.Comm[kind].Exposed})
	}
	idle, classes := []part{{"heavy micro-batches", sum.Mean.HeavyMicrobatch}}, sum.Mean.Idle
	classes[traces.Imbalance] -= sum.Mean.HeavyMicrobatch
	for _, b := range bubbles {
		idle = append(idle, part{b.class.String(), classes[b.class]})
	}
	p.row("Time", "of the mean rank")
	row := func(name string, d time.Duration, parts []part) {
		share := float64(d) / float64(sum.Step)
		label := fmt.Sprintf("  %-*s%-8s %5s", labelWidth-2, name, units.Duration(d), units.Percent(share))
		if p.details || share >= 0.0005 {
			p.WriteString(cmp.Or(text.Wrap(label+"  ", largest(parts, sum.Step), p.width), label+"\n"))
		}
	}
	if sum.Mean.Recompute*2000 < sum.Step {
		row("compute", sum.Mean.Compute, kinds)
	} else { // the kinds are of both
		row("compute", sum.Mean.Compute, nil)
		kinds[0].name = "of both: " + kinds[0].name
		row("recompute", sum.Mean.Recompute, kinds)
	}
	row("exposed comm", sum.Mean.ExposedComm, exposed)
	row("host wait", sum.Mean.HostWait, nil)
	row("bubble", sum.Mean.Bubble, idle)
	if all := sum.Comm.Sum(); all.Total > 0 {
		steady := choose(p.details && r.SteadyOverlap > 0, ", and "+units.Percent(r.SteadyOverlap)+" of the layers' and the pipeline's in the steady state", "")
		p.row("  overlap", "compute hides %s of all transfer time%s", units.Percent(r.OverlapRatio), steady)
	}
}

// Tables is the details below the timeline: the compute by kind and module, each rank's idle time by class, and the traffic.
func (r *Report) Tables(width int) string {
	sum := r.result.Summary
	cell := func(d time.Duration) string { return choose(d > 0, units.Duration(d), "-") }
	header := []string{"Idle"}
	shown := bubbles
	if sum.Mean.Idle[shown[len(shown)-1].class] == 0 {
		shown = shown[:len(shown)-1] // there is no straggler
	}
	for _, b := range shown {
		header = append(header, b.column)
	}
	rows := [][]string{append(header, "exposed", "host", "memory")}
	for i, rank := range sum.Ranks {
		row := []string{"rank " + strconv.Itoa(i)}
		for _, b := range shown {
			row = append(row, cell(rank.Idle[b.class]))
		}
		rows = append(rows, append(row, cell(rank.ExposedComm), cell(rank.HostWait), units.Bytes(rank.PeakMemory)))
	}
	comm := [][]string{{"Traffic", "time", "hidden", "inside nodes", "between nodes"}}
	size := func(n int64) string { return choose(n > 0, units.Bytes(n), "-") }
	for _, kind := range traffic {
		if c := sum.Comm[kind]; c.Total > 0 {
			comm = append(comm, []string{kind.String(), cell(c.Total), units.Percent(c.OverlapRatio()), size(c.IntraNodeBytes), size(c.InterNodeBytes)})
		}
	}
	tables := breakdown.Text(r.Compute, r.StepTimeS) + "\n" + text.Columns("", 1, rows...) + choose(len(comm) > 1, "\n"+text.Columns("", 1, comm...), "")
	if links := r.Network.LinkRows(); links != nil { // on the ideal fabric there is no more to say
		tables += "\n" + text.Columns("", 1, r.Network.TrafficRows()...) + "\n" + text.Columns("", 1, links...) + "\n"
		for _, remark := range r.Network.Remarks() {
			tables += text.Wrap("", remark, width)
		}
	}
	return tables
}

// Files says how to open each file that was written.
func Files(written *output.Result) string {
	var rows [][]string
	for _, f := range written.Files {
		rows = append(rows, []string{text.Printable(f.Path), units.Bytes(f.Bytes), text.Printable(f.Open)})
	}
	return choose(rows != nil, "\n"+text.Columns("", 3, rows...), "")
}
