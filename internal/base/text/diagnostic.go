package text

import (
	"bytes"
	"fmt"
	"strings"

	released "github.com/pipec-dev/pipec/internal/text"
)

// Diagnostic is an error with its place, its numbers and a way out.
type Diagnostic = released.Diagnostic

// Printable makes a name from a user's file safe to show on one line.
func Printable(s string) string { return released.Printable(s) }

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
		n--
		if n == 0 {
			return string(bytes.TrimSuffix(line, []byte("\n")))
		}
	}
	return ""
}
