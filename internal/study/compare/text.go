package compare

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/traces"
)

// The table is 78 columns wide at most, which is what the viewer has for it at 80.
const (
	nameWidth  = 34
	valueWidth = 11
)

// Text returns the comparison as a table. The lists of modules and ranks are cut to top rows.
func (r *Report) Text(top int) string {
	t := new(table)
	fmt.Fprintf(t, "A  %s\nB  %s\n\n%s\n", text.Printable(r.A.Input), text.Printable(r.B.Input), r.verdict())
	r.writeSettings(t)
	r.writeFigures(t, top)
	return t.String() + text.Columns("", 1, t.rows...) + r.gapText(top)
}

func (r *Report) writeFigures(t *table, top int) {
	r.writeHeadline(t)
	r.writeTimes(t)
	r.writeComm(t)
	r.writeMemory(t)
	t.section("Largest changes by module")
	for _, m := range r.Modules[:min(top, len(r.Modules))] {
		name := m.Phase // a table of actions names each by its phase
		if m.Name != m.Phase {
			name = text.Cut(text.Printable(m.Name), nameWidth-3-len(m.Phase)) + " " + m.Phase
		}
		t.amount("  "+name, m.A, m.B, units.Seconds)
	}
	r.writeRanks(t, top)
}

func (r *Report) verdict() string {
	s := "B's step is as long as A's"
	if r.StepDelta != 0 {
		s = fmt.Sprintf("B's step is %s (%s) %s", units.Seconds(math.Abs(r.StepDelta)), units.Percent(math.Abs(r.StepChange)), pick(r.StepDelta, "shorter", "longer"))
	}
	if d := float64(r.MemoryDelta); d != 0 && r.hasMemory() {
		s += fmt.Sprintf(", and it needs %s %s memory", units.Bytes(math.Abs(d)), pick(d, "less", "more"))
	}
	return s + "."
}

func (r *Report) hasMemory() bool { return r.A.PeakMemory > 0 && r.B.PeakMemory > 0 }

func pick(delta float64, below, above string) string {
	if delta < 0 {
		return below
	}
	return above
}

func (r *Report) writeSettings(t *table) {
	const most = 20
	if len(r.Settings) > 0 {
		t.WriteString("\nSettings, with each auto resolved\n")
	}
	for _, s := range r.Settings[:min(most, len(r.Settings))] {
		a, b := text.Printable(cmp.Or(s.A, "(default)")), text.Printable(cmp.Or(s.B, "(default)"))
		if line := fmt.Sprintf("  %-26s %s → %s", s.Key, a, b); text.Width(line) <= nameWidth+4*valueWidth {
			fmt.Fprintln(t, line)
		} else {
			fmt.Fprintf(t, "  %s\n    A  %s\n    B  %s\n", s.Key, text.Cut(a, 71), text.Cut(b, 71))
		}
	}
	if n := len(r.Settings) - most; n > 0 {
		fmt.Fprintf(t, "  and %d more, which --json lists\n", n)
	}
}

func (r *Report) writeHeadline(t *table) {
	t.WriteString("\n")
	t.row("", "A", "B", "B − A", "")
	t.amount("step time", r.A.StepTime, r.B.StepTime, units.Seconds)
	if a, b := r.A.Figures, r.B.Figures; a != nil && b != nil {
		t.amount("tokens per second", a.TokensPerS, b.TokensPerS, units.Count)
		t.ratio("MFU", a.MFU, b.MFU)
	}
	t.ratio("bubble", r.A.BubbleRatio, r.B.BubbleRatio)
	t.ratio("communication hidden", r.A.OverlapRatio, r.B.OverlapRatio)
	if r.hasMemory() {
		t.amount("peak memory", float64(r.A.PeakMemory), float64(r.B.PeakMemory), units.Bytes)
	}
	if a, b := r.A.Figures, r.B.Figures; a != nil && b != nil {
		answer := map[bool]string{true: "yes", false: "no"}
		t.row("fits", answer[a.Fits], answer[b.Fits], "", "")
	}
}

