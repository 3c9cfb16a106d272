// Package databases reads the traces that are SQLite files: the export of Nsight Systems, and the Ascend profiler's.
// It names the tables and columns that it reads, and those that hold the job's environment are not among them.
package databases

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/traces/internal/host"
	"github.com/pipec-dev/pipec/traces/internal/record"
	"github.com/pipec-dev/pipec/traces/internal/sqlite"
)

// Limits on one database.
const (
	maxBytes  = 64 << 30
	maxName   = 64 << 10 // bytes; the rest of a name is dropped
	maxLabels = 1 << 17  // names of the host's ranges; those that come later share one
)

// ErrForeign says that a database is not a profiler's.
var ErrForeign = errors.New("the SQLite database is not a trace: it has neither the kernels of Nsight Systems " +
	"(CUPTI_ACTIVITY_KIND_KERNEL) nor those of the Ascend profiler (COMPUTE_TASK_INFO)")

// reader holds what both profilers' readers need.
type reader struct {
	ctx     context.Context
	db      *sqlite.DB
	file    *record.File
	strings string // the table of names by id
	names   map[int64]string
	labels  map[string]*host.Label
	untimed int
	err     error // the first; later scans do nothing
}

// dialect returns the function that reads a database, or nil.
func dialect(db *sqlite.DB) func(*reader) {
	switch {
	case db.Has("StringIds"):
		return (*reader).nsight
	case db.Has("STRING_IDS"):
		return (*reader).ascend
	case db.Has("StepTraceTime"), db.Has("CommAnalyzerTime"):
		return (*reader).ascendSummary
	}
	return nil
}

// Check returns ErrForeign, or why the database at path cannot be opened, or nil.
func Check(path string) error {
	db, err := sqlite.Open(path)
	if err != nil {
		return err
	}
	defer db.Close()
	if dialect(db) == nil {
		return ErrForeign
	}
	return nil
}

// Read reads the database at f.Path, which has size bytes, into f.
func Read(ctx context.Context, size int64, f *record.File) error {
	if size > maxBytes {
		return fmt.Errorf("the database has %s, and the limit is %s; record fewer steps", units.Bytes(size), units.Bytes(maxBytes))
	}
	db, err := sqlite.Open(f.Path)
	if err != nil {
		return err
	}
	defer db.Close()
	read := dialect(db)
	if read == nil {
		return ErrForeign
	}
	r := &reader{ctx: ctx, db: db, file: f, names: map[int64]string{}, labels: map[string]*host.Label{}}
	read(r)
	if r.untimed > 0 {
		f.Notef("%s: events left out because their time is missing, negative or not a number: %s", text.Printable(f.Path), units.Int(r.untimed))
	}
	return r.err
}

// scan runs SELECT columns FROM table, then rest. A profiler leaves an empty table out, so one that is absent has no rows.
func (r *reader) scan(table, columns, rest string, visit func(sqlite.Row)) {
	if r.err != nil || !r.db.Has(table) {
		return
	}
	rows := 0
	err := r.db.Scan("SELECT "+columns+" FROM "+table+" "+rest, func(row sqlite.Row) error {
		visit(row)
		rows++
		if rows%4096 != 0 {
			return nil
		}
		return errors.Join(r.err, r.ctx.Err(), r.file.Err())
	})
	if err != nil && r.err == nil {
		r.err = fmt.Errorf("table %s: %w", table, err)
	}
}

// optional returns a column's name if the table has it, and otherwise what stands in for it. Columns vary with the version.
func (r *reader) optional(table, column, standIn string) string {
	if columns, _ := r.db.Columns(table); columns[strings.ToLower(column)] { // the scan reports a table that cannot be read
		return column
	}
	return standIn
}

// name returns the string with an id, or "".
func (r *reader) name(id int64) string {
	name, ok := r.names[id]
	if !ok {
		r.scan(r.strings, "value", fmt.Sprintf("WHERE id = %d LIMIT 1", id), func(row sqlite.Row) { name = clean(row.Text(0)) })
		r.names[id] = name
	}
	return name
}

func clean(name []byte) string {
	return strings.ToValidUTF8(string(name[:min(len(name), maxName)]), "\ufffd")
}

// label returns what the name of a range means. PyTorch's own operators are too many to list as regions.
func (r *reader) label(name []byte) *host.Label {
	if l := r.labels[string(name)]; l != nil {
		return l
	}
	if len(r.labels) >= maxLabels {
		r.file.Notef("the host's ranges have over %s names, and the later ones are counted as one", units.Int(maxLabels))
		name = []byte("other ranges")
	}
	l := r.labels[string(name)]
	if l == nil {
		l = host.NewLabel(clean(name))
		l.Tallied = !strings.HasPrefix(l.Name, "aten::") && !strings.HasPrefix(l.Name, "aclnn")
		r.labels[string(name)] = l
	}
	return l
}

// times reads a start and an end in nanoseconds from a row's first two cells.
func times(row sqlite.Row) (start, end time.Duration, ok bool) {
	start, end = time.Duration(row.Int(0)), time.Duration(row.Int(1))
	return start, end, -record.MaxTime < start && start <= end && end < record.MaxTime && (start != 0 || !row.Null(0)) && (end != 0 || !row.Null(1))
}

// device is one accelerator of one process.
type device struct {
	pid, id int64
	rank    *record.Rank
	lanes   map[int64]uint16 // by stream
	host    *host.Device
	marked  []host.Annotation
}

func (d *device) lane(stream int64) uint16 {
	lane, ok := d.lanes[stream]
	if !ok {
		lane = d.rank.Lane(fmt.Sprint("stream ", stream))
		d.lanes[stream] = lane
	}
	return lane
}

// addRange passes a range of the host's on to the device.
func (d *device) addRange(l *host.Label, start, end time.Duration) {
	if !l.Marks {
		d.host.Range(l, start, end)
	} else if len(d.marked) < d.rank.Events.Len()+maxLabels {
		d.marked = append(d.marked, host.Annotation{Start: start, End: end, Name: l.Name})
	}
}
