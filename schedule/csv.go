package schedule

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/pipec-dev/pipec/internal/base/text"
)

// maxCSVBytes is room for the largest schedule with all its transfers written out.
const maxCSVBytes = 256 << 20

// WriteCSV writes s in PyTorch's compute-only format: a row for each rank, and a cell for each action.
func (s *Schedule) WriteCSV(w io.Writer) error {
	out := bufio.NewWriter(w)
	for _, order := range s.Ranks {
		for i, a := range order {
			if i > 0 {
				out.WriteByte(',')
			}
			out.WriteString(a.String())
		}
		out.WriteByte('\n')
	}
	return out.Flush()
}

// ReadCSV reads a schedule in either of PyTorch's formats, compute-only or with transfers, and as
// spreadsheets save them. The name is for errors. It does not check the order: call Check.
func ReadCSV(name string, r io.Reader) (*Schedule, error) {
	tooLarge := fmt.Errorf("%s is past the limit of %d MiB for a schedule", name, maxCSVBytes>>20)
	if file, ok := r.(fs.File); ok {
		if info, err := file.Stat(); err == nil && info.Size() > maxCSVBytes {
			return nil, tooLarge
		}
	}
	raw, err := io.ReadAll(io.LimitReader(r, maxCSVBytes+1))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	if len(raw) > maxCSVBytes {
		return nil, tooLarge
	}
	p := csvParser{name: name, s: &Schedule{file: &csvFile{}}}
	if bytes.HasPrefix(raw, []byte("\ufeff")) || !utf8.Valid(raw) || bytes.IndexByte(raw, 0) >= 0 {
		p.s.file.note("reads only plain UTF-8, with no byte-order mark")
	}
	data := text.Decode(raw)
	if err := text.Readable(name, data); err != nil {
		return nil, err
	}
	for line := range strings.Lines(string(data)) {
		p.line++
		p.source = strings.TrimSuffix(line, "\n")
		p.row()
		if len(p.errs) >= maxErrors {
			break
		}
	}
	if err := p.errs.Err(); err != nil {
		return nil, err
	}
	if len(p.s.Ranks) == 0 {
		return nil, &text.Diagnostic{File: name, Message: "the file has no actions", Hint: "Write a row for each rank, such as 0F0,0F1,0B0,0B1."}
	}
	p.s.locate()
	return p.s, nil
}

// Warnings returns what ReadCSV passed over in the file that s came from.
func (s *Schedule) Warnings() []string {
	if s.file == nil {
		return nil
	}
	return s.file.warnings
}

const maxErrors = 20

type csvParser struct {
	name   string
	line   int
	source string
	s      *Schedule
	errs   text.Diagnostics
}

// cell is the text between two separators, trimmed, and its offset in the line.
type cell struct {
	text string
	at   int
}

// cells splits a line at any separator that a spreadsheet might use, outside a pair's brackets.
// It also returns whether there was one that PyTorch does not know, and whether a cell was empty.
func cells(line string) (found []cell, foreign, gaps bool) {
	start, depth, sinceComma := 0, 0, 0
	for i := 0; i <= len(line); i++ {
		c := byte(',')
		if i < len(line) {
			c = line[i]
		}
		switch {
		case c == '(':
			depth++
		case c == ')':
			depth--
		case c == ',' || depth <= 0 && strings.IndexByte(";\t \"", c) >= 0:
			if word := strings.TrimSpace(line[start:i]); word != "" {
				found = append(found, cell{word, start})
				sinceComma++
			}
			foreign = foreign || sinceComma > 1 || c == ';'
			start = i + 1
			if c == ',' {
				gaps, sinceComma, depth = gaps || sinceComma == 0, 0, 0
			}
		}
	}
	return found, foreign, gaps
}

func (p *csvParser) row() {
	s, file := p.s, p.s.file
	found, foreign, gaps := cells(p.source)
	isTitle := len(s.Ranks) == 0 && !slices.ContainsFunc(found, func(c cell) bool {
		_, _, ok := parseEntry(strings.ToUpper(strings.TrimPrefix(c.text, "(")))
		return ok
	})
	switch {
	case len(found) == 0 || isTitle:
		file.note("takes every line for a rank, and line %d has no actions", p.line)
		if len(found) > 0 {
			file.warn("%s:%d: skipped a line with no actions: %s", p.name, p.line, text.Quote(p.source))
		}
		return
	case len(s.Ranks) == MaxRanks:
		p.fail(found[0], "", "this row is past the limit of %d ranks", MaxRanks)
		return
	case foreign:
		file.note("needs commas between the actions on line %d", p.line)
	}
	if gaps && file.gap == 0 {
		file.gap = p.line
	}
	s.Ranks = append(s.Ranks, make([]Action, 0, len(found)))
	file.transfers = append(file.transfers, nil)
	for _, c := range found {
		p.cell(c)
		if len(p.errs) >= maxErrors {
			return
		}
	}
}

