// Package tables reads the traces that are tables: the Ascend profiler's kernels,
// StragglerAnalysis's operations, and the plain CSV of a user's own timers.
package tables

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/traces/internal/record"
)

// format is a kind of table, known by some of its columns.
type format struct {
	name    string
	columns []string // the first says what a row is
	others  []string // that it has as a rule
	// bind finds the columns that it reads, and returns the function that reads a row.
	bind func(t *text.Table, f *record.File) (func(*cells), error)
}

var formats = []format{
	{record.Ascend, []string{"Name", "Start Time(us)", "Duration(us)"}, []string{"Accelerator Core", "Wait Time(us)"}, bindAscend},
	{record.Ascend, []string{"Op Name", "Task Duration(us)"}, []string{"OP Type", "Task Start Time(us)"}, bindAscend},
	{record.Straggler, []string{"optype", "start_ts"}, []string{"mb_id", "gmc", "seq_id"}, bindStraggler},
	{"plain CSV", []string{"phase", "rank"}, []string{"microbatch", "stage", "start_s", "start_ms", "start_us", "start_ns"}, bindPlain},
}

// Lacks returns an error that names the columns which a table lacks to be a trace, or nil if it is nothing like one.
func Lacks(path string, head []byte) *text.Diagnostic {
	head = head[:bytes.LastIndexByte(head, '\n')+1]
	for _, f := range formats {
		known := slices.Concat(f.columns, f.others)
		for _, name := range known {
			t, _ := text.ParseTable(path, head, name)
			if t == nil || len(slices.DeleteFunc(slices.Clone(known), func(c string) bool { return t.Column(c) < 0 })) < 3 {
				continue
			}
			d, _ := errors.AsType[*text.Diagnostic](need(t, slices.Collect(slices.Chunk(f.columns, 1))...))
			return d
		}
	}
	return nil
}

// detect returns the format of the table that starts with head, and the line of its header.
func detect(head []byte) (*format, []byte) {
	head = text.Decode(head)
	for range 50 { // rows of a title may come first
		var line []byte
		line, head, _ = bytes.Cut(head, []byte("\n"))
		for i := range formats {
			if _, err := text.ParseTable("", line, formats[i].columns...); err == nil {
				return &formats[i], bytes.Clone(line)
			}
		}
	}
	return nil, nil
}

// Is reports whether head is the start of a table that Read takes.
func Is(head []byte) bool {
	f, _ := detect(head)
	return f != nil
}

const (
	batchSize = 1 << 20
	maxRow    = 16 << 20
	maxErrors = 20
)

// Read reads a table into f. It parses a batch of rows at a time, each under a copy of the header.
func Read(in io.Reader, f *record.File) error {
	r := bufio.NewReaderSize(in, 64<<10)
	head, _ := r.Peek(r.Size())
	format, header := detect(head)
	if format == nil {
		return errors.New("the table has none of the headers that pipec knows")
	}
	f.Format = format.name
	c := &cells{}
	var read func(*cells)
	var batch []byte
	for more := true; more && len(c.errs) < maxErrors; {
		var err error
		if batch, more, err = fill(r, batch, f); err != nil {
			return err
		}
		if c.table, err = text.ParseTable(f.Path, batch, format.columns...); err != nil {
			return c.place(err)
		}
		if read == nil {
			if read, err = format.bind(c.table, f); err != nil {
				return err
			}
		}
		rows := c.table.Rows
		if n := len(rows); n > 0 && !bytes.HasSuffix(batch, []byte("\n")) && len(rows[n-1].Cells) < len(c.table.Header) {
			rows = rows[:n-1]
			f.CutOff()
		}
		if n := len(rows); n > 0 && !more && isTotals(c.table, rows[n-1], format) {
			rows = rows[:n-1]
		}
		c.table.Rows = rows
		for _, c.row = range rows {
			c.failed = false
			if len(c.errs) < maxErrors {
				read(c)
			}
			if c.rounded > 1 && 3*c.rounded > c.times {
				return c.place(c.lostDigits())
			}
		}
		c.offset += bytes.Count(batch, []byte("\n")) - 1
		batch = append(append(batch[:0], header...), '\n')
	}
	return c.errs.Err()
}

var totals = regexp.MustCompile(`(?i)^((grand |sub)?totals?|sum|summe|gesamt|somme|合计|总计|总和):?$`)

