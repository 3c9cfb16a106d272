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
func (p *page) detail(format string, args ...any) {
	if p.details {
		p.row("", format, args...)
	}
}

// brief is a row of items. The first screen has as many as fit on one line, without their remarks in brackets.
func (p *page) brief(label string, items []string) {
	line := strings.Join(items, "; ")
	for most := len(items); !p.details && most > 0; most-- {
		line = summarise(items, most, func(item string) string {
			bare, _, _ := strings.Cut(item, " (")
			return bare
		})
		if text.Width(line) <= p.width-labelWidth {
			break
		}
	}
	p.row(label, "%s", line)
}
