// Package fit is pipec's one solver for fits: of constants to measured times, and of scales to columns.
package fit

import (
	"context"
	"fmt"
	"math"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"
	"gonum.org/v1/gonum/mat"

	"github.com/pipec-dev/pipec/internal/base/traits"
)

// Prior is what is believed of one factor of a constant before any measurement is seen.
// A job's constant is the product of the factors whose conditions it meets.
type Prior struct {
	Name     string // of the constant
	When     string // a condition on the job's traits
	Value    float64
	Spread   float64 // the deviation of its logarithm; with 0 it is not fitted
	Min, Max float64 // of the constant
}

// Sample is one measurement.
type Sample struct {
	Traits traits.Set
	Weight float64
	// Error returns the logarithm of the predicted time over the measured one, under some constants.
	Error func(constants map[string]float64) (float64, error)
}

// Problem is a fit to be made.
type Problem struct {
	Priors  []Prior
	Samples []Sample
	// Noise is the error to expect of a sample however good the constants. A larger error
	// counts in proportion and not squared, so that an odd sample cannot pull the fit.
	Noise float64
	Steps int
}

// Solution is the most likely value of each prior's factor.
type Solution struct {
	Values []float64
	Errors []float64 // of the samples, under Values

	problem *Problem
	slopes  []map[string]float64 // of each sample's error, by the logarithm of each constant
}

// Constants multiplies out the factors that apply to a job. Values has one for each prior.
func Constants(priors []Prior, values []float64, job traits.Set) map[string]float64 {
	constants := map[string]float64{}
	for k, p := range priors {
		if !job.Meets(p.When) {
			continue
		}
		if product, ok := constants[p.Name]; ok {
			constants[p.Name] = product * values[k]
		} else {
			constants[p.Name] = values[k]
		}
	}
	for _, p := range priors {
		if v, ok := constants[p.Name]; ok {
			constants[p.Name] = min(max(v, p.Min), p.Max)
		}
	}
	return constants
}

// Values lists the priors' own values.
func Values(priors []Prior) []float64 {
	values := make([]float64, len(priors))
	for k, p := range priors {
		values[k] = p.Value
	}
	return values
}

const (
	// probe is how far a constant's logarithm is moved to find a slope. It is wide,
	// since a step's time moves in small jumps as its ops change places.
	probe = 0.08
	// longestStep bounds the move of a logarithm: launches and stalls hide behind kernels until they do not.
	longestStep = 0.6
	// reweightings is how often the weights of large errors are found again within one step.
	reweightings = 12
)

// Solve runs Gauss-Newton on the logarithms of the factors, from the values in start.
func (p *Problem) Solve(ctx context.Context, start []float64) (*Solution, error) {
	s := &Solution{Values: slices.Clone(start), Errors: make([]float64, len(p.Samples)), problem: p, slopes: make([]map[string]float64, len(p.Samples))}
	for step := 0; ; step++ {
		last := step == p.Steps
		if err := Each(ctx, len(p.Samples), func(i int) error { return s.measure(i, !last || step == 0) }); err != nil || last {
			return s, err
		}
		move, err := s.move(func(int) bool { return true })
		if err != nil {
			return nil, err
		}
		damping := min(1, 3/float64(step+1))
		for k, m := range move {
			s.Values[k] *= math.Exp(damping * min(max(m, -longestStep), longestStep))
		}
	}
}

// Without returns the values as they would be had some samples not been given. It
// reuses the slopes of the last step, so it makes no prediction and costs next to nothing.
func (s *Solution) Without(leftOut func(sample int) bool) ([]float64, error) {
	move, err := s.move(func(i int) bool { return !leftOut(i) })
	values := slices.Clone(s.Values)
	for k, m := range move {
		values[k] *= math.Exp(m)
	}
	return values, err
}

// measure finds a sample's error and, if asked, its slopes.
func (s *Solution) measure(i int, slopes bool) (err error) {
	sample, priors := &s.problem.Samples[i], s.problem.Priors
	constants := Constants(priors, s.Values, sample.Traits)
	if s.Errors[i], err = sample.Error(constants); err != nil || !slopes {
		return err
	}
	earlier, found := s.slopes[i], map[string]float64{}
	for _, p := range priors {
		if _, done := found[p.Name]; done || p.Spread == 0 || !sample.Traits.Meets(p.When) {
			continue
		}
		if earlier != nil && earlier[p.Name] == 0 { // the sample has no op that it prices
			found[p.Name] = 0
			continue
		}
		value, by := constants[p.Name], probe
		if value*math.Exp(by) > p.Max {
			by = -by
		}
		constants[p.Name] = max(value*math.Exp(by), p.Min)
		moved, err := sample.Error(constants)
		if err != nil {
			return err
		}
		constants[p.Name], found[p.Name] = value, (moved-s.Errors[i])/by
	}
	s.slopes[i] = found
	return nil
}

// move returns the change in each factor's logarithm that minimises the linearized loss over the kept samples.
func (s *Solution) move(kept func(sample int) bool) ([]float64, error) {
	p, n := s.problem, len(s.Values)
	rows := make([][]term, len(p.Samples))
	for i, sample := range p.Samples {
		for k, prior := range p.Priors {
			if slope := s.slopes[i][prior.Name] * prior.Spread; slope != 0 && kept(i) && sample.Traits.Meets(prior.When) {
				rows[i] = append(rows[i], term{k, slope})
			}
		}
	}
	move := mat.NewVecDense(n, nil) // in spreads
	for range reweightings {
		normal, pull := mat.NewDense(n, n, nil), mat.NewVecDense(n, nil)
		for k, prior := range p.Priors {
			normal.Set(k, k, 1)
			if prior.Spread > 0 {
				pull.SetVec(k, math.Log(prior.Value/s.Values[k])/prior.Spread)
			}
		}
		for i, row := range rows {
			left := s.Errors[i]
			for _, t := range row {
				left += t.slope * move.AtVec(t.prior)
			}
			w := p.Samples[i].Weight / (p.Noise * math.Hypot(p.Noise, left))
			for _, a := range row {
				pull.SetVec(a.prior, pull.AtVec(a.prior)-w*s.Errors[i]*a.slope)
				for _, b := range row {
					normal.Set(a.prior, b.prior, normal.At(a.prior, b.prior)+w*a.slope*b.slope)
				}
			}
		}
		if err := move.SolveVec(normal, pull); err != nil {
			return nil, fmt.Errorf("solving a step of the fit: %w", err)
		}
	}
	logs := make([]float64, n)
	for k, prior := range p.Priors {
		logs[k] = move.AtVec(k) * prior.Spread
	}
	return logs, nil
}

// term is how a sample's error changes when a prior's factor rises by its spread.
type term struct {
	prior int
	slope float64
}

// mostAtOnce bounds memory: the replay of a large job takes some hundreds of megabytes.
const mostAtOnce = 8

// Each calls do for 0 to n-1, in parallel, and returns the error of the lowest that has one.
func Each(ctx context.Context, n int, do func(i int) error) error {
	var group errgroup.Group
	group.SetLimit(min(runtime.GOMAXPROCS(0), mostAtOnce))
	errs := make([]error, n)
	for i := 0; i < n && ctx.Err() == nil; i++ {
		group.Go(func() error {
			errs[i] = do(i)
			return errs[i]
		})
	}
	if group.Wait() == nil {
		return ctx.Err()
	}
	return errs[slices.IndexFunc(errs, func(err error) bool { return err != nil })]
}
