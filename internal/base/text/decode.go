// Package text reads text as people, Windows and spreadsheets save it, and words
// the errors that point into it.
package text

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"unicode/utf8"

	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
)

const bom = "\xef\xbb\xbf"

// Decode returns data as UTF-8 with LF line ends and no byte-order mark. It reads
// UTF-16 with or without a mark, and takes a byte that is not UTF-8 as Windows-1252.
// The result may share memory with data.
func Decode(data []byte) []byte {
	if order, ok := utf16Order(data); ok {
		data, _ = unicode.UTF16(order, unicode.UseBOM).NewDecoder().Bytes(data) // replaces what it cannot read
	}
	data = bytes.TrimPrefix(data, []byte(bom))
	if !utf8.Valid(data) {
		data = repair(data)
	}
	if bytes.IndexByte(data, '\r') >= 0 {
		data = bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n"))
		data = bytes.ReplaceAll(data, []byte("\r"), []byte("\n"))
	}
	return data
}

func repair(data []byte) []byte {
	out := make([]byte, 0, len(data)+16)
	for len(data) > 0 {
		r, n := utf8.DecodeRune(data)
		if r == utf8.RuneError && n == 1 {
			r = charmap.Windows1252.DecodeByte(data[0])
		}
		out, data = utf8.AppendRune(out, r), data[n:]
	}
	return out
}

// utf16Order recognises UTF-16 by its mark, or by two ASCII characters at the start.
func utf16Order(head []byte) (unicode.Endianness, bool) {
	switch {
	case bytes.HasPrefix(head, []byte{0xff, 0xfe}):
		return unicode.LittleEndian, true
	case bytes.HasPrefix(head, []byte{0xfe, 0xff}):
		return unicode.BigEndian, true
	case len(head) < 4:
	case head[0] != 0 && head[1] == 0 && head[2] != 0 && head[3] == 0:
		return unicode.LittleEndian, true
	case head[0] == 0 && head[1] != 0 && head[2] == 0 && head[3] != 0:
		return unicode.BigEndian, true
	}
	return unicode.LittleEndian, false
}

// NewReader is Decode for a stream: it drops a byte-order mark and converts UTF-16.
// UTF-8 passes through at no cost, so line ends stay as they are; JSON, encoding/csv
// and bufio.Scanner all take CRLF.
func NewReader(r io.Reader) io.Reader {
	br := bufio.NewReader(r)
	head, err := br.Peek(4)
	if err != nil && err != io.EOF {
		return failedReader{err}
	}
	if order, ok := utf16Order(head); ok {
		return unicode.UTF16(order, unicode.UseBOM).NewDecoder().Reader(br)
	}
	if bytes.HasPrefix(head, []byte(bom)) {
		_, _ = br.Discard(len(bom)) // just peeked
	}
	return br
}

type failedReader struct{ err error }

func (r failedReader) Read([]byte) (int, error) { return 0, r.err }

// ReadFile reads and decodes a file of at most limit bytes. Its errors name the file.
func ReadFile(path string, limit int64) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, fileError(path, err)
	}
	defer f.Close()
	tooLarge := fmt.Errorf("%s: the file is larger than the limit of %g MiB for its kind", Printable(path), float64(limit)/(1<<20))
	if info, err := f.Stat(); err == nil && info.IsDir() {
		return nil, fmt.Errorf("%s: this is a folder, and a file is needed", Printable(path))
	} else if err == nil && info.Size() > limit {
		return nil, tooLarge
	}
	data, err := io.ReadAll(io.LimitReader(f, limit+1))
	if err != nil {
		return nil, fileError(path, err)
	}
	if int64(len(data)) > limit {
		return nil, tooLarge
	}
	return Decode(data), nil
}

func fileError(path string, err error) error {
	if pe, ok := errors.AsType[*fs.PathError](err); ok {
		err = pe.Err
	}
	return fmt.Errorf("%s: %w", Printable(path), err)
}
