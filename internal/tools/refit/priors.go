package main

import (
	"errors"
	"slices"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/measure/fit"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/replay/hardware"
)

// each gives the conditions that a word in priors.csv stands for. A device or a software
// with a factor of its own still shares the common one, so it learns from the others' measurements.
func each() map[string][]string {
	all := map[string][]string{"FAMILY": {"ascend", "volta|ampere", "hopper", "blackwell|blackwell-ultra", "cdna3", "cdna4"}}
	for _, p := range spec.Presets() {
		if p.Kind == "software" {
			all["SOFTWARE"] = append(all["SOFTWARE"], p.Name)
		}
	}
	return all
}

// factors is the factors that make up the constants.
type factors struct {
	priors   []fit.Prior
	fittedTo []string  // kernels, runs, or nothing
	values   []float64 // as they were last written, until they are fitted
}

func (s *study) readTable(name string, columns ...string) (*text.Table, error) {
	data, err := text.ReadFile(s.path(dataFolder+name), 16<<20)
	if err != nil {
		return nil, err
	}
	return text.ParseTable(name, data, columns...)
}

func (s *study) readFactors() error {
	table, err := s.readTable("priors.csv", "constant", "when", "fitted_to", "prior", "spread")
	if err != nil {
		return err
	}
	constants := hardware.Constants("hopper")
	for _, row := range table.Rows {
		i := slices.IndexFunc(constants, func(c hardware.Constant) bool { return c.Name == row.Cell(0) })
		if i < 0 {
			return table.Errorf(row, "there is no such constant")
		}
		value, badValue := table.Number(row, 3)
		spread, badSpread := table.Number(row, 4)
		if err := errors.Join(badValue, badSpread); err != nil {
			return err
		}
		conditions := each()[row.Cell(1)]
		if conditions == nil {
			conditions = []string{row.Cell(1)}
		}
		for _, when := range conditions {
			s.priors = append(s.priors, fit.Prior{Name: row.Cell(0), When: when, Value: value, Spread: spread, Min: constants[i].Min, Max: constants[i].Max})
			s.fittedTo = append(s.fittedTo, row.Cell(2))
		}
	}
	s.values = fit.Values(s.priors)
	if table, err = s.readTable(fittedFile, "constant", "when", "fitted_to", "value"); err != nil {
		return err
	}
	rows := table.Rows
	for k, p := range s.priors {
		i := slices.IndexFunc(rows, func(row text.Row) bool {
			return p.Name == row.Cell(0) && p.When == row.Cell(1) && s.fittedTo[k] == row.Cell(2)
		})
		if p.Spread == 0 || i < 0 {
			continue
		}
		if s.values[k], err = table.Number(rows[i], 3); err != nil {
			return err
		}
		rows = slices.Delete(rows, i, i+1) // a software may have two factors on one constant, each with its row
	}
	return nil
}

// free returns the priors with only those left free that are fitted to some measurements.
func (f *factors) free(measurements string) []fit.Prior {
	priors := slices.Clone(f.priors)
	for k := range priors {
		if f.fittedTo[k] != measurements {
			priors[k].Spread = 0
		}
	}
	return priors
}

// unfitted returns the values as they are before any whole run is seen.
func (f *factors) unfitted() []float64 {
	values := slices.Clone(f.values)
	for k, p := range f.priors {
		if f.fittedTo[k] == "runs" {
			values[k] = p.Value
		}
	}
	return values
}

// withConstants returns a copy of job that has the given constants.
func withConstants(job *spec.Job, constants map[string]float64) *spec.Job {
	changed := *job
	changed.Cluster.Device.Constants = constants
	return &changed
}

func words(list []string) string { return strings.Join(list, ", ") }
