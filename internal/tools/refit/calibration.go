package main

import (
	"context"
	"slices"

	"github.com/pipec-dev/pipec/internal/measure/calibrate"
	"github.com/pipec-dev/pipec/internal/measure/fit"
	"github.com/pipec-dev/pipec/internal/measure/validate"
)

// scoreCalibration predicts each run with its source left out of the fit, after calibrating on one other run.
func (s *study) scoreCalibration() error {
	return s.each(func(o *outcome) (err error) {
		sameCluster := func(other *outcome) bool { return other.Source == o.Source && other.fitted.Device == o.fitted.Device }
		o.calibrated, err = s.calibrateAmong(o, sameCluster)
		if err == nil && o.Group != "" {
			o.replanned, err = s.calibrateAmong(o, func(other *outcome) bool { return sameCluster(other) && other.Group == o.Group })
		}
		return err
	})
}

// calibrateAmong calibrates on one of the runs that are like o. Every run serves once, so none is chosen for being typical.
func (s *study) calibrateAmong(o *outcome, like func(*outcome) bool) (run validate.Run, err error) {
	var peers []*outcome
	for i := range s.runs {
		if other := &s.runs[i]; other.counts() && like(other) {
			peers = append(peers, other)
		}
	}
	if !o.counts() || len(peers) == 1 {
		return run, nil
	}
	// Neighbours in the table are often near twins, so it is the one half way round.
	teacher := peers[(slices.Index(peers, o)+len(peers)/2)%len(peers)]
	unseen := func(o *outcome) *fit.Pinned {
		p := *o.pinned
		p.Job = s.with(p.Job, s.without[o.Source])
		p.Job.Measured = o.Job.Measured
		return &p
	}
	factors, err := calibrate.Factors(context.Background(), []*fit.Pinned{unseen(teacher)}, nil)
	if err != nil {
		return run, err
	}
	pupil := unseen(o)
	step, err := pupil.Step(calibrate.WithFactors(pupil.Job, factors))
	run = o.fitted
	run.PredictedS, run.ErrorRatio = step, step/run.MeasuredS-1
	return run, err
}
