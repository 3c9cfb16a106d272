package report

import (
	"fmt"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/show/html"
)

// page is text under construction: rows of a label and a value, which wraps under itself.
type page struct {
	strings.Builder
	width   int
	details bool        // it has more than the first screen
	facts   []html.Fact // the same rows, for the page
}

const labelWidth = 16

func (p *page) row(label, format string, args ...any) {
	p.facts = append(p.facts, html.Fact{Label: label, Value: fmt.Sprintf(format, args...)})
	p.WriteString(text.Wrap(fmt.Sprintf("%-*s", labelWidth, label), text.Printable(fmt.Sprintf(format, args...)), p.width))
}

// detail is a row that the first screen leaves out.
func (p *page) detail(label, format string, args ...any) {
	if p.details {
		p.row(label, format, args...)
	}
}

// brief is a row that the first screen cuts to one line.
func (p *page) brief(label, value string) {
	if !p.details {
		value = text.Cut(text.Printable(value), max(p.width-labelWidth, 30))
	}
	p.row(label, "%s", value)
}
