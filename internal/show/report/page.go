package report

import (
	"fmt"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/text"
)

// page is text under construction: rows of a label and a value, which wraps under itself.
type page struct {
	strings.Builder
	width int
}

const labelWidth = 16

func (p *page) row(label, format string, args ...any) {
	p.WriteString(text.Wrap(fmt.Sprintf("%-*s", labelWidth, label), text.Printable(fmt.Sprintf(format, args...)), p.width))
}
