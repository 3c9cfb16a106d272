package measured

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"sync"

	"github.com/klauspost/compress/gzip"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/traces/chrome"
	"github.com/pipec-dev/pipec/traces/internal/databases"
	"github.com/pipec-dev/pipec/traces/internal/events"
	"github.com/pipec-dev/pipec/traces/internal/record"
	"github.com/pipec-dev/pipec/traces/internal/sqlite"
	"github.com/pipec-dev/pipec/traces/internal/tables"
)

// syntax is how a trace is written, which says who reads it.
type syntax uint8

const (
	unknown syntax = iota
	ownJSON
	eventJSON
	csvTable
	parquetTable
	database
)

// source is a file to read.
type source struct {
	path   string
	size   int64
	zipped bool
	syntax syntax
	// foreign says what a file of unknown syntax is, if that can be told.
	foreign *text.Diagnostic
}

const headSize = 64 << 10

func sniff(path string) (source, error) {
	s := source{path: path}
	if info, err := os.Stat(path); err == nil {
		s.size = info.Size()
	}
	err := s.open(nil, func(r io.Reader) error {
		head, _ := io.ReadAll(io.LimitReader(r, headSize)) // damage further on is for the reader to report
		switch {
		case tables.IsParquet(head):
			s.syntax = parquetTable
		case sqlite.Is(head):
			return s.sniffDatabase()
		case chrome.IsOwn(head):
			s.syntax = ownJSON
		case events.Is(head):
			s.syntax = eventJSON
		case bytes.IndexByte(head, 0) < 0 && tables.Is(head):
			s.syntax = csvTable
		default:
			s.foreign = cmp.Or(nameForeign(path, head), tables.Lacks(path, head))
		}
		return nil
	})
	return s, err
}

func (s *source) sniffDatabase() error {
	if s.zipped {
		s.foreign = &text.Diagnostic{File: s.path, Message: "the file is a gzipped SQLite database, which cannot be read as a stream", Hint: "Unzip it first, with gunzip."}
		return nil
	}
	if err := databases.Check(s.path); errors.Is(err, databases.ErrForeign) {
		s.foreign = &text.Diagnostic{File: s.path, Message: err.Error(), Hint: formatsHint}
	} else {
		s.syntax = database // damage is for the reader to report
	}
	return nil
}

// open calls use with the file's content, unzipped and in UTF-8.
func (s *source) open(m *meter, use func(io.Reader) error) error {
	file, err := os.Open(s.path)
	if err != nil {
		return fileError(s.path, err)
	}
	defer file.Close()
	raw := &counter{r: file, meter: m}
	buffered := bufio.NewReaderSize(raw, headSize)
	var r io.Reader = buffered
	if magic, _ := buffered.Peek(2); string(magic) == "\x1f\x8b" {
		unzipped, err := gzip.NewReader(buffered)
		if err != nil {
			return fileError(s.path, err)
		}
		r, s.zipped = &inflated{r: unzipped, raw: raw}, true
	}
	return fileError(s.path, use(text.NewReader(r)))
}

func (s *source) read(f *record.File, m *meter) error {
	switch {
	case s.syntax == database:
		err := databases.Read(m.ctx, s.size, f)
		m.add(s.size)
		return fileError(s.path, cmp.Or(err, f.Err()))
	case s.syntax == parquetTable && s.size > maxParquet:
		return fileError(s.path, errParquetSize)
	}
	return s.open(m, func(r io.Reader) (err error) {
		switch s.syntax {
		case parquetTable:
			err = readParquet(r, f)
		case csvTable:
			err = tables.Read(r, f)
		default:
			ahead := readAhead(r)
			defer ahead.Close()
			err = events.Read(ahead, f)
		}
		if err != nil {
			return err
		}
		return f.Err()
	})
}

const maxParquet = 1 << 30

