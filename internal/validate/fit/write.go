package main

import (
	"bytes"
	"encoding/csv"
	"errors"
	"io"
	"maps"
	"math"
	"os"
	"slices"
	"strconv"

	"github.com/pipec-dev/pipec/internal/output"
)

const (
	constantsFile = "replay/hardware/constants.csv"
	accuracyFile  = "internal/report/accuracy.csv"
	foldsFile     = "internal/validate/fit/testdata/left-out.csv"
)

// nearest is the family whose fitted constants one with no runs takes, as far as they are about
// running a job and not about its own kernels.
var nearest = map[string]string{"volta": "ampere", "cdna3": "hopper"}

func (f *findings) write() error {
	return errors.Join(f.writeConstants(), f.writeAccuracy(), f.writeFolds())
}

func (f *findings) writeConstants() error {
	data, err := os.ReadFile(constantsFile)
	if err != nil {
		return err
	}
	rows, err := csv.NewReader(bytes.NewReader(data)).ReadAll()
	if err != nil {
		return err
	}
	for col, family := range rows[0] {
		if lender, ok := nearest[family]; ok {
			family = lender
		}
		for k, value := range f.fitted[family] {
			rows[slices.IndexFunc(rows, func(row []string) bool { return row[0] == f.priors[family][k].Name })][col] = number(value)
		}
	}
	return writeCSV(constantsFile, rows)
}

// writeAccuracy writes the median errors that a report states for its device.
func (f *findings) writeAccuracy() error {
	rows := [][]string{{"device", "runs", "sources", "fitted", "left_out", "no_other_source"}}
	ratio := func(v float64) string { return number(math.Round(v*1000) / 1000) }
	devices := scoresBy(f.runs, byDevice)
	for _, name := range slices.Sorted(maps.Keys(devices)) {
		s := devices[name]
		rows = append(rows, []string{
			name, strconv.Itoa(s.runs), strconv.Itoa(s.sources), ratio(s.fitted.MedianErrorRatio), ratio(s.leftOut.MedianErrorRatio), strconv.FormatBool(s.alone),
		})
	}
	return writeCSV(accuracyFile, rows)
}

// writeFolds keeps the constants that were fitted without each source, so that a test can score them without fitting.
func (f *findings) writeFolds() error {
	rows := [][]string{{"left_out", "constant", "value"}}
	for _, o := range f.runs {
		name := fold(o.job)
		if o.alone || slices.ContainsFunc(rows, func(row []string) bool { return row[0] == name }) {
			continue
		}
		for k, p := range f.priors[o.job.Cluster.Device.Family] {
			rows = append(rows, []string{name, p.Name, number(f.folds[name][k])})
		}
	}
	return writeCSV(foldsFile, rows)
}

func writeCSV(path string, rows [][]string) error {
	return output.File(path, func(w io.Writer) error { return csv.NewWriter(w).WriteAll(rows) })
}
