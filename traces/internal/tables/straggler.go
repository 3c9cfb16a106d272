package tables

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/parquet-go/parquet-go"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/traces"
	"github.com/pipec-dev/pipec/traces/internal/record"
)

// bindStraggler reads the table of ByteDance's StragglerAnalysis. Its stage is a rank's place in the
// pipeline, gmc is the stage proper, and its sends and receives have neither stage nor micro-batch.
func bindStraggler(t *text.Table, f *record.File) (func(*cells), error) {
	if err := need(t, []string{"rank"}, []string{"step"}, []string{"duration"}, []string{"mb_id"}, []string{"gmc", "stage"}); err != nil {
		return nil, err
	}
	rank, step, optype, start, length := t.Column("rank"), t.Column("step"), t.Column("optype"), t.Column("start_ts"), t.Column("duration")
	microbatch, stage := t.Column("mb_id"), t.Column("gmc", "stage")
	return func(c *cells) {
		verb, ok := record.FindVerb(c.text(optype))
		if c.text(optype) == "" {
			c.check(errors.New("the row has no optype"))
		} else if !ok {
			name := strings.Clone(c.text(optype))
			verb.Op, _ = f.Rules.Apply(record.Op{Name: name, Kind: record.Other, Class: record.Comm, Traffic: traces.TP})
			verb.Phase = traces.Update
		}
		row := record.Row{Verb: verb, Step: c.index(step), Stage: c.index(stage), Microbatch: c.index(microbatch), Start: c.time(start, time.Second)}
		row.End = row.Start + c.time(length, time.Second)
		if id := c.index(rank); !c.failed {
			c.check(f.Rank(id).AddRow(row))
		}
	}, nil
}

// IsParquet reports whether head is the start of a Parquet file.
func IsParquet(head []byte) bool { return bytes.HasPrefix(head, []byte("PAR1")) }

// ReadParquet reads StragglerAnalysis's table from Parquet, through the same code as its CSV.
func ReadParquet(in io.ReaderAt, size int64, f *record.File) (err error) {
	defer func() {
		// The library trusts the sizes and offsets in a file.
		if p := recover(); p != nil {
			err = fmt.Errorf("the Parquet file is damaged: %v", p)
		}
	}()
	file, err := parquet.OpenFile(in, size, parquet.SkipPageIndex(true), parquet.SkipBloomFilters(true))
	if err != nil {
		return fmt.Errorf("the Parquet file is cut off or damaged, and its index is at its end: %w", err)
	}
	if file.NumRows() > record.MaxEvents {
		return fmt.Errorf("the Parquet file has %s rows, and the limit is %s; record fewer steps", units.Int(file.NumRows()), units.Int(record.MaxEvents))
	}
	c := &cells{table: &text.Table{Name: f.Path}}
	for _, path := range file.Schema().Columns() {
		c.table.Header = append(c.table.Header, strings.Join(path, "."))
	}
	if err := need(c.table, []string{"optype"}, []string{"start_ts"}); err != nil {
		return err
	}
	read, err := bindStraggler(c.table, f)
	if err != nil {
		return err
	}
	f.Format = record.Straggler
	c.row.Cells = make([]string, len(c.table.Header))
	r := parquet.NewReader(file)
	defer r.Close()
	rows := make([]parquet.Row, 256)
	for err == nil && len(c.errs) < maxErrors {
		var n int
		n, err = r.ReadRows(rows)
		for _, row := range rows[:n] {
			for _, v := range row {
				c.row.Cells[v.Column()] = cell(v)
			}
			c.row.Line, c.failed = c.row.Line+1, false
			read(c)
		}
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return fmt.Errorf("the Parquet file is damaged: %w", err)
	}
	return c.errs.Err()
}

func cell(v parquet.Value) string {
	switch {
	case v.IsNull():
		return ""
	case v.Kind() == parquet.Float:
		return strconv.FormatFloat(float64(v.Float()), 'f', -1, 64)
	case v.Kind() == parquet.Double:
		return strconv.FormatFloat(v.Double(), 'f', -1, 64)
	}
	return v.String()
}
