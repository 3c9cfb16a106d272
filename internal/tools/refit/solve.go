package main

import (
	"context"
	"fmt"
	"math"
	"slices"

	"gonum.org/v1/gonum/mat"

	"github.com/pipec-dev/pipec/internal/measure/validate"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes"
)

const (
	// noise is the error to expect of a run however good the constants: software and clusters differ.
	// A larger error counts in proportion and not squared, so that an odd run cannot pull the fit.
	noise = 0.04
	// alike is how many runs of one source are worth their full weight. More share its quirks, and count as a square root.
	alike = 4

	steps = 6
	probe = 0.2 // how far a constant is moved to find its slope, in spreads
	// longestStep damps the search, in spreads: launches and stalls hide behind kernels until they do not.
	longestStep = 1.5
)

// planner keeps the schedules that it has built, for all jobs.
var planner passes.Planner

// with returns a copy of job that has the given constants.
func with(job *spec.Job, free []prior, values []float64) *spec.Job {
	changed := *job
	changed.Cluster.Device.Constants = map[string]float64{}
	for i, p := range free {
		changed.Cluster.Device.Constants[p.Name] = values[i]
	}
	return &changed
}

// residuals returns the logarithm of each job's estimated step over its measured one.
func residuals(jobs []*spec.Job, free []prior, values []float64) ([]float64, error) {
	r := make([]float64, len(jobs))
	return r, validate.Each(context.Background(), len(jobs), func(i int) error {
		e, err := planner.Fresh().Estimate(with(jobs[i], free, values))
		r[i] = math.Log(e.StepTime.Seconds() / jobs[i].Measured.StepTime.Seconds())
		return err
	})
}

// solve returns the most likely values of the free constants, given their priors and the jobs'
// measured steps. It starts from the priors, so it knows nothing of jobs that it is not given.
func solve(jobs []*spec.Job, free []prior) ([]float64, error) {
	values := priorValues(free)
	runs := map[string]float64{}
	for _, job := range jobs {
		runs[source(job)]++
	}
	weights := make([]float64, len(jobs))
	for i, job := range jobs {
		weights[i] = min(1, math.Sqrt(alike/runs[source(job)]))
	}
	for n := range steps {
		r, slopes, err := linearize(jobs, free, values)
		if err != nil {
			return nil, err
		}
		move, err := gaussNewton(r, weights, slopes, free, values)
		if err != nil {
			return nil, err
		}
		damping := min(1, longestStep/move.Norm(math.Inf(1)), 3/float64(n+1))
		for k, p := range free {
			values[k] = min(max(values[k]+damping*move.AtVec(k)*p.spread, p.Min), p.Max)
		}
	}
	for k := range values {
		values[k] = round(values[k])
	}
	return values, nil
}

// linearize returns the residuals, and how each changes when a constant rises by its spread.
func linearize(jobs []*spec.Job, free []prior, values []float64) ([]float64, *mat.Dense, error) {
	r, err := residuals(jobs, free, values)
	if err != nil {
		return nil, nil, err
	}
	slopes := mat.NewDense(len(jobs), len(free), nil)
	for k, p := range free {
		moved, by := slices.Clone(values), probe
		if values[k]+by*p.spread > p.Max {
			by = -by
		}
		moved[k] += by * p.spread
		other, err := residuals(jobs, free, moved)
		if err != nil {
			return nil, nil, err
		}
		for i := range r {
			slopes.Set(i, k, (other[i]-r[i])/by)
		}
	}
	return r, slopes, nil
}

// reweightings is how often the weights of large errors are found again within one step.
const reweightings = 8

// gaussNewton returns the move, in spreads, that minimises the linearized loss.
func gaussNewton(r, weights []float64, slopes *mat.Dense, free []prior, values []float64) (*mat.VecDense, error) {
	n := len(free)
	move := mat.NewVecDense(n, nil)
	for range reweightings {
		normal, pull := mat.NewSymDense(n, nil), mat.NewVecDense(n, nil)
		for k, p := range free {
			normal.SetSym(k, k, 1)
			pull.SetVec(k, (p.Value-values[k])/p.spread)
		}
		for i := range r {
			row := slopes.RowView(i)
			w := weights[i] / (noise * math.Hypot(noise, r[i]+mat.Dot(row, move)))
			normal.SymRankOne(normal, w, row)
			pull.AddScaledVec(pull, -w*r[i], row)
		}
		for k, p := range free { // one that presses on a bound stays there
			if values[k] <= p.Min && move.AtVec(k) < 0 || values[k] >= p.Max && move.AtVec(k) > 0 {
				normal.SetSym(k, k, normal.At(k, k)*1e6)
			}
		}
		if err := move.SolveVec(normal, pull); err != nil {
			return nil, fmt.Errorf("solving a step: %w", err)
		}
	}
	return move, nil
}

// round keeps three significant digits, as the table of constants does.
func round(v float64) float64 {
	if v == 0 {
		return 0
	}
	unit := math.Pow10(2 - int(math.Floor(math.Log10(v))))
	return math.Round(v*unit) / unit
}
