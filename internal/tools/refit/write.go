package main

import (
	"bytes"
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/pipec-dev/pipec/internal/show/output"
)

const (
	constantsFile = "replay/hardware/constants.csv"
	accuracyFile  = "internal/show/report/accuracy.csv"
	leftOutFile   = "internal/tools/refit/left-out.csv"
	docsFile      = "docs/accuracy.md"
	plotFile      = "docs/img/accuracy.svg"
)

// nearest is the family from which one with no runs takes the constants that runs move.
var nearest = map[string]string{"volta": "ampere", "cdna3": "hopper"}

// ownKernels lists what such a family keeps, because kernels were measured on it.
var ownKernels = []string{"cdna3/fp8_efficiency"}

func (s *study) write(tables []table) error {
	return errors.Join(s.writeConstants(), s.writeAccuracy(), s.writeLeftOut(), s.writeDocs(tables),
		output.File(s.path(plotFile), s.groups(together)[0].fitted.Plot))
}

func (s *study) writeConstants() error {
	data, err := os.ReadFile(s.path(constantsFile))
	if err != nil {
		return err
	}
	rows, err := csv.NewReader(bytes.NewReader(data)).ReadAll()
	if err != nil {
		return err
	}
	for col, family := range rows[0] {
		lender := cmp.Or(nearest[family], family)
		for k, p := range s.priors[lender] {
			if !slices.Contains(ownKernels, family+"/"+p.Name) {
				rows[slices.IndexFunc(rows, func(row []string) bool { return row[0] == p.Name })][col] = number(s.values[lender][k])
			}
		}
	}
	return s.writeCSV(constantsFile, rows)
}

// writeAccuracy writes the median errors that a report states for its device.
func (s *study) writeAccuracy() error {
	rows := [][]string{{"device", "runs", "sources", "fitted", "left_out", "no_other_source"}}
	ratio := func(v float64) string { return number(math.Round(v*1000) / 1000) }
	for _, g := range s.groups(byDevice) {
		rows = append(rows, []string{
			g.name, strconv.Itoa(len(g.fitted.Runs)), strconv.Itoa(g.sources),
			ratio(g.fitted.MedianErrorRatio), ratio(g.leftOut.MedianErrorRatio), strconv.FormatBool(g.alone),
		})
	}
	return s.writeCSV(accuracyFile, rows)
}

// writeLeftOut keeps the constants that were fitted without each source, so that a test can score them without fitting.
func (s *study) writeLeftOut() error {
	rows := [][]string{{"left_out", "constant", "value"}}
	for _, name := range slices.Sorted(maps.Keys(s.values)) {
		if family, _, ok := strings.Cut(name, "/"); ok {
			for k, p := range s.priors[family] {
				rows = append(rows, []string{name, p.Name, number(s.values[name][k])})
			}
		}
	}
	return s.writeCSV(leftOutFile, rows)
}

// writeDocs puts each table between the comment that names it and the next that ends one.
func (s *study) writeDocs(tables []table) error {
	data, err := os.ReadFile(s.path(docsFile))
	if err != nil {
		return err
	}
	page := string(data)
	for _, t := range tables {
		start, end := "<!-- "+t.name+" -->\n", "<!-- end -->\n"
		before, rest, _ := strings.Cut(page, start)
		_, after, found := strings.Cut(rest, end)
		if !found {
			return fmt.Errorf("%s has no place for the table %q", docsFile, t.name)
		}
		page = before + start + t.text + "\n" + end + after
	}
	return output.File(s.path(docsFile), func(w io.Writer) error {
		_, err := io.WriteString(w, page)
		return err
	})
}

func (s *study) writeCSV(name string, rows [][]string) error {
	return output.File(s.path(name), func(w io.Writer) error { return csv.NewWriter(w).WriteAll(rows) })
}
