package report

import (
	"fmt"
	"strings"

	"charm.land/lipgloss/v2"

	"github.com/pipec-dev/pipec/internal/base/text"
)

// page is text under construction: rows of a label and a value, which wraps under itself.
type page struct {
	strings.Builder
	width int
}

const labelWidth = 16

func (p *page) row(label, format string, args ...any) {
	value := lipgloss.Wrap(text.Printable(fmt.Sprintf(format, args...)), max(p.width-labelWidth, 40), "")
	for line := range strings.Lines(value) {
		fmt.Fprintf(p, "%-*s%s\n", labelWidth, label, strings.TrimRight(line, " \n"))
		label = ""
	}
}

// Table lays out rows under a header. The first columns, up to left, are set left and the others right.
func Table(indent string, left int, rows ...[]string) string {
	var widths []int
	for _, row := range rows {
		for i, cell := range row {
			if i == len(widths) {
				widths = append(widths, 0)
			}
			widths[i] = max(widths[i], lipgloss.Width(cell))
		}
	}
	var b strings.Builder
	for _, row := range rows {
		line := indent
		for i, cell := range row {
			gap := strings.Repeat(" ", widths[i]-lipgloss.Width(cell))
			line += choose(i < left, cell+gap, gap+cell) + "  "
		}
		b.WriteString(strings.TrimRight(line, " ") + "\n")
	}
	return b.String()
}
