// Package text holds Diagnostic, which is released as spec.Diagnostic. The path of a released type's
// package is part of its identity, so it stays here; pipec's own code uses it through internal/base/text.
package text

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"

	"github.com/charmbracelet/x/ansi"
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
			fmt.Fprintf(&b, "\n      | %s%s", strings.Repeat(" ", ansi.StringWidth(before)), strings.Repeat("^", max(1, ansi.StringWidth(marked))))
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

// Printable makes a name from a user's file safe to show on one line: control
// characters, which could drive a terminal, become escapes such as \x1b.
func Printable(s string) string {
	unsafe := func(r rune) bool {
		return unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r) || r == '\u2028' || r == '\u2029'
	}
	s = strings.ToValidUTF8(s, "\ufffd")
	if !strings.ContainsFunc(s, unsafe) {
		return s
	}
	var b strings.Builder
	for _, r := range s {
		if unsafe(r) {
			b.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		} else {
			b.WriteRune(r)
		}
	}
	return b.String()
}
