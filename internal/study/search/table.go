package search

import (
	"slices"
	"strconv"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/base/tree"
	"github.com/pipec-dev/pipec/internal/base/units"
)

// column is a head, and then a cell for each row.
type column struct {
	cells []string
	key   bool // one that the search sets
}

// spare lists the columns that a narrow terminal goes without, in turn.
var spare = []string{"dp", "host", "dispatch", "recompute", "params", "MFU"}

// table writes rows. If they are too wide, keys that all of them share go on a line below, and then spare columns go.
func (p *page) table(rows []*Row) {
	columns := p.columns(rows)
	var shared []string
	if text.Width(layOut(columns)) > p.width && len(rows) > 1 {
		columns = slices.DeleteFunc(columns, func(c column) bool {
			same := c.key && len(slices.Compact(slices.Clone(c.cells[1:]))) == 1
			if same {
				shared = append(shared, c.cells[0]+" "+c.cells[1])
			}
			return same
		})
	}
	for _, head := range spare {
		if text.Width(layOut(columns)) > p.width {
			columns = slices.DeleteFunc(columns, func(c column) bool { return c.cells[0] == head && (!c.key || p.search.plans != nil) })
		}
	}
	if p.WriteString(layOut(columns)); len(shared) > 0 {
		p.say("All have %s.", text.List(shared, "and"))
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

func (p *page) columns(rows []*Row) (columns []column) {
	add := func(head string, key bool, cell func(*Row) string) {
		c := column{[]string{text.Printable(head)}, key}
		for _, row := range rows {
			c.cells = append(c.cells, text.Printable(cell(row)))
		}
		columns = append(columns, c)
	}
	add("", false, p.label)
	for k, key := range p.search.space.keys() {
		add(strings.Replace(short(key), "micro_batch", "mb", 1), true, func(row *Row) string { return row.value(k, key, p.search.plans != nil) })
	}
	if p.search.plans == nil {
		add("params", false, func(row *Row) string { return units.Count(row.Params.Total) })
	} else if !p.Interrupted {
		if p.search.base.Model.MoE != nil {
			add("dispatch", true, func(row *Row) string { return row.Plan.Dispatch })
		}
		add("recompute", false, func(row *Row) string { return units.Percent(row.recompute) })
		if slices.ContainsFunc(rows, func(row *Row) bool { return row.host > 0 }) {
			add("host", false, func(row *Row) string { return units.Bytes(row.host) })
		}
	}
	add("step", false, func(row *Row) string { return marked(row.Estimated, "~", units.Seconds(row.StepTimeS)) })
	if p.search.plans == nil {
		add("tokens/s", false, func(row *Row) string { return units.Count(row.TokensPerS) })
	}
	if p.decodes() {
		add("decode", false, decodeCell)
	}
	add("MFU", false, func(row *Row) string { return units.Percent(row.MFU) })
	add("memory", false, func(row *Row) string { return marked(!row.Fits, "over: ", units.Bytes(row.PeakMemoryBytes)) })
	return columns
}

func marked(is bool, mark, s string) string {
	if is {
		return mark + s
	}
	return s
}

func (p *page) label(row *Row) string {
	if row == p.Own {
		return "own"
	} else if i := slices.Index(p.Results, row); i >= 0 {
		return strconv.Itoa(i + 1)
	}
	return ""
}

// value is what a row has for the kth key of its space. That of the job as it is comes from its file.
func (row *Row) value(k int, key string, plans bool) string {
	switch {
	case row.values != nil:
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
