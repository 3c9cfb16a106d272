package main

import (
	_ "embed" // for the tables
	"errors"
	"slices"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/replay/hardware"
)

//go:embed priors.csv
var priorsCSV []byte

//go:embed left-out.csv
var leftOutCSV []byte

// prior is what is believed of a constant before any whole run is seen: its Value, give or take its spread.
type prior struct {
	hardware.Constant
	spread float64
}

// priors returns, for each family, the constants that whole runs may move.
func priors() (map[string][]prior, error) {
	table, err := text.ParseTable("priors.csv", priorsCSV, "family", "constant", "prior", "spread")
	if err != nil {
		return nil, err
	}
	all := map[string][]prior{}
	for _, row := range table.Rows {
		family, constants := row.Cell(0), hardware.Constants(row.Cell(0))
		i := slices.IndexFunc(constants, func(c hardware.Constant) bool { return c.Name == row.Cell(1) })
		if i < 0 {
			return nil, table.Errorf(row, "there is no such family or constant")
		}
		value, badValue := table.Number(row, 2)
		spread, badSpread := table.Number(row, 3)
		if err := errors.Join(badValue, badSpread); err != nil {
			return nil, err
		}
		constants[i].Value = value
		all[family] = append(all[family], prior{constants[i], spread})
	}
	return all, nil
}

func priorValues(free []prior) []float64 {
	values := make([]float64, len(free))
	for k, p := range free {
		values[k] = p.Value
	}
	return values
}

// lastWritten returns the values in use for each family, and those in left-out.csv.
func lastWritten(free map[string][]prior) (map[string][]float64, error) {
	values := map[string][]float64{}
	for family := range free {
		constants := hardware.Constants(family)
		for _, p := range free[family] {
			i := slices.IndexFunc(constants, func(c hardware.Constant) bool { return c.Name == p.Name })
			values[family] = append(values[family], constants[i].Value)
		}
	}
	table, err := text.ParseTable("left-out.csv", leftOutCSV, "left_out", "constant", "value")
	if err != nil {
		return nil, err
	}
	for _, row := range table.Rows {
		name := row.Cell(0)
		family, _, _ := strings.Cut(name, "/")
		if values[name] == nil {
			values[name] = priorValues(free[family])
		}
		if k := slices.IndexFunc(free[family], func(p prior) bool { return p.Name == row.Cell(1) }); k >= 0 {
			if values[name][k], err = table.Number(row, 2); err != nil {
				return nil, err
			}
		}
	}
	return values, nil
}
