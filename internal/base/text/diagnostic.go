package text

import (
	"bytes"
	"fmt"
	"strings"
)

// Diagnostic is an error with its place, its numbers and a way out.
type Diagnostic struct {
	File    string
	Line    int    // from 1; 0 if unknown
	Column  int    // in characters, from 1; 0 if unknown
	Length  int    // characters to underline
	Key     string // the job's dotted key that is at fault, if any
	Message string
	Source  string // the line's text
	Hint    string
}

// Error lays the diagnostic out: the place and message, the source line underlined, the hint.
func (d *Diagnostic) Error() string {
	var b strings.Builder
	if d.File != "" {
		b.WriteString(Printable(d.File))
		if d.Line > 0 {
			fmt.Fprintf(&b, ":%d", d.Line)
			if d.Column > 0 {
				fmt.Fprintf(&b, ":%d", d.Column)
			}
		}
		b.WriteString(": ")
	}
	b.WriteString(Printable(d.Message))
	if d.Line > 0 && d.Source != "" {
		before, marked, after := d.excerpt()
		fmt.Fprintf(&b, "\n%5d | %s%s%s", d.Line, before, marked, after)
		if d.Column > 0 {
			fmt.Fprintf(&b, "\n      | %s%s", strings.Repeat(" ", Width(before)), strings.Repeat("^", max(1, Width(marked))))
		}
	}
	for line := range strings.Lines(d.Hint) {
		b.WriteString("\n  " + Printable(strings.TrimSuffix(line, "\n")))
	}
	return b.String()
}

// excerpt splits the source line around the underlined part, and trims a long line to its neighbourhood.
func (d *Diagnostic) excerpt() (before, marked, after string) {
	const context = 70
	line := []rune(strings.ReplaceAll(d.Source, "\t", " "))
	from := min(max(d.Column-1, 0), len(line))
	to := min(from+min(max(d.Length, 1), context), len(line))
	before, after = string(line[max(0, from-context):from]), string(line[to:min(len(line), to+context)])
	if from > context {
		before = "…" + before
	}
	if to+context < len(line) {
		after += "…"
	}
	return Printable(before), Printable(string(line[from:to])), Printable(after)
}

// Diagnostics is all the errors of an input, reported together.
type Diagnostics []*Diagnostic

// Err returns the list as an error, or nil if it is empty.
func (ds Diagnostics) Err() error {
	if len(ds) == 0 {
		return nil
	}
	return ds
}

// Error shows the first twenty.
func (ds Diagnostics) Error() string {
	const most = 20
	var parts []string
	for _, d := range ds[:min(len(ds), most)] {
		parts = append(parts, d.Error())
	}
	if len(ds) > most {
		parts = append(parts, fmt.Sprintf("and %d more errors", len(ds)-most))
	}
	return strings.Join(parts, "\n")
}

// Unwrap lets errors.As find the first Diagnostic.
func (ds Diagnostics) Unwrap() []error {
	errs := make([]error, len(ds))
	for i, d := range ds {
		errs[i] = d
	}
	return errs
}

// Line returns line n of decoded text, counting from 1, or "".
func Line(data []byte, n int) string {
	for line := range bytes.Lines(data) {
		if n--; n == 0 {
			return string(bytes.TrimSuffix(line, []byte("\n")))
		}
	}
	return ""
}
