// Package sqlite scans the tables of a SQLite file, and never changes the file or its folder.
//
// It calls the library's C interface, since database/sql boxes every cell and is several times slower.
// It imports nothing else of pipec's, so that the library is seldom linked again.
package sqlite

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"modernc.org/libc"
	lib "modernc.org/sqlite/lib"
)

// Is reports whether head is the start of a SQLite file.
func Is(head []byte) bool { return bytes.HasPrefix(head, []byte("SQLite format 3\x00")) }

// DB is an open file. It is for one goroutine.
type DB struct {
	tls    *libc.TLS
	handle uintptr
	tables map[string]bool
}

var errBusy = errors.New("another program is writing to the database, or stopped before it had finished; " +
	"wait for the export to end, close the viewer that has it open, or export it again")

// Open opens a file for reading.
func Open(path string) (*DB, error) {
	options, err := inspect(path)
	if err != nil {
		return nil, err
	}
	absolute, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	uri := url.URL{Scheme: "file", Path: "/" + strings.TrimPrefix(filepath.ToSlash(absolute), "/"), RawQuery: options}
	db := &DB{tls: libc.NewTLS(), tables: map[string]bool{}}
	const flags = lib.SQLITE_OPEN_READONLY | lib.SQLITE_OPEN_URI | lib.SQLITE_OPEN_NOMUTEX
	db.handle, err = db.create(uri.String(), func(name, out uintptr) int32 { return lib.Xsqlite3_open_v2(db.tls, name, out, flags, 0) })
	if err == nil {
		// Views and virtual tables are left out: they run a program of the file's, which need not end.
		err = db.Scan("SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage > 0", func(r Row) error {
			db.tables[strings.ToLower(string(r.Text(0)))] = true
			return nil
		})
	}
	if err != nil {
		db.Close()
		return nil, err
	}
	return db, nil
}

// inspect checks the file's header, and returns the options with which opening it creates no file.
// The header's layout is in https://sqlite.org/fileformat.html, section 1.3.
func inspect(path string) (options string, err error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return "", err
	}
	var header [100]byte
	if _, err := io.ReadFull(file, header[:]); err != nil {
		return "", fmt.Errorf("the database is cut off after %d bytes; copy or export it again", info.Size())
	}
	for _, suffix := range []string{"-wal", "-journal"} {
		if pending(path + suffix) {
			return "", errBusy
		}
	}
	pageSize := int64(binary.BigEndian.Uint16(header[16:]))
	if pageSize == 1 {
		pageSize = 1 << 16
	}
	sizeIsKept := bytes.Equal(header[24:28], header[92:96])
	if size := pageSize * int64(binary.BigEndian.Uint32(header[28:])); sizeIsKept && size > info.Size() {
		return "", fmt.Errorf("the database is cut off: it has %d of its %d bytes; copy or export it again", info.Size(), size)
	}
	if writeAhead := header[18] == 2; writeAhead {
		return "mode=ro&immutable=1", nil // or SQLite would put its log beside the file
	}
	return "mode=ro", nil
}

// pending reports whether a journal holds changes. One that is done with is absent, empty or starts with zeros.
func pending(journal string) bool {
	info, err := os.Stat(journal)
	if err != nil || !info.Mode().IsRegular() {
		return false
	}
	file, err := os.Open(journal)
	if err != nil {
		return info.Size() > 0
	}
	defer file.Close()
	var magic [4]byte
	_, _ = io.ReadFull(file, magic[:]) // a short one leaves zeros
	return magic != [4]byte{}
}

// create calls a function of the library that takes a string and gives an object.
func (db *DB) create(s string, call func(text, out uintptr) int32) (uintptr, error) {
	text, err := libc.CString(s)
	if err != nil {
		return 0, err
	}
	defer libc.Xfree(db.tls, text)
	const pointerSize = 8
	out := db.tls.Alloc(pointerSize)
	defer db.tls.Free(pointerSize)
	code := call(text, out)
	return libc.AtomicLoadPUintptr(out), db.errorOf(code)
}

func (db *DB) errorOf(code int32) error {
	switch code & 0xff {
	case lib.SQLITE_OK, lib.SQLITE_DONE:
		return nil
	case lib.SQLITE_BUSY, lib.SQLITE_LOCKED, lib.SQLITE_READONLY:
		return errBusy
	case lib.SQLITE_CORRUPT, lib.SQLITE_NOTADB:
		return errors.New("the database is damaged; copy or export it again")
	}
	if db.handle == 0 {
		return errors.New(libc.GoString(lib.Xsqlite3_errstr(db.tls, code)))
	}
	return fmt.Errorf("the database cannot be read: %q", libc.GoString(lib.Xsqlite3_errmsg(db.tls, db.handle)))
}

// Close closes the file.
func (db *DB) Close() {
	lib.Xsqlite3_close_v2(db.tls, db.handle)
	db.tls.Close()
}

// Has reports whether the file has a table.
func (db *DB) Has(table string) bool { return db.tables[strings.ToLower(table)] }

// Columns returns the names of a table's columns, in lower case.
func (db *DB) Columns(table string) (map[string]bool, error) {
	columns := map[string]bool{}
	return columns, db.Scan("PRAGMA table_info("+table+")", func(r Row) error {
		columns[strings.ToLower(string(r.Text(1)))] = true
		return nil
	})
}

// Row is the current row of a scan.
type Row struct {
	tls       *libc.TLS
	statement uintptr
}

// Scan calls visit with each row of a query, until it returns an error.
func (db *DB) Scan(query string, visit func(Row) error) error {
	statement, err := db.create(query, func(text, out uintptr) int32 { return lib.Xsqlite3_prepare_v2(db.tls, db.handle, text, -1, out, 0) })
	if err != nil {
		return err
	}
	defer lib.Xsqlite3_finalize(db.tls, statement)
	for {
		code := lib.Xsqlite3_step(db.tls, statement)
		if code != lib.SQLITE_ROW {
			return db.errorOf(code)
		}
		if err := visit(Row{db.tls, statement}); err != nil {
			return err
		}
	}
}

// Int returns a cell as a whole number, also if it is stored as text. NULL is 0.
func (r Row) Int(column int32) int64 { return lib.Xsqlite3_column_int64(r.tls, r.statement, column) }

// Null reports whether a cell is NULL.
func (r Row) Null(column int32) bool {
	return lib.Xsqlite3_column_type(r.tls, r.statement, column) == lib.SQLITE_NULL
}

// Text returns a cell's bytes, which need not be UTF-8. They last until the next row.
func (r Row) Text(column int32) []byte {
	data := lib.Xsqlite3_column_blob(r.tls, r.statement, column)
	return libc.GoBytes(data, int(lib.Xsqlite3_column_bytes(r.tls, r.statement, column)))
}
