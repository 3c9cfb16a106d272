package documents

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/pipec-dev/pipec/internal/base/text"
)

// mostTitleRows is how many rows may stand above the first length.
const mostTitleRows = 50

// lengthWords are the names, or the ends of the names, by which a table's column of lengths is known.
var lengthWords = []string{"length", "lengths", "len", "lens", "tokens", "tokencount"}

// summaryWords label a row that sums up a table, and is no document.
var summaryWords = []string{"total", "grandtotal", "sum", "mean", "average"}

// spreadsheetError matches what stands in a cell whose formula failed. It is no comment.
var spreadsheetError = regexp.MustCompile(`#(N/A|[A-Z/0]+[!?])`)

// Read returns the lengths in a file: one a line, below a title if need be; a list on one
// line or in brackets; or a table with a column named like length or tokens.
func Read(name string, data []byte) ([]int, error) {
	r := reader{name: name, column: -1}
	whole := strings.TrimSpace(string(data))
	list := strings.HasPrefix(whole, "[") || !strings.Contains(whole, "\n") && !isNumber(whole)
	for line := range strings.Lines(string(data)) {
		r.line, r.source = r.line+1, strings.TrimRight(line, "\n")
		row := r.source
		if !spreadsheetError.MatchString(row) {
			row, _, _ = strings.Cut(row, "#")
		}
		if !list && strings.HasPrefix(strings.ToLower(row), "sep=") || strings.HasPrefix(row, "```") { // Excel's hint, or Markdown's fence
			continue
		}
		read := r.row
		if list {
			read = r.list
		}
		if err := read(row); err != nil {
			return nil, err
		}
	}
	if len(r.lengths) == 0 {
		return nil, &text.Diagnostic{File: name, Message: "the file has no lengths", Hint: "Write the tokens of one document on each line."}
	}
	if countsRows(r.lengths) {
		return nil, &text.Diagnostic{File: name, Message: "the numbers count the rows, and are no lengths", Hint: "Give the table a column called length."}
	}
	return r.lengths, nil
}

// countsRows reports whether some numbers go 1, 2, 3 and on.
func countsRows(numbers []int) bool {
	for i, n := range numbers {
		if n != i+1 {
			return false
		}
	}
	return len(numbers) > 2
}

type reader struct {
	name, source string
	line         int
	separator    string // of a table
	column       int    // of its lengths, or -1 if the file is no table
	columns      int
	titles       int
	named        bool // the last of them was the header of a lone column
	lengths      []int
}

const separators = ",;\t|"

func isNumber(s string) bool {
	_, err := text.Number(s)
	return err == nil
}

func (r *reader) list(row string) error {
	for _, word := range strings.FieldsFunc(row, func(c rune) bool { return unicode.IsSpace(c) || strings.ContainsRune(separators+"[]", c) }) {
		if err := r.add(word); err != nil {
			return err
		}
	}
	return nil
}

func (r *reader) row(row string) error {
	cell := strings.TrimFunc(row, func(c rune) bool { return unicode.IsSpace(c) || strings.ContainsRune(separators, c) })
	switch {
	case cell == "":
		return nil
	case r.lengths == nil && r.titles < mostTitleRows && !r.isData(row, cell):
		if r.named && !namesLengths(cell) { // below the header, only a row of units is no length
			return r.add(cell)
		}
		r.titles, r.named = r.titles+1, slices.Contains(lengthWords, text.Fold(cell))
		r.header(row)
		return nil
	case r.column < 0:
		return r.add(cell)
	}
	cells := split(row, r.separator)
	if len(cells) <= r.column || strings.Join(cells[min(r.columns, len(cells)):], "") != "" {
		return r.errorf("Put quotes round a cell that holds the separator.", "the row has %d cells, and the header has %d", len(cells), r.columns)
	}
	switch label := text.Fold(cells[0]); {
	case r.column > 0 && slices.Contains(summaryWords, label):
		return nil
	case cells[r.column] == "":
		return r.errorf("Fill it in, or remove the row.", "the row has no length")
	}
	return r.add(cells[r.column])
}

// isData tells the first row of lengths from a title or a header.
func (r *reader) isData(row, cell string) bool {
	if r.column < 0 {
		return !strings.ContainsFunc(cell, unicode.IsLetter) || isNumber(cell)
	}
	return slices.ContainsFunc(split(row, r.separator), isNumber)
}

func namesLengths(cell string) bool {
	return slices.ContainsFunc(lengthWords, func(word string) bool { return strings.HasSuffix(text.Fold(cell), word) })
}

// header notes the column of lengths, if row names one among several.
func (r *reader) header(row string) {
	for _, separator := range strings.Split(separators, "") {
		cells := split(row, separator)
		at := slices.IndexFunc(cells, namesLengths)
		if at >= 0 && len(cells) > 1 {
			r.separator, r.column, r.columns = separator, at, len(cells)
			return
		}
	}
	if r.column >= 0 && !strings.Contains(row, r.separator) { // what looked like a header was a title
		r.column = -1
	}
}

// split parts a row at each separator that is not inside quotes.
func split(row, separator string) (cells []string) {
	const padding = "\" \t\r\u00a0"
	quoted, from := false, 0
	for i := range len(row) {
		switch {
		case row[i] == '"':
			quoted = !quoted
		case row[i] == separator[0] && !quoted:
			cells, from = append(cells, strings.Trim(row[from:i], padding)), i+1
		}
	}
	return append(cells, strings.Trim(row[from:], padding))
}

func (r *reader) add(word string) error {
	n, err := text.Int(word)
	switch {
	case err != nil && strings.ContainsAny(word, separators+" "):
		return r.errorf("Write one length on each line, or give the table a header with a column called length.", "%s is not one whole number", text.Quote(word))
	case err != nil:
		return r.errorf("Write the tokens of one document on each line.", "%v", err)
	case n < 1 || n > Longest:
		return r.errorf("Remove the line. If it is the name of a column, as pandas writes 0, call it length.", "a document has from 1 to %d tokens, not %d", Longest, n)
	}
	r.lengths = append(r.lengths, int(n))
	return nil
}

func (r *reader) errorf(hint, format string, args ...any) error {
	return &text.Diagnostic{File: r.name, Line: r.line, Source: r.source, Message: fmt.Sprintf(format, args...), Hint: hint}
}
