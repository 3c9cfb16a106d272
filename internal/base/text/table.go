package text

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
)

// Row is a line of a table, with its cells trimmed.
type Row struct {
	Line  int // from 1
	Cells []string
}

// Cell returns the cell in a column, or "" if the row is shorter or the column is -1.
func (r Row) Cell(column int) string {
	if column < 0 || column >= len(r.Cells) {
		return ""
	}
	return r.Cells[column]
}

// Table is a CSV file with a header.
type Table struct {
	Name   string
	Header []string
	Rows   []Row
	comma  rune
	marks  []rune // the decimal mark of each column, once a number has needed them
}

// ParseTable reads a table whose cells are parted by commas, semicolons or tabs. Its
// header is the first row that has all the required columns, or with none required
// the first of several cells. Titles above it, blank rows and repeats of it are skipped.
func ParseTable(name string, data []byte, required ...string) (*Table, error) {
	data = Decode(data)
	if err := Readable(name, data); err != nil {
		return nil, err
	}
	var closest *Table
	missing := required
	for _, comma := range ",;\t" {
		r := csv.NewReader(bytes.NewReader(data))
		r.Comma, r.FieldsPerRecord, r.LazyQuotes, r.TrimLeadingSpace = comma, -1, true, comma != '\t'
		for range maxTitleRows {
			row, err := nextRow(r)
			if err != nil {
				break
			}
			t := &Table{Name: name, Header: row.Cells, comma: comma}
			lacks := slices.DeleteFunc(slices.Clone(required), func(c string) bool { return t.Column(c) >= 0 })
			if len(lacks) == 0 && (len(required) > 0 || len(row.Cells) > 1 && row.Cells[1] != "") {
				return t, t.readRows(r, row, required)
			}
			if len(lacks) < len(missing) {
				closest, missing = t, lacks
			}
		}
	}
	d := &Diagnostic{File: name, Message: "the table has no header row"}
	if closest != nil {
		d.Message = "the table has no column " + strings.Join(missing, ", ")
		d.Hint = "Its columns are " + strings.Join(closest.Header, ", ") + "."
	} else if len(required) > 0 {
		d.Hint = "It needs the columns " + strings.Join(required, ", ") + "."
	}
	return nil, d
}

const maxTitleRows = 50

func nextRow(r *csv.Reader) (Row, error) {
	for {
		cells, err := r.Read()
		if err != nil {
			return Row{}, err
		}
		for i := range cells {
			cells[i] = strings.TrimSpace(cells[i])
		}
		if slices.ContainsFunc(cells, func(c string) bool { return c != "" }) {
			line, _ := r.FieldPos(0)
			return Row{line, cells}, nil
		}
	}
}

func (t *Table) readRows(r *csv.Reader, header Row, required []string) error {
	for _, name := range required {
		rest := Table{Header: t.Header[t.Column(name)+1:]}
		if rest.Column(name) >= 0 {
			return t.Errorf(header, "the table has two columns called %s", name)
		}
	}
	for {
		row, err := nextRow(r)
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return fmt.Errorf("%s: %w", Printable(t.Name), err)
		case len(row.Cells) > len(t.Header) && strings.Join(row.Cells[len(t.Header):], "") != "":
			return t.Errorf(row, "the row has %d cells and the header %d; a number with a comma in it needs quotes", len(row.Cells), len(t.Header))
		case !slices.Equal(row.Cells, t.Header):
			t.Rows = append(t.Rows, row)
		}
	}
}

// Column returns the index of the first of names that the header has, whatever its
// letter case, spaces, hyphens and underscores, or -1.
func (t *Table) Column(names ...string) int {
	for _, name := range names {
		name = Fold(name)
		if i := slices.IndexFunc(t.Header, func(h string) bool { return Fold(h) == name }); i >= 0 {
			return i
		}
	}
	return -1
}

var (
	commaNumber = regexp.MustCompile(`^[-+]?(\d+|\d{1,3}([. ]\d{3})+),\d+([eE][-+]?\d+)?$`)
	pointNumber = regexp.MustCompile(`^[-+]?\d*\.\d[^,]*$`)
	// With three digits after it, a mark may group digits or start the decimals.
	eitherMark = regexp.MustCompile(`^[-+]?[1-9]\d{0,2}([.,]\d{3})+$`)
)

// Decimal returns a cell with a decimal point, if its column has decimal commas.
func (t *Table) Decimal(row Row, column int) string {
	cell := row.Cell(column)
	if !strings.ContainsAny(cell, ".,") || !t.hasDecimalComma(column) {
		return cell
	}
	return strings.ReplaceAll(strings.ReplaceAll(cell, ".", ""), ",", ".")
}

// hasDecimalComma goes by the cells that can be read only one way: the column's own, or else those of the whole table.
func (t *Table) hasDecimalComma(column int) bool {
	if t.marks == nil {
		for i := range t.Header {
			t.marks = append(t.marks, t.decimalMark(i))
		}
	}
	if column < len(t.marks) && t.marks[column] != 0 {
		return t.marks[column] == ','
	}
	return slices.Contains(t.marks, ',') && !slices.Contains(t.marks, '.')
}

// decimalMark returns the mark that a column's numbers show, or 0. Spreadsheets write semicolons if it is the comma.
func (t *Table) decimalMark(column int) (mark rune) {
	for _, row := range t.Rows {
		switch cell := row.Cell(column); {
		case !strings.ContainsAny(cell, ".,"):
		case pointNumber.MatchString(cell) && !eitherMark.MatchString(cell):
			return '.'
		case mark == 0 && commaNumber.MatchString(cell) && (t.comma == ';' || !eitherMark.MatchString(cell)):
			mark = ','
		}
	}
	return mark
}

// Number reads a cell as a number. Its error gives the line and the column's name.
func (t *Table) Number(row Row, column int) (float64, error) {
	cell, name := t.Decimal(row, column), Row{Cells: t.Header}.Cell(column)
	if t.comma == ';' && strings.Count(cell, ",") == 1 && !strings.Contains(cell, ".") {
		return 0, t.Errorf(row, "%s: %s may have a decimal comma, and other cells of the column have points; save the table with one of the two", name, Quote(cell))
	}
	v, err := Number(cell)
	if err != nil {
		return 0, t.Errorf(row, "%s: %v", name, err)
	}
	return v, nil
}

// Errorf returns an error at a row.
func (t *Table) Errorf(row Row, format string, args ...any) error {
	return &Diagnostic{File: t.Name, Line: row.Line, Message: fmt.Sprintf(format, args...), Source: strings.Join(row.Cells, string(t.comma))}
}
