package main

import (
	"context"
	"math"
	"path/filepath"

	"github.com/pipec-dev/pipec/internal/base/traits"
	"github.com/pipec-dev/pipec/internal/measure/fit"
	"github.com/pipec-dev/pipec/internal/measure/trust"
	"github.com/pipec-dev/pipec/internal/measure/validate"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes"
)

const (
	dataFolder = "internal/tools/refit/data/"

	// runNoise is the error to expect of a run however good the constants: clusters differ.
	runNoise = 0.05
	// alike is how many runs of one source are worth their full weight. More share its quirks, and count as a square root.
	alike = 16
)

// planner keeps the schedules that it has built, for all jobs.
var planner passes.Planner

// study is the measurements, and the constants to try on them.
type study struct {
	root string // of the repository
	factors
	kernels []sample
	runs    []outcome
	without map[string][]float64 // the values fitted without each source
}

// outcome is one run under several sets of constants.
type outcome struct {
	validate.Entry
	prior, fitted, leftOut validate.Run
	// Calibrated on another run of its source, and on another plan of its own job. Each is the zero value if there is none.
	calibrated, replanned validate.Run
	profile               trust.Profile
	pinned                *fit.Pinned
}

// counts reports whether the run's step is in the fit and in the figures.
func (o *outcome) counts() bool { return len(o.NotStated) == 0 && o.Job.Measured.StepTime > 0 }

func newStudy(root string) (*study, error) {
	s := &study{root: root}
	entries, err := validate.Load([]string{s.path(dataFolder + "runs.jsonl")}, nil)
	if err != nil {
		return nil, err
	}
	for _, e := range entries {
		s.runs = append(s.runs, outcome{Entry: e})
	}
	if err := s.readKernels(); err != nil {
		return nil, err
	}
	return s, s.readFactors()
}

func (s *study) path(name string) string { return filepath.Join(s.root, name) }

func (s *study) each(do func(*outcome) error) error {
	return fit.Each(context.Background(), len(s.runs), func(i int) error { return do(&s.runs[i]) })
}

// with returns job under some values of the factors.
func (s *study) with(job *spec.Job, values []float64) *spec.Job {
	return withConstants(job, fit.Constants(s.priors, values, traits.Of(job)))
}

// replay compiles every run with the values in hand, and pins its plan.
func (s *study) replay() error {
	return s.each(func(o *outcome) error {
		r, err := planner.Fresh().Compile(s.with(o.Job, s.values))
		if err != nil {
			return err
		}
		o.fitted, o.profile = validate.NewRun(o.Entry, validate.Predict(r, o.Job.Measured)), profileOf(o.Job, r)
		o.pinned, err = fit.Pin(&planner, r)
		return err
	})
}

// profileOf describes a job's result. The constants on trial do not make its device another.
func profileOf(job *spec.Job, r *passes.Result) trust.Profile {
	p := trust.ProfileOf(r)
	p.Device = trust.ProfileOfJob(job).Device
	return p
}

// estimate returns the run's step under other constants.
func (o *outcome) estimate(constants map[string]float64) (float64, error) {
	return o.pinned.Step(withConstants(o.pinned.Job, constants))
}

// predict scores a run under some values, by the replay or else by the fast path.
func (s *study) predict(o *outcome, values []float64, replay bool) (validate.Run, error) {
	run := o.fitted
	if !o.counts() {
		return run, nil
	}
	var err error
	if replay {
		var r *passes.Outcome
		if r, err = planner.Fresh().Decide(context.Background(), s.with(o.Job, values)); err != nil {
			return run, err
		}
		run.PredictedS = r.StepTime.Seconds()
	} else {
		run.PredictedS, err = o.estimate(fit.Constants(s.priors, values, traits.Of(o.Job)))
	}
	run.ErrorRatio = run.PredictedS/run.MeasuredS - 1
	return run, err
}

// solve takes some steps in the fit of the factors that only whole runs inform. It returns the runs that count.
func (s *study) solve(steps int) (*fit.Solution, []*outcome, error) {
	if err := s.replay(); err != nil {
		return nil, nil, err
	}
	var used []*outcome
	runs := map[string]float64{}
	for i := range s.runs {
		if o := &s.runs[i]; o.counts() {
			used, runs[o.Source] = append(used, o), runs[o.Source]+1
		}
	}
	p := fit.Problem{Priors: s.free("runs"), Noise: runNoise, Steps: steps}
	for _, o := range used {
		p.Samples = append(p.Samples, fit.Sample{
			Traits: traits.Of(o.Job), Weight: min(1, math.Sqrt(alike/runs[o.Source])),
			Error: func(constants map[string]float64) (float64, error) {
				step, err := o.estimate(constants)
				return math.Log(step / o.fitted.MeasuredS), err
			},
		})
	}
	solution, err := p.Solve(context.Background(), s.values)
	return solution, used, err
}

func (s *study) fitRuns(steps int) error {
	if steps == 0 {
		return nil
	}
	solution, _, err := s.solve(steps)
	if err == nil {
		s.values = solution.Values
	}
	return err
}

// leaveOut finds the values without each source. It starts from the values as they are stored, so that a check gives the same.
func (s *study) leaveOut() error {
	for k, v := range s.values {
		s.values[k] = rounded(v, storedDigits)
	}
	solution, used, err := s.solve(0)
	s.without = map[string][]float64{}
	for _, o := range used {
		if err == nil && s.without[o.Source] == nil {
			s.without[o.Source], err = solution.Without(func(i int) bool { return used[i].Source == o.Source })
		}
	}
	return err
}

// score predicts each run with the fitted values, with its source left out, and with the priors alone.
func (s *study) score(replay bool) error {
	unfitted := s.unfitted()
	err := s.each(func(o *outcome) (err error) {
		if o.leftOut, err = s.predict(o, s.without[o.Source], replay); err != nil {
			return err
		}
		o.prior, err = s.predict(o, unfitted, false)
		return err
	})
	if err != nil || !replay {
		return err
	}
	return s.scoreCalibration()
}

// cases is the runs that count, as ranges are made from them.
func (s *study) cases() (cases []trust.Case) {
	for i := range s.runs {
		if o := &s.runs[i]; o.counts() {
			cases = append(cases, trust.Case{Source: o.Source, Profile: o.profile, Fitted: o.fitted.ErrorRatio, LeftOut: o.leftOut.ErrorRatio})
		}
	}
	return cases
}
