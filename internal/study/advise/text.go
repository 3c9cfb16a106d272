package advise

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/choice"
	"github.com/pipec-dev/pipec/internal/base/framework"
	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/base/units"
)

// Text is the result for people to read. The job's path and settings are for the command that it suggests.
func (r *Result) Text(width int, path string, sets []string) string {
	var b strings.Builder
	say := func(format string, args ...any) {
		b.WriteString(text.Wrap("", text.Printable(fmt.Sprintf(format, args...)), width))
	}
	say("%s: %s a step%s%s. Tried %s.", r.Name, units.Seconds(r.StepTimeS), pick(r.measured, ", as replayed", ", "+units.Bytes(r.PeakMemoryBytes)+" at the peak"),
		pick(r.Fits, "", ", which does not fit"), units.Counted(r.Tried, "change"))
	b.WriteByte('\n')
	if len(r.Advice) == 0 {
		say("%s", r.none())
	}
	for i, g := range r.changes() {
		b.WriteString(pick(i > 0, "\n", "") + r.table(g.Title, g.Rows, width))
	}
	if r.Together != nil && len(r.Advice) > 0 && path != "" {
		b.WriteString("\n" + choice.Settings(sets).With(r.Together.Set...).CommandOf(pick(r.measured, "replay", "compile"), path, width))
	}
	if len(r.Worth) > 0 {
		b.WriteString("\n" + r.table(worthTitle, r.Worth, width))
	}
	return b.String()
}

func (r *Result) none() string {
	if r.Fits {
		return "No single change gains " + units.Percent(least) + pick(r.measured, ".", ". pipec search changes several sizes at once.")
	}
	return "No few changes make it fit. pipec search tries all parallel sizes, and finds the smallest cluster that would do."
}

// table has a line for each row, with its reason and its flags below.
func (r *Result) table(title string, rows []Row, width int) string {
	cells := [][]string{{"", "gain", "step", pick(r.measured, "", "memory")}}
	for i, row := range rows {
		cells = append(cells, []string{pick(len(rows) > 1, strconv.Itoa(i+1), " "), units.Change(row.GainRatio), units.Seconds(row.StepTimeS), r.Price(row)})
	}
	lines := strings.Split(text.Columns("", 0, cells...), "\n")
	out, indent := title+"\n"+lines[0]+"\n", strings.Repeat(" ", text.Width(lines[0])+2)
	for i, row := range rows {
		out += text.Wrap(lines[i+1]+"  ", text.Printable(row.Change), width)
		for _, note := range r.Notes(row) {
			out += text.Wrap(indent, text.Printable(note), width)
		}
	}
	return out
}

// Price is what a row adds to the peak, with its sign. It is empty where memory is not known.
func (r *Result) Price(row Row) string {
	switch more := row.PeakMemoryBytes - r.PeakMemoryBytes; {
	case r.PeakMemoryBytes == 0:
		return ""
	case more >= 1<<20:
		return "+" + units.Bytes(more)
	case more <= -1<<20:
		return "-" + units.Bytes(-more)
	}
	return "same"
}

// Notes are the sentences below a row: why it pays, what else changes, and the framework's flags.
func (r *Result) Notes(row Row) (notes []string) {
	if row.Why != "" {
		notes = append(notes, row.Why)
	}
	if len(row.Also) > 0 {
		notes = append(notes, "With it: "+strings.Join(row.Also, "; ")+".")
	}
	flags := strings.Join(row.Flags, " ")
	if len(row.Drop) > 0 {
		flags += pick(flags == "", "", ", and ") + "no " + strings.Join(row.Drop, " ")
	}
	if flags != "" {
		notes = append(notes, framework.Title(r.Framework)+": "+flags)
	}
	return notes
}

// Summary is a line for each row, for the report of a compile, whose labels are as wide.
func (r *Result) Summary(width int) (out string) {
	label := fmt.Sprintf("%-16s", pick(r.Fits, "Try", "To fit"))
	if len(r.Advice) == 0 {
		return text.Wrap(label, r.none(), width)
	}
	for _, row := range r.Advice {
		words := fmt.Sprintf("%s%s throughput, %s memory: ", pick(row.Estimated, "about ", ""), units.Change(row.GainRatio), r.Price(row))
		for i, set := range row.Set {
			words += pick(i > 0, " ", "") + "--set " + text.ShellWord(set)
		}
		out, label = out+text.Wrap(label, text.Printable(words), width), strings.Repeat(" ", text.Width(label))
	}
	return out + text.Wrap(label, "pipec advise says why, gives the flags and combines them", width)
}
