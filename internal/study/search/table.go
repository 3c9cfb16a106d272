package search

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/base/tree"
	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/internal/show/report"
)

// column is a head, and then a cell for each row.
type column struct {
	cells []string
	key   bool // one that the search sets
}

// spare lists the columns that a narrow terminal goes without, in turn.
var spare = []string{"host", "dispatch", "recompute", "params", "MFU", "dp", "TFLOP/s", "dev-hours", "range"}

// table writes rows. If they are too wide, keys that all of them share go on a line below,
// then the figures go into a table of their own, and then spare columns go.
func (p *page) table(rows []*Row) {
	choices, figures := p.choices(rows), p.figures(rows)
	tables := [][]column{slices.Concat(choices, figures[1:])}
	wide := func(columns []column) bool { return text.Width(layOut(columns)) > p.width }
	var shared []string
	if wide(tables[0]) && len(rows) > 1 {
		choices = slices.DeleteFunc(choices, func(c column) bool {
			same := c.key && len(slices.Compact(slices.Clone(c.cells[1:]))) == 1
			if same {
				shared = append(shared, c.cells[0]+" "+c.cells[1])
			}
			return same
		})
		tables[0] = slices.Concat(choices, figures[1:])
	}
	if wide(tables[0]) {
		tables[0] = slices.DeleteFunc(tables[0], func(c column) bool { return c.cells[0] == "MFU" })
	}
	if wide(tables[0]) {
		tables = [][]column{choices, figures}
	}
	for i, columns := range tables {
		for _, head := range spare {
			if wide(columns) {
				columns = slices.DeleteFunc(columns, func(c column) bool { return c.cells[0] == head && (!c.key || p.search.plans != nil) })
			}
		}
		p.WriteString(marked(i > 0, "\n", layOut(columns)))
		if i == 0 && len(shared) > 0 {
			p.say("All have %s.", text.List(shared, "and"))
		}
	}
}

func layOut(columns []column) string {
	lines := make([][]string, len(columns[0].cells))
	for _, c := range columns {
		for i, cell := range c.cells {
			lines[i] = append(lines[i], cell)
		}
	}
	return text.Columns("", 1, lines...)
}

// columns collects those of some rows. It leaves out one that has nothing for any row.
type columns struct {
	rows []*Row
	list []column
}

func (t *columns) add(head string, key bool, cell func(*Row) string) {
	c := column{[]string{text.Printable(head)}, key}
	for _, row := range t.rows {
		c.cells = append(c.cells, text.Printable(cell(row)))
	}
	if len(t.list) == 0 || strings.Join(c.cells[1:], "") != "" {
		t.list = append(t.list, c)
	}
}

// figure adds a column whose cell is empty for a row that has not been compiled.
func (t *columns) figure(head string, cell func(*Row) string) {
	t.add(head, false, func(row *Row) string {
		if row.Estimated {
			return ""
		}
		return cell(row)
	})
}

// choices are the columns that say what each row is.
func (p *page) choices(rows []*Row) []column {
	t, plans := columns{rows: rows}, p.search.plans != nil
	t.add("", false, func(row *Row) string { return p.label(row, rows) })
	for k, key := range p.search.space.keys() {
		t.add(strings.Replace(short(key), "micro_batch", "mb", 1), true, func(row *Row) string { return row.value(k, key, plans) })
	}
	if !plans {
		sweepsModel := slices.ContainsFunc(p.search.Vary, func(a Axis) bool { return within(a.Key, "model") })
		t.add("params", false, func(row *Row) string { return only(sweepsModel, units.Count(row.Params.Total)) })
		return t.list
	}
	t.figure("dispatch", func(row *Row) string { return row.Plan.Dispatch })
	t.figure("recompute", func(row *Row) string { return only(row.recompute > 0, units.Percent(row.recompute)) })
	t.figure("host", func(row *Row) string { return only(row.host > 0, units.Bytes(row.host)) })
	t.figure("runs on", func(row *Row) string { return cmp.Or(row.Framework, "none") })
	t.figure("alike", func(row *Row) string { return only(row.Similar > 0, "+"+strconv.Itoa(row.Similar)) })
	return t.list
}

