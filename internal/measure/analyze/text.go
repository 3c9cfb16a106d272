package analyze

import (
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/base/units"
)

// Text returns the report for a terminal. Lists other than the ranks are cut to top rows.
// Each step of each rank has a row if everyStep is set or the rows are few.
func (r *Report) Text(top int, everyStep bool) string {
	var b strings.Builder
	steps, rows := 0, 0
	for _, rank := range r.Ranks {
		steps, rows = max(steps, len(rank.Steps)), rows+len(rank.Steps)
	}
	fmt.Fprintf(&b, "%s: %s, %s", text.Printable(r.Name), r.Format, units.Counted(len(r.Ranks), "rank"))
	if steps > 0 {
		fmt.Fprintf(&b, ", %s", units.Counted(steps, "step"))
	}
	if r.Pipeline != nil && r.Pipeline.Stages > 1 {
		b.WriteString("\nPipeline: " + r.Pipeline.words)
	}
	b.WriteString("\n\n")
	everyStep = steps > 1 && (everyStep || rows <= 12)
	r.writeRanks(&b, everyStep)
	if steps > 1 && !everyStep {
		b.WriteString("These are sums over all steps; --steps shows each.\n")
	}
	r.writePipelineWait(&b)
	if len(r.Ranks) > 1 && r.Excess < 0.0005 {
		b.WriteString("\nNo rank computes longer than the median rank.\n")
	} else if len(r.Ranks) > 1 {
		fmt.Fprintf(&b, "\nSlowest: rank %d computes %s longer than the median rank.\n", r.Slowest, units.Percent(r.Excess))
	}
	for _, late := range r.Late {
		b.WriteString(text.Wrap("", late.Text, 100))
	}
	all := 0.0
	for _, k := range r.Kinds {
		all += k.Time
	}
	writeTotals(&b, "Heaviest kernels, summed over ranks", r.Kernels, top, all)
	writeTotals(&b, "By kind", r.Kinds, top, all)
	writeTotals(&b, "By the annotation that launched them", r.Annotations, top, all)
	waited := 0.0
	for _, rank := range r.Ranks {
		waited += rank.HostWait
	}
	writeTotals(&b, "Host wait, by what the host was running", r.HostOps, top, waited)
	var unknown []Total
	for _, u := range r.Unclassified {
		unknown = append(unknown, Total{u.Name, "counted as " + u.CountedAs, u.Count, u.Time})
	}
	writeTotals(&b, "Unclassified; --rule 'PATTERN=CLASS' classifies a kernel", unknown, top, all)
	return b.String()
}

// writePipelineWait tells of the rank that waits longest in its sends and receives.
func (r *Report) writePipelineWait(out io.Writer) {
	var most Rank
	for _, rank := range r.Ranks {
		if rank.PipelineWait > most.PipelineWait {
			most = rank
		}
	}
	if most.PipelineWait > 0 {
		fmt.Fprintf(out, "\nIn its pipeline sends and receives, rank %d waits %s for its peer and transfers for %s.\n",
			most.Rank, units.Seconds(most.PipelineWait), units.Seconds(most.Pipeline-most.PipelineWait))
	}
}

func (r *Report) writeRanks(out io.Writer, everyStep bool) {
	columns := []struct {
		name     string
		optional bool
		of       func(Times) float64
	}{
		{"span", false, func(t Times) float64 { return t.Span }},
		{"compute", false, func(t Times) float64 { return t.Compute }},
		{"idle", false, func(t Times) float64 { return t.NotComputing }},
		{"= exposed comm", false, func(t Times) float64 { return t.Exposed - t.PeerWait + t.Copy }},
		{"+ peer wait", true, func(t Times) float64 { return t.PeerWait }},
		{"+ host wait", true, func(t Times) float64 { return t.HostWait }},
		{"+ other", false, func(t Times) float64 { return max(t.NotComputing-t.Exposed-t.Copy-t.HostWait, 0) }},
		{"all comm", false, func(t Times) float64 { return t.Comm }},
		{"optimizer, host", true, func(t Times) float64 { return t.Aside }},
	}
	shown, rows := columns[:0], [][]string{{"rank"}}
	for _, c := range columns {
		if !c.optional || slices.ContainsFunc(r.Ranks, func(rank Rank) bool { return c.of(rank.Times) > 0 }) {
			shown, rows[0] = append(shown, c), append(rows[0], c.name)
		}
	}
	rows[0] = append(rows[0], "overlap")
	row := func(label string, t Times) {
		cells := []string{label}
		for _, c := range shown {
			cells = append(cells, units.Seconds(c.of(t)))
		}
		rows = append(rows, append(cells, units.Percent(t.Overlap)))
	}
	for _, rank := range r.Ranks {
		row(strconv.Itoa(rank.Rank), rank.Times)
		if everyStep {
			for _, s := range rank.Steps {
				row(fmt.Sprintf("%d, step %d", rank.Rank, s.Step), s.Times)
			}
		}
	}
	fmt.Fprint(out, text.Columns("  ", 0, rows...))
}

// nameWidth cuts the names of C++ templates, which run to thousands of characters.
const nameWidth = 60

func writeTotals(out io.Writer, title string, totals []Total, top int, all float64) {
	if len(totals) == 0 || top == 0 {
		return
	}
	fmt.Fprintf(out, "\n%s\n", title)
	for _, t := range totals[:min(top, len(totals))] {
		name := text.Cut(text.Printable(strings.TrimPrefix(t.Name, "void ")), nameWidth)
		kind := ""
		if t.Kind != "" {
			kind = "  (" + text.Printable(t.Kind) + ")"
		}
		fmt.Fprintf(out, "%10s %6s %7s×  %s%s\n", units.Seconds(t.Time), units.Percent(t.Time/max(all, 1e-9)), units.Int(t.Count), name, kind)
	}
	if len(totals) > top {
		fmt.Fprintf(out, "  and %d more\n", len(totals)-top)
	}
}
