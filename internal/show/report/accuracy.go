package report

import (
	"fmt"

	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/internal/measure/trust"
	"github.com/pipec-dev/pipec/internal/measure/validate"
	"github.com/pipec-dev/pipec/ir/spec"
)

// Accuracy is how far the model is from the published runs on a job's device. Errors are medians of step times.
type Accuracy struct {
	Validated bool `json:"validated"`
	Runs      int  `json:"runs,omitempty"`
	Sources   int  `json:"sources,omitempty"`
	// LeftOutErrorRatio is on each source's runs, with the constants fitted without that source.
	LeftOutErrorRatio float64 `json:"left_out_error_ratio,omitempty"`
	FittedErrorRatio  float64 `json:"fitted_error_ratio,omitempty"`
	Note              string  `json:"note"`
}

func newAccuracy(job *spec.Job) Accuracy {
	device := job.Cluster.Device
	var fitted, leftOut []float64
	sources := map[string]bool{}
	for _, c := range trust.Cases() {
		if c.Device == device.Name {
			fitted, leftOut, sources[c.Source] = append(fitted, c.Fitted), append(leftOut, c.LeftOut), true
		}
	}
	switch {
	case fitted == nil:
		return Accuracy{Note: fmt.Sprintf("not validated: no published run is on this device; it takes the %s family's constants", device.Family)}
	case !trust.IsPreset(device):
		return Accuracy{Note: "not validated: the job changes the rates or constants of the " + device.Name + " preset"}
	}
	a := Accuracy{Validated: true, Runs: len(fitted), Sources: len(sources)}
	a.FittedErrorRatio, _, _ = validate.Spread(fitted)
	a.LeftOutErrorRatio, _, _ = validate.Spread(leftOut)
	a.Note = fmt.Sprintf("%s median error on %s from %s, each left out of the fit",
		units.Percent(a.LeftOutErrorRatio), units.Counted(a.Runs, "published "+device.Name+" run"), units.Counted(a.Sources, "source"))
	return a
}

func (r *Report) writeAccuracy(p *page) {
	p.row("Accuracy", "four runs in five should take %s to %s; %s", units.Seconds(r.StepRange[0]), units.Seconds(r.StepRange[1]), r.Accuracy.Note)
}