var errParquetSize = fmt.Errorf("a Parquet file is over the limit of %s; save it as CSV, which is read as a stream", units.Bytes(maxParquet))

// readParquet reads a whole file into memory, since its index is at its end. A gzipped one shows its size only then.
func readParquet(r io.Reader, f *record.File) error {
	data, err := io.ReadAll(io.LimitReader(r, maxParquet+1))
	if len(data) > maxParquet {
		err = errParquetSize
	}
	if err != nil {
		return err
	}
	return tables.ReadParquet(bytes.NewReader(data), int64(len(data)), f)
}

// fileError makes an error name its file, once.
func fileError(path string, err error) error {
	if _, placed := errors.AsType[*text.Diagnostic](err); placed || err == nil {
		return err
	}
	if inner, ok := errors.AsType[*fs.PathError](err); ok && inner.Path == path {
		err = inner.Err
	}
	return fmt.Errorf("%s: %w", text.Printable(path), err)
}

// meter adds up the progress of all files.
type meter struct {
	ctx         context.Context
	report      func(done, total int64)
	mu          sync.Mutex
	done, total int64
}

func newMeter(ctx context.Context, sources []source, report func(done, total int64)) *meter {
	m := &meter{ctx: ctx, report: report}
	for _, s := range sources {
		m.total += s.size
	}
	return m
}

// counter counts the bytes of a file as they are read, and stops when the context is done.
type counter struct {
	r     io.Reader
	n     int64
	meter *meter
}

func (c *counter) Read(p []byte) (int, error) {
	n, err := c.r.Read(p)
	c.n += int64(n)
	m := c.meter
	if m == nil {
		return n, err
	}
	if m.ctx.Err() != nil {
		return n, m.ctx.Err()
	}
	m.add(int64(n))
	return n, err
}

func (m *meter) add(bytes int64) {
	if m.report != nil {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.done += bytes
		m.report(m.done, m.total)
	}
}

// Traces unzip to 10 to 30 times their size; gzip can reach 1,032.
const (
	maxInflation = 250
	alwaysFine   = 64 << 20
	maxUnzipped  = 256 << 30
)

// inflated refuses a file that unzips to far more than a trace would.
type inflated struct {
	r   io.Reader
	raw *counter
	n   int64
}

func (z *inflated) Read(p []byte) (int, error) {
	n, err := z.r.Read(p)
	z.n += int64(n)
	if z.n > min(max(alwaysFine, maxInflation*z.raw.n), maxUnzipped) {
		return n, fmt.Errorf("the file unzips to over %d times its size or over %s, which is the limit; if it is a trace, unzip it first",
			maxInflation, units.Bytes(maxUnzipped))
	}
	return n, err
}

// ahead reads and unzips on one core while its reader parses on another.
type ahead struct {
	full, free chan []byte
	stop       chan struct{}
	err        error // set before full is closed
	held, rest []byte
}

func readAhead(r io.Reader) *ahead {
	const buffers, size = 3, 256 << 10
	a := &ahead{full: make(chan []byte, buffers), free: make(chan []byte, buffers), stop: make(chan struct{})}
	for range buffers {
		a.free <- make([]byte, size)
	}
	go func() {
		defer close(a.full)
		for a.err == nil {
			select {
			case <-a.stop:
				return
			case buf := <-a.free:
				var n int
				n, a.err = io.ReadFull(r, buf[:size])
				a.full <- buf[:n]
			}
		}
	}()
	return a
}

func (a *ahead) Read(p []byte) (int, error) {
	if len(a.rest) == 0 {
		if a.held != nil {
			a.free <- a.held
		}
		var ok bool
		a.held, ok = <-a.full
		if !ok {
			return 0, a.err
		}
		a.rest = a.held
	}
	n := copy(p, a.rest)
	a.rest = a.rest[n:]
	return n, nil
}

// Close waits until the file is no longer being read.
func (a *ahead) Close() {
	close(a.stop)
	for range a.full {
	}
}
