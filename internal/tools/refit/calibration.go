package main

import (
	"context"
	"slices"

	"github.com/pipec-dev/pipec/internal/measure/calibrate"
	"github.com/pipec-dev/pipec/internal/measure/fit"
)

// scoreCalibration predicts each run with its source left out of the fit, after calibrating on one other run of that
// source on the same device. Every run serves once, so none is chosen for being typical.
func (s *study) scoreCalibration() error {
	return s.each(func(o *outcome) error {
		if !o.counts() {
			return nil
		}
		var cluster []*outcome
		for i := range s.runs {
			other := &s.runs[i]
			if other.counts() && other.Source == o.Source && other.fitted.Device == o.fitted.Device {
				cluster = append(cluster, other)
			}
		}
		if len(cluster) == 1 {
			return nil
		}
		// Neighbours in the table are often near twins, so it is the one half way round.
		teacher := cluster[(slices.Index(cluster, o)+len(cluster)/2)%len(cluster)]
		unseen := func(o *outcome) *fit.Pinned {
			p := *o.pinned
			p.Job = s.with(p.Job, s.without[o.Source])
			p.Job.Measured = o.Job.Measured
			return &p
		}
		factors, err := calibrate.Factors(context.Background(), []*fit.Pinned{unseen(teacher)}, nil)
		if err != nil {
			return err
		}
		pupil := unseen(o)
		step, err := pupil.Step(calibrate.WithFactors(pupil.Job, factors))
		o.calibrated = o.fitted
		o.calibrated.PredictedS, o.calibrated.ErrorRatio = step, step/o.fitted.MeasuredS-1
		return err
	})
}
