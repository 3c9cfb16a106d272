// Package text reads text as people, Windows and spreadsheets save it, words the
// errors that point into it, and lays it out for a terminal.
package text

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// SaveAsUTF8 is the hint for a file in an encoding that pipec does not read.
const SaveAsUTF8 = "Save it as UTF-8 (in a spreadsheet, as CSV UTF-8), or convert it: iconv -f ENCODING -t UTF-8 FILE"

// Decode returns data as UTF-8 with LF line ends. It is read as UTF-8 unless a byte-order mark says UTF-16.
func Decode(data []byte) []byte {
	data, _, _ = transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), data) // what it cannot read becomes U+FFFD
	if bytes.IndexByte(data, '\r') >= 0 {
		data = bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n"))
		data = bytes.ReplaceAll(data, []byte("\r"), []byte("\n"))
	}
	return data
}

// NewReader is Decode for a stream. Without a byte-order mark it changes no byte. Line ends stay
// as they are; JSON, encoding/csv and bufio.Scanner all take CRLF.
func NewReader(r io.Reader) io.Reader {
	return transform.NewReader(r, unicode.BOMOverride(transform.Nop))
}

// Readable returns an error if decoded data is not text, as UTF-16 without its mark and a workbook are not.
// It looks at the start alone, because a crash can leave zero bytes further down in a good log.
func Readable(name string, decoded []byte) error {
	if bytes.IndexByte(decoded[:min(len(decoded), 32)], 0) < 0 {
		return nil
	}
	return &Diagnostic{File: name, Message: "the file is not UTF-8 text, nor UTF-16 with a byte-order mark", Hint: SaveAsUTF8}
}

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
	data = Decode(data)
	return data, Readable(path, data)
}

func fileError(path string, err error) error {
	if pe, ok := errors.AsType[*fs.PathError](err); ok {
		err = pe.Err
	}
	return fmt.Errorf("%s: %w", Printable(path), err)
}