// figures are the columns that say how each row does. Throughput is for one device.
func (p *page) figures(rows []*Row) []column {
	t := columns{rows: rows}
	t.add("", false, func(row *Row) string { return p.label(row, rows) })
	t.add("step", false, func(row *Row) string { return marked(row.Estimated, "~", units.Seconds(row.StepTimeS)) })
	t.figure("range", func(row *Row) string { return span(row.StepRange) })
	t.add("tokens/s", false, func(row *Row) string { return units.Int(int64(row.TokensPerS/float64(row.Devices) + 0.5)) })
	if p.decodes() {
		t.add("decode", false, decodeCell)
	}
	t.figure("TFLOP/s", func(row *Row) string { return fmt.Sprintf("%.0f", row.TFLOPSPerDevice) })
	t.add("MFU", false, func(row *Row) string { return units.Percent(row.MFU) })
	if p.search.base.Training.Tokens > 0 {
		t.figure("days", func(row *Row) string { return fmt.Sprintf("%.3g", cmp.Or(row.Run, &report.Run{}).Days) })
		t.figure("dev-hours", func(row *Row) string { return units.Count(cmp.Or(row.Run, &report.Run{}).DeviceHours) })
	} else if p.ByDevices != nil {
		t.add("dev-hours/B tokens", false, func(row *Row) string { return units.Count(hoursPerBillion(&row.Figures, row.Devices)) })
	}
	t.add("memory", false, func(row *Row) string { return marked(!row.Fits, "over: ", units.Bytes(row.PeakMemoryBytes)) })
	if p.search.plans == nil {
		t.figure("runs on", func(row *Row) string { return cmp.Or(row.Framework, "none") })
	}
	return t.list
}

// hoursPerBillion is the device-hours that a billion tokens take.
func hoursPerBillion(f *Figures, devices int) float64 {
	return 1e9 / f.TokensPerS / 3600 * float64(devices)
}

// span writes two times, with their unit once if they have the same.
func span(seconds [2]float64) string {
	low, high := units.Seconds(seconds[0]), units.Seconds(seconds[1])
	_, unit, _ := strings.Cut(high, " ")
	return strings.TrimSuffix(low, " "+unit) + "-" + high
}

func only(is bool, s string) string {
	if is {
		return s
	}
	return ""
}

func marked(is bool, mark, s string) string {
	if is {
		return mark + s
	}
	return s
}

// label is a row's place among the results, or else a letter for its place in a table.
func (p *page) label(row *Row, rows []*Row) string {
	if row == p.Own {
		return "own"
	} else if i := slices.Index(p.Results, row); i >= 0 {
		return strconv.Itoa(i+1) + only(row.Level, "=")
	}
	return string(rune('a' + slices.Index(rows, row)%26))
}

// value is what a row has for the kth key of its space. That of the job as it is comes from its file.
func (row *Row) value(k int, key string, plans bool) string {
	switch {
	case key == "parallel.shard" && plans: // only HSDP's is worth a column
		par := &row.job.Parallel
		return only(par.Shard > 0 && par.Shard < par.DP, strconv.Itoa(par.Shard))
	case row.values != nil && (key != "passes.schedule" || row.Plan == nil || !plans):
		return row.values[k]
	case key == "passes.schedule":
		return row.Plan.Schedule
	case key == "parallel.ep" && plans: // a candidate's counts the devices of tp_extend_ep
		return strconv.Itoa(row.job.Parallel.ExpertRanks())
	}
	n, _ := tree.Parse("", row.job.YAML())
	for name := range strings.SplitSeq(key, ".") {
		i := -1
		if n != nil {
			i = slices.IndexFunc(n.Items, func(item *tree.Node) bool { return item.Key == name })
		}
		if i < 0 {
			return ""
		}
		n = n.Items[i]
	}
	return n.Text // none for a list or a section
}
