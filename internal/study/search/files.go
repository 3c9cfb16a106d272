package search

import (
	"context"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/show/output"
)

// File is one that a search can write.
type File struct {
	name, base, ext, open string
	write                 func(*Result, io.Writer) error
}

var files = []File{
	{"job", "best", ".yaml", "the winner: pipec compile %s", (*Result).writeWinner},
	{"json", "search", ".json", "the result as JSON", (*Result).writeJSON},
	{"csv", "search", ".csv", "every candidate, as estimated", (*Result).writeCSV},
	{"svg", "search", ".svg", "their plot: open in a browser", (*Result).writeSVG},
	{"html", "report", ".html", "open in a browser", (*Result).writePage},
}

// ParseEmit reads all, none, or names with commas between them.
func ParseEmit(list string) (chosen []File, err error) {
	for word := range strings.SplitSeq(list, ",") {
		word = text.Fold(word)
		if i := slices.IndexFunc(files, func(f File) bool { return f.name == word }); i >= 0 {
			chosen = append(chosen, files[i])
		} else if word == "all" {
			chosen = append(chosen, files...)
		} else if word != "none" {
			return nil, fmt.Errorf("--emit cannot name %s. %s", text.Quote(word), text.Choices(word, []string{"job", "json", "csv", "svg", "html", "all", "none"}))
		}
	}
	return chosen, nil
}

// Write writes each file into dir, whole or not at all, and never over an input or a user's file. A shard's files
// have its number in their names, and those of an interrupted search say that they are partial.
func (r *Result) Write(dir string, chosen []File, inputs []string) (*output.Result, error) {
	suffix := ""
	if s := r.search.Shard; s.Count > 0 {
		suffix = fmt.Sprintf("-%d-of-%d", s.Index, s.Count)
	}
	if r.Interrupted {
		suffix += "-partial"
	}
	var kinds []output.Kind
	for _, f := range chosen {
		name := f.base + suffix + f.ext
		if (f.name != "job" || len(r.Results) > 0) && !slices.ContainsFunc(kinds, func(k output.Kind) bool { return k.File == name }) {
			kinds = append(kinds, output.NewKind(name, f.open, func(w io.Writer) error { return f.write(r, w) }))
		}
	}
	written, err := output.Add(context.Background(), dir, inputs, kinds...) // an interrupted search writes what it has
	if err != nil {
		return nil, err
	}
	var stale []string
	for _, f := range files {
		path := filepath.Join(dir, f.base+suffix+f.ext)
		fresh := slices.ContainsFunc(kinds, func(k output.Kind) bool { return k.File == filepath.Base(path) })
		if _, err := os.Stat(path); err == nil && len(chosen) > 0 && !fresh && f.name != "html" && !output.Same(path, inputs...) {
			stale = append(stale, f.base+suffix+f.ext)
		}
	}
	if stale != nil {
		written.Notes = append(written.Notes, fmt.Sprintf("in %s, an earlier search left %s", dir, text.List(stale, "and")))
	}
	return written, nil
}

func (r *Result) writeJSON(w io.Writer) error {
	enc := json.NewEncoder(w)
	enc.SetEscapeHTML(false)
	enc.SetIndent("", "  ")
	return enc.Encode(r)
}

// writeWinner writes the best candidate as a job file, with every auto resolved. There must be one.
func (r *Result) writeWinner(w io.Writer) error {
	job := *r.Results[0].job
	if r.Results[0] != r.Own {
		job.Measured.StepTime, job.Measured.PeakMemory, job.Measured.Source = 0, 0, "" // they are another plan's
	}
	_, err := w.Write(job.YAML())
	return err
}

// writeCSV writes a row for every candidate, with the fast path's figures. A row depends
// on its candidate alone unless a bound has dropped it, so shards' rows are those of one run.
func (r *Result) writeCSV(w io.Writer) error {
	s, out := r.search, csv.NewWriter(w)
	figures := []string{"params_total", "params_active", "step_time_s", "tokens_per_s", "mfu", "peak_memory_bytes", "fits"}
	decoding := r.decodeHeads()
	_ = out.Write(slices.Concat([]string{"candidate"}, s.space.keys(), figures, decoding, []string{"fell_out"})) // Error reports it
	for _, e := range s.entries {
		row := []string{strconv.Itoa(e.index)}
		for _, value := range s.space.values(e.index) {
			if strings.ContainsAny(value[:1], "=+-@\t\r") && !isNumber(value) {
				value = "'" + value // or a spreadsheet would take it for a formula
			}
			row = append(row, value)
		}
		cells := make([]string, len(figures))
		if e.total > 0 {
			cells[0], cells[1] = fmt.Sprint(e.total), fmt.Sprint(e.active)
		}
		if e.weighed {
			copy(cells[2:], strings.Fields(fmt.Sprintf("%.6f %.1f %.5f %d %t", e.StepTimeS, e.TokensPerS, e.MFU, e.PeakMemoryBytes, e.Fits)))
		}
		_ = out.Write(slices.Concat(row, cells, e.decodeCells(len(decoding)), []string{e.out}))
	}
	out.Flush()
	return out.Error()
}