// isTotals reports whether a table's last row is one of sums: it says so, or it has sums under no more than two columns.
func isTotals(t *text.Table, row text.Row, f *format) bool {
	filled := slices.DeleteFunc(slices.Clone(row.Cells), func(cell string) bool { return cell == "" })
	what := row.Cell(t.Column(f.columns[0]))
	if totals.MatchString(filled[0]) {
		return what == "" || what == filled[0] && len(filled) < len(t.Header)
	}
	return what == "" && row.Cells[0] == "" && len(filled) <= 2
}

// fill adds whole rows to batch, and reports whether the file has more.
func fill(r *bufio.Reader, batch []byte, f *record.File) (_ []byte, more bool, err error) {
	for quotes := 0; len(batch) < batchSize+maxRow; {
		line, err := r.ReadSlice('\n')
		batch = append(batch, line...)
		quotes += bytes.Count(line, []byte(`"`))
		switch {
		case errors.Is(err, io.EOF):
			return batch, false, nil
		case errors.Is(err, io.ErrUnexpectedEOF):
			f.CutOff()
			return batch[:bytes.LastIndexByte(batch, '\n')+1], false, nil
		case err == nil && len(batch) >= batchSize && quotes%2 == 0:
			return batch, true, nil
		case err != nil && !errors.Is(err, bufio.ErrBufferFull):
			return nil, false, err
		}
	}
	return nil, false, fmt.Errorf("a row is over the limit of %d MiB, or a quote is never closed", maxRow>>20)
}

// cells reads the cells of one row, and keeps the first error of each.
type cells struct {
	table  *text.Table
	row    text.Row
	offset int // lines of the file before the batch
	failed bool
	errs   text.Diagnostics
	// Of the cells read as times, rounded have too few digits for their size, and example is the last of those.
	times, rounded int
	example        string
}

// place moves an error in the batch to its line in the file.
func (c *cells) place(err error) error {
	if d, ok := errors.AsType[*text.Diagnostic](err); ok && d.Line > 0 {
		d.Line += c.offset
	}
	return err
}

func (c *cells) check(err error) {
	if err == nil || c.failed {
		return
	}
	d, ok := errors.AsType[*text.Diagnostic](err)
	if !ok {
		d, _ = errors.AsType[*text.Diagnostic](c.table.Errorf(c.row, "%v", err))
	}
	d.Line += c.offset
	c.failed, c.errs = true, append(c.errs, d)
}

func (c *cells) text(column int) string { return c.row.Cell(column) }

// index reads a whole number. A cell that is empty, absent or negative is record.Unknown.
func (c *cells) index(column int) int {
	s := c.text(column)
	if n := record.Index(s); n >= 0 || s == "" || s == "-1" || s == "N/A" {
		return n
	}
	n, err := text.Int(s)
	if err != nil {
		c.check(fmt.Errorf("%s: %w", c.table.Header[column], err))
	}
	return int(max(n, record.Unknown))
}

func (c *cells) time(column int, unit time.Duration) time.Duration {
	cell := c.table.Decimal(c.row, column)
	if t, ok := record.Time(cell, unit); ok {
		c.times++
		if t > 24*time.Hour && (t%(1000*time.Second) == 0 || strings.ContainsAny(cell, "eE") && fewDigits.MatchString(cell)) {
			c.rounded, c.example = c.rounded+1, c.table.Header[column]+" is "+text.Quote(c.text(column))
		}
		return t
	}
	f, err := c.table.Number(c.row, column)
	c.check(err)
	t, ok := record.FloatTime(f, unit)
	if !ok {
		c.check(fmt.Errorf("%s: %g is too large for a time", c.table.Header[column], f))
	}
	return t
}

// fewDigits matches a clock's reading as a spreadsheet shows it. Saved once more, it ends in zeros.
var fewDigits = regexp.MustCompile(`^\d(\.\d{0,6})?[eE]`)

func (c *cells) lostDigits() error {
	return &text.Diagnostic{
		File: c.table.Name, Line: c.row.Line, Message: "the times have lost their digits, as they do when a spreadsheet saves them: " + c.example,
		Hint: "Give the file as it was first written, or import its columns of times as text before you save it.",
	}
}

// need returns an error that lists the columns that a table lacks. Each may have several names.
func need(t *text.Table, columns ...[]string) error {
	var lacks []string
	for _, names := range columns {
		if t.Column(names...) < 0 {
			lacks = append(lacks, text.List(names, "or"))
		}
	}
	if len(lacks) == 0 {
		return nil
	}
	header := slices.Clone(t.Header)
	for i, name := range header {
		header[i] = cmp.Or(text.Printable(name), `""`)
	}
	return &text.Diagnostic{
		File: t.Name, Message: "the table has no column " + text.List(lacks, "and no column"),
		Hint: "Its columns are " + text.List(header, "and") + ".",
	}
}
