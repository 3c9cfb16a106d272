package text

import (
	"regexp"
	"strings"
	"sync"

	"github.com/charmbracelet/x/ansi"
)

// Width is the number of cells that the longest line of s takes in a terminal.
func Width(s string) (cells int) {
	for line := range strings.Lines(s) {
		cells = max(cells, ansi.StringWidth(line))
	}
	return cells
}

// Cut shortens s to a width, and ends it with an ellipsis if it was longer.
func Cut(s string, width int) string { return ansi.Truncate(s, width, "…") }

// inseparable matches a number with its unit, and --set with its key.
var inseparable = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\d (?:[KMGT]iB|[mµ]?s)\b|--set `) })

// Wrap sets a paragraph after a label, in lines of up to width cells that all start where the label ends.
// It breaks only at spaces, so that a flag or a path can be copied whole, and keeps a number with its unit.
func Wrap(label, paragraph string, width int) string {
	const hyphen, space = "\ue000", "\ue001" // stand in for those at which ansi would break
	indent := Width(label)
	paragraph = inseparable().ReplaceAllStringFunc(paragraph, func(s string) string { return strings.ReplaceAll(s, " ", space) })
	wrapped := ansi.Wordwrap(strings.ReplaceAll(paragraph, "-", hyphen), max(width-indent, 30), "")
	var b strings.Builder
	for line := range strings.Lines(strings.NewReplacer(hyphen, "-", space, " ").Replace(wrapped)) {
		b.WriteString(strings.TrimRight(label+line, " \n") + "\n")
		label = strings.Repeat(" ", indent)
	}
	return b.String()
}

// Columns lays out a table. The first columns, up to left, are set left and the others right.
// A row of one cell is a title, which does not widen its column.
func Columns(indent string, left int, rows ...[]string) string {
	var widths []int
	for _, row := range rows {
		for i := 0; i < len(row) && len(row) > 1; i++ {
			if i == len(widths) {
				widths = append(widths, 0)
			}
			widths[i] = max(widths[i], Width(row[i]))
		}
	}
	var b strings.Builder
	for _, row := range rows {
		line := indent
		for i, cell := range row {
			switch {
			case len(row) == 1:
				line += cell
			case i < left:
				line += cell + strings.Repeat(" ", widths[i]-Width(cell)+2)
			default:
				line += strings.Repeat(" ", widths[i]-Width(cell)) + cell + "  "
			}
		}
		b.WriteString(strings.TrimRight(line, " ") + "\n")
	}
	return b.String()
}