func (p *csvParser) cell(c cell) {
	word, rank := strings.ToUpper(c.text), len(p.s.Ranks)-1
	if word != c.text && upperMatters(c.text) {
		p.s.file.note("reads only upper case, and line %d has %s", p.line, text.Quote(c.text))
	}
	if strings.HasPrefix(word, "(") {
		p.pair(c, word)
		return
	}
	e, rest, ok := parseEntry(word)
	if !ok {
		p.fail(c, "An action is a stage, one of F, B, I and W, and a micro-batch: 2F5.", "%s is not an action", text.Quote(c.text))
		return
	}
	if rest != "" {
		p.s.file.warn("%s:%d: read %s as %v, as PyTorch does", p.name, p.line, text.Quote(c.text), e)
	}
	if e.verb != compute {
		e.before = int32(len(p.s.Ranks[rank]))
		p.s.file.transfers[rank] = append(p.s.file.transfers[rank], e)
	} else if p.admit(c, e.Work) {
		p.s.Ranks[rank] = append(p.s.Ranks[rank], Action{Work: e.Work})
	}
}

// upperMatters reports whether a cell has lower case in its action, and not just in text after it.
func upperMatters(word string) bool {
	_, _, ok := parseEntry(word)
	return !ok
}

func (p *csvParser) pair(c cell, word string) {
	inside, closed := strings.CutSuffix(word[1:], ")OVERLAP_F_B")
	first, second, _ := strings.Cut(inside, ";")
	f, afterF, okF := parseEntry(strings.TrimSpace(first))
	b, afterB, okB := parseEntry(strings.TrimSpace(second))
	// Halves that overlap have no order, unless one needs the other.
	if b.Phase == Forward && (f.Stage != b.Stage || f.Microbatch != b.Microbatch) {
		f, b = b, f
	}
	if !closed || !okF || !okB || afterF+afterB != "" || f.verb != compute || b.verb != compute ||
		f.Phase != Forward || column[b.Phase] != column[Backward] {
		p.fail(c, "A pair is a forward and then a backward or a dx: (0F3;2B0)OVERLAP_F_B.", "%s is not a pair", text.Quote(c.text))
		return
	}
	if rank := len(p.s.Ranks) - 1; p.admit(c, f.Work) && p.admit(c, b.Work) {
		p.s.Ranks[rank] = append(p.s.Ranks[rank], Action{Work: f.Work, With: b.Work, Paired: true})
	}
}

// admit grows the schedule to hold w, and reports whether that is within the limit.
func (p *csvParser) admit(c cell, w Work) bool {
	stages, m := max(p.s.Stages, int(w.Stage)+1), max(p.s.Microbatches, int(w.Microbatch)+1)
	if stages > MaxForwards/m {
		p.fail(c, "", "%v makes %d stages × %d micro-batches, past the limit of %d forwards in a step", w, stages, m, MaxForwards)
		return false
	}
	p.s.Stages, p.s.Microbatches = stages, m
	return true
}

func (p *csvParser) fail(c cell, hint, format string, args ...any) {
	p.errs = append(p.errs, &text.Diagnostic{
		File: p.name, Line: p.line, Column: utf8.RuneCountInString(p.source[:c.at]) + 1, Length: utf8.RuneCountInString(c.text),
		Message: fmt.Sprintf(format, args...), Source: p.source, Hint: hint,
	})
}

// parseEntry reads the entry that word starts with, and returns the text after it.
func parseEntry(word string) (e entry, rest string, ok bool) {
	e.Stage, word, ok = leadingNumber(word)
	if !ok {
		return e, "", false
	}
	for _, sp := range spellings {
		rest, ok = strings.CutPrefix(word, sp.text)
		if ok {
			e.verb, e.Phase = sp.verb, sp.phase
			if e.verb <= receive {
				e.Microbatch, rest, ok = leadingNumber(rest)
			}
			break
		}
	}
	return e, rest, ok
}

func leadingNumber(s string) (int32, string, bool) {
	end := 0
	for end < len(s) && '0' <= s[end] && s[end] <= '9' {
		end++
	}
	n, err := strconv.ParseInt(s[:end], 10, 31)
	return int32(n), s[end:], err == nil
}

// locate sets the placement of a schedule from where its forwards are.
func (s *Schedule) locate() {
	for _, s.Placement = range []Placement{Loop, V, Mirror} {
		fits := s.Stages%len(s.Ranks) == 0 && (s.Placement != Mirror || s.Stages == len(s.Ranks))
		for r, order := range s.Ranks {
			fits = fits && !slices.ContainsFunc(order, func(a Action) bool { return s.Rank(int(a.Stage), int(a.Microbatch)) != r })
		}
		if fits {
			return
		}
	}
	s.Placement, s.hosts = Custom, slices.Repeat([]int32{-1}, s.Stages*s.Microbatches)
	for r, order := range s.Ranks {
		for _, a := range order {
			if a.Phase == Forward {
				s.hosts[int(a.Stage)*s.Microbatches+int(a.Microbatch)] = int32(r)
			}
		}
	}
}
