package calibrate

import (
	"fmt"

	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/internal/measure/trust"
	"github.com/pipec-dev/pipec/internal/model/opinfo"
	"github.com/pipec-dev/pipec/ir"
)

// checkPhysical refuses costs under which the job's matmuls would beat the device's peak, and warns if they would crawl.
func (c *calibration) checkPhysical(fitted *ir.Program) error {
	const (
		hint = "Most often the trace is of a smaller job: fewer layers or micro-batches, shorter sequences, or part of a step. Give the job that was traced."
		// A matmul is this many times slower than the model's only if something else was measured.
		crawl = 5
	)
	device := &c.job.Cluster.Device
	var taken, modelled, atPeak float64
	for rank := range c.job.Parallel.PP {
		eachOp(fitted, rank, func(op *ir.Op, _, count int) {
			if op.Kind.Info().Class != opinfo.Matmul {
				return
			}
			peak := c.model.Peak(op.Width)
			if op.OperandBits() == 4 {
				peak = max(peak, device.FP4TFLOPS*1e12)
			}
			taken += float64(count) * op.Cost.Time.Seconds()
			modelled += float64(count) * c.model.Price(op, rank).Time.Seconds()
			atPeak += float64(count) * float64(op.FLOPs) / peak
		})
	}
	beyond := fmt.Sprintf("with the fitted costs the job's matmuls run at %s of the peak of %s", units.Percent(atPeak/taken), device.Name)
	switch preset := trust.HasPresetRates(*device); {
	case taken < atPeak && (preset || taken < atPeak/guessed):
		return fmt.Errorf("the fit is not physical: %s\n  %s", beyond, hint)
	case taken < atPeak:
		c.warn("%s; raise its tflops", beyond)
	case taken > crawl*modelled && preset:
		c.warn("%s; check that the job, its device and its micro-batch are what was traced", beyond)
	}
	return nil
}
