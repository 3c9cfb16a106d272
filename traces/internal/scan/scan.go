// Package scan walks a JSON stream of any size in a fixed window, without allocating.
//
// A profiler trace is millions of small objects, of which a reader wants a few fields.
// General decoders spend most of their time validating and copying the rest; this one
// checks the structure of what it is asked for and only balances the brackets of what it skips.
package scan

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
)

const (
	window = 256 << 10
	// MaxValue is the size in bytes of the largest single event or top-level value.
	MaxValue = 64 << 20
)

// ErrCutOff says that the stream ended inside a value.
var ErrCutOff = errors.New("the file is cut off")

// Scanner is a position in a JSON stream. Its methods are for use inside Step.
type Scanner struct {
	r      io.Reader
	buf    []byte
	at     int
	offset int64 // of buf[0] in the stream
	end    error // why the stream gave no more

	short bool   // the current step ran off the end of buf
	want  string // what the current step expected and did not find
}

// New returns a scanner at the start of r.
func New(r io.Reader) *Scanner { return &Scanner{r: r, buf: make([]byte, 0, window)} }

// Step calls parse, and calls it again from the same place with more of the stream for as long
// as it runs out of bytes. So parse must have no effect that it cannot repeat. The slices that
// it gets are valid until the next Step.
func (s *Scanner) Step(parse func()) error {
	for {
		start := s.at
		s.short = false
		parse()
		switch {
		case s.want != "":
			return fmt.Errorf("byte %d: the JSON is damaged: expected %s, found %q",
				s.offset+int64(s.at), s.want, s.buf[s.at:min(s.at+16, len(s.buf))])
		case !s.short:
			return nil
		}
		s.at = start
		if err := s.fill(); err != nil {
			return err
		}
	}
}

func (s *Scanner) fill() error {
	if errors.Is(s.end, io.EOF) || errors.Is(s.end, io.ErrUnexpectedEOF) {
		return ErrCutOff
	} else if s.end != nil {
		return s.end
	}
	rest := s.buf[s.at:]
	s.offset += int64(s.at)
	if len(rest) >= MaxValue {
		return fmt.Errorf("byte %d: a single JSON value is over the limit of %d MiB", s.offset, MaxValue>>20)
	}
	if len(rest) > cap(s.buf)/2 {
		s.buf = make([]byte, 0, 2*cap(s.buf))
	}
	s.buf, s.at = append(s.buf[:0], rest...), 0
	var n int
	n, s.end = io.ReadFull(s.r, s.buf[len(s.buf):cap(s.buf)])
	s.buf = s.buf[:len(s.buf)+n]
	return nil
}

func (s *Scanner) stopped() bool { return s.short || s.want != "" }

func (s *Scanner) expected(what string) {
	if !s.stopped() {
		s.want = what
	}
}

// Peek returns the next byte that is not white space, or 0 if the step has stopped.
func (s *Scanner) Peek() byte {
	if s.stopped() {
		return 0
	}
	buf := s.buf
	for i := s.at; i < len(buf); i++ {
		if c := buf[i]; c > ' ' {
			s.at = i
			return c
		}
	}
	s.short = true
	return 0
}

// Open enters the object or array that begins with bracket.
func (s *Scanner) Open(bracket byte) {
	if s.Peek() != bracket {
		s.expected(string(bracket))
		return
	}
	s.at++
}

// More reports whether the object or array has another member, or else leaves it by bracket.
// It takes a comma before the bracket, which writers that stream events often leave.
func (s *Scanner) More(bracket byte) bool {
	c := s.Peek()
	if c == ',' {
		s.at++
		c = s.Peek()
	}
	if c == bracket {
		s.at++
		return false
	}
	return c != 0
}

// Key reads a member's name and its colon.
func (s *Scanner) Key() []byte {
	if s.Peek() != '"' {
		s.expected("a key in quotes")
		return nil
	}
	key := s.quoted()
	s.Open(':')
	return key
}

// quoted reads the string at s.at, and returns it without its quotes and still escaped.
func (s *Scanner) quoted() []byte {
	buf, start := s.buf, s.at+1
	for i := start; ; i++ {
		n := bytes.IndexByte(buf[i:], '"')
		if n < 0 {
			s.short = true
			return nil
		}
		i += n
		escapes := i
		for buf[escapes-1] == '\\' {
			escapes--
		}
		if (i-escapes)%2 == 0 {
			s.at = i + 1
			return buf[start:i]
		}
	}
}

var (
	endsWord   = set(",]}{[:\" \t\r\n")
	structural = set(`"{}[]`)
)

func set(members string) (has [256]bool) {
	for _, c := range []byte(members) {
		has[c] = true
	}
	return has
}

// Value reads any value, and returns its text; a string comes without its quotes, still escaped.
func (s *Scanner) Value() []byte {
	switch s.Peek() {
	case 0:
		return nil
	case '"':
		return s.quoted()
	case '{', '[':
		return s.nested()
	}
	buf, start := s.buf, s.at
	for i := start; i < len(buf); i++ {
		if endsWord[buf[i]] {
			if i == start {
				s.expected("a value")
			}
			s.at = i
			return buf[start:i]
		}
	}
	s.short = true
	return nil
}

func (s *Scanner) nested() []byte {
	buf, start, depth := s.buf, s.at, 0
	for i := start; i < len(buf); i++ {
		if !structural[buf[i]] {
			continue
		}
		switch buf[i] {
		case '"':
			s.at = i
			s.quoted()
			if s.short {
				return nil
			}
			i = s.at - 1
		case '{', '[':
			depth++
		default:
			depth--
			if depth == 0 {
				s.at = i + 1
				return buf[start:s.at]
			}
		}
	}
	s.short = true
	return nil
}

// Text returns the string that Value or Key read, with its escapes undone.
func Text(escaped []byte) string {
	var s string
	if bytes.IndexByte(escaped, '\\') < 0 || json.Unmarshal([]byte(`"`+string(escaped)+`"`), &s) != nil {
		return string(escaped)
	}
	return s
}
