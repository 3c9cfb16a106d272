package main

import (
	"bytes"
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/aymanbagabas/go-udiff"

	"github.com/pipec-dev/pipec/internal/base/traits"
	"github.com/pipec-dev/pipec/internal/measure/fit"
	"github.com/pipec-dev/pipec/internal/measure/trust"
)

const (
	siliconFile  = "replay/hardware/constants.csv"
	softwareFile = "replay/hardware/software.csv"
	errorsFile   = "internal/measure/trust/errors.csv"
	fittedFile   = "fitted.csv"
	plotFile     = "docs/img/accuracy.svg"
)

// storedDigits is how many a factor has in fittedFile.
const storedDigits = 5

func rounded(v float64, digits int) float64 {
	v, _ = strconv.ParseFloat(strconv.FormatFloat(v, 'g', digits, 64), 64) // what was just formatted parses
	return v
}

func number(v float64) string { return strconv.FormatFloat(rounded(v, 3), 'f', -1, 64) }

func (s *study) writeConstants() error {
	fitted, errs := [][]string{{"constant", "when", "fitted_to", "value"}}, [][]string{trust.Header}
	for k, p := range s.priors {
		if p.Spread > 0 {
			fitted = append(fitted, []string{p.Name, p.When, s.fittedTo[k], strconv.FormatFloat(s.values[k], 'g', storedDigits, 64)})
		}
	}
	for _, c := range s.cases() {
		errs = append(errs, c.Row())
	}
	return errors.Join(s.writeCSV(dataFolder+fittedFile, fitted), s.writeCSV(errorsFile, errs), s.editCSV(siliconFile, s.silicon), s.editCSV(softwareFile, s.software))
}

// silicon fills in the column of each family.
func (s *study) silicon(rows [][]string) [][]string {
	for col := 4; col < len(rows[0])-1; col++ {
		constants := fit.Constants(s.priors, s.values, traits.Set{rows[0][col]})
		for _, row := range rows[1:] {
			if v, ok := constants[row[0]]; ok {
				row[col] = number(v)
			}
		}
	}
	return rows
}

// software keeps the row of each constant, and puts its factors after it.
func (s *study) software(rows [][]string) [][]string {
	out := rows[:1:1]
	for _, row := range rows[1:] {
		if row[1] != "" {
			continue
		}
		out = append(out, row)
		for k, p := range s.priors {
			switch value := number(s.values[k]); {
			case p.Name != row[0]:
			case p.When == "":
				row[2] = value
			case value != "1" && p.When != "benchmark":
				out = append(out, []string{p.Name, p.When, value, "", "", "", ""})
			}
		}
	}
	return out
}

// pages returns the text of each page that has tables, with each between the comment that names it and the next that ends one.
func (s *study) pages(tables []table) (map[string]string, error) {
	pages := map[string]string{}
	for _, t := range slices.DeleteFunc(tables, func(t table) bool { return t.name == "" }) {
		name := "docs/accuracy.md"
		if t.name == "summary" {
			name = "README.md"
		}
		data, err := os.ReadFile(s.path(name))
		if err != nil {
			return nil, err
		}
		start, end := "<!-- "+t.name+" -->\n", "<!-- end -->\n"
		before, rest, _ := strings.Cut(cmp.Or(pages[name], string(data)), start)
		_, after, found := strings.Cut(rest, end)
		if !found {
			return nil, fmt.Errorf("%s has no place for the table %q", name, t.name)
		}
		pages[name] = before + start + "\n" + t.text + "\n" + end + after
	}
	return pages, nil
}

func (s *study) writeDocs(tables []table) error {
	pages, err := s.pages(tables)
	for name, page := range pages {
		err = errors.Join(err, os.WriteFile(s.path(name), []byte(page), 0o666))
	}
	return errors.Join(err, s.write(plotFile, s.groups(together)[0].leftOut.Plot))
}

func (s *study) checkDocs(tables []table) error {
	pages, err := s.pages(tables)
	for name, page := range pages {
		if old, _ := os.ReadFile(s.path(name)); string(old) != page { // pages has just read it
			err = errors.Join(err, fmt.Errorf("%s is out of date: run the refit with -write\n%s", name, udiff.Unified("old", "new", string(old), page)))
		}
	}
	return err
}

func (s *study) editCSV(name string, edit func([][]string) [][]string) error {
	data, err := os.ReadFile(s.path(name))
	if err != nil {
		return err
	}
	rows, err := csv.NewReader(bytes.NewReader(data)).ReadAll()
	if err != nil {
		return err
	}
	return s.writeCSV(name, edit(rows))
}

func (s *study) writeCSV(name string, rows [][]string) error {
	return s.write(name, func(w io.Writer) error { return csv.NewWriter(w).WriteAll(rows) })
}

func (s *study) write(name string, write func(io.Writer) error) error {
	var b bytes.Buffer
	if err := write(&b); err != nil {
		return err
	}
	return os.WriteFile(s.path(name), b.Bytes(), 0o666)
}