func (r *Report) writeTimes(t *table) {
	a, b := r.A.Mean, r.B.Mean
	t.section("Where the step goes, as a mean over ranks")
	t.amount("  compute", a.Compute, b.Compute, units.Seconds)
	t.amount("  recompute", a.Recompute, b.Recompute, units.Seconds)
	t.amount("  exposed communication", a.ExposedComm, b.ExposedComm, units.Seconds)
	for traffic := range traces.Swap + 1 {
		name := traffic.String()
		t.amount("    "+name, r.A.Comm[name].Exposed, r.B.Comm[name].Exposed, units.Seconds)
	}
	t.amount("  host wait", a.HostWait, b.HostWait, units.Seconds)
	t.amount("  bubble", a.Bubble, b.Bubble, units.Seconds)
	for class := range traces.WaitClasses {
		t.amount("    "+class.String(), r.A.Bubbles[bubbleKey(class)], r.B.Bubbles[bubbleKey(class)], units.Seconds)
	}
}

func (r *Report) writeComm(t *table) {
	t.section("Communication, hidden or not")
	for traffic := range traces.Swap + 1 {
		name := traffic.String()
		t.amount("  "+name, r.A.Comm[name].Total, r.B.Comm[name].Total, units.Seconds)
	}
}

func (r *Report) writeMemory(t *table) {
	if !r.hasMemory() {
		return
	}
	t.section("Memory at the peak of each run's fullest rank")
	for class := range traces.Workspace + 1 {
		t.amount("  "+class.String(), float64(r.A.Memory[memoryKey(class)]), float64(r.B.Memory[memoryKey(class)]), units.Bytes)
	}
}

// writeRanks lists the ranks whose work or memory changed most, where both runs have the same ranks.
func (r *Report) writeRanks(t *table, top int) {
	a, b := r.A.Ranks, r.B.Ranks
	if len(a) < 2 || !slices.EqualFunc(a, b, func(x, y Rank) bool { return x.Rank == y.Rank }) {
		return
	}
	list := func(title string, of func(Rank) float64, format func(float64) string) {
		change := func(i int) float64 { return math.Abs(of(b[i]) - of(a[i])) }
		var order []int
		for i := range a {
			if format(of(a[i])) != format(of(b[i])) {
				order = append(order, i)
			}
		}
		slices.SortStableFunc(order, func(i, j int) int { return cmp.Compare(change(j), change(i)) })
		t.section(title)
		for _, i := range order[:min(top, len(order))] {
			t.amount(fmt.Sprint("  rank ", a[i].Rank), of(a[i]), of(b[i]), format)
		}
	}
	list("Largest changes in a rank's compute and recompute", func(x Rank) float64 { return x.Compute + x.Recompute }, units.Seconds)
	if r.hasMemory() {
		list("Largest changes in a rank's peak memory", func(x Rank) float64 { return float64(x.PeakMemory) }, units.Bytes)
	}
}

// table leaves out rows that are zero on both sides, and sections without rows.
type table struct {
	strings.Builder // what comes above the rows
	rows            [][]string
	title           string // of a section that has no row yet
}

func (t *table) section(title string) { t.title = "\n" + title }

func (t *table) row(cells ...string) {
	if t.title != "" {
		t.rows = append(t.rows, []string{t.title})
	}
	t.rows, t.title = append(t.rows, cells), ""
}

func (t *table) amount(name string, a, b float64, format func(float64) string) {
	if a == 0 && b == 0 {
		return
	}
	delta, change := "", ""
	if a != b {
		delta = pick(b-a, "-", "+") + format(math.Abs(b-a))
		if a != 0 {
			change = units.Change(b/a - 1)
		}
	}
	t.row(name, format(a), format(b), delta, change)
}

func (t *table) ratio(name string, a, b float64) {
	delta := ""
	if units.Percent(a) != units.Percent(b) {
		delta = fmt.Sprintf("%+.1f pt", 100*(b-a))
	}
	t.row(name, units.Percent(a), units.Percent(b), delta)
}
