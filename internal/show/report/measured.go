package report

import (
	"fmt"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/internal/measure/validate"
	"github.com/pipec-dev/pipec/passes"
)

// Measured is a real run's figures, and the prediction's error over each. Memory is that of the rank that was measured.
type Measured struct {
	StepTimeS           float64 `json:"step_time_s,omitempty"`
	StepErrorRatio      float64 `json:"step_error_ratio,omitempty"`
	PeakMemoryBytes     int64   `json:"peak_memory_bytes,omitempty"`
	PeakErrorRatio      float64 `json:"peak_error_ratio,omitempty"`
	ReservedMemoryBytes int64   `json:"reserved_memory_bytes,omitempty"`
	ReservedErrorRatio  float64 `json:"reserved_error_ratio,omitempty"`
	UsedMemoryBytes     int64   `json:"used_memory_bytes,omitempty"`
	UsedErrorRatio      float64 `json:"used_error_ratio,omitempty"`
	Source              string  `json:"source,omitempty"`
}

// newMeasured returns nil for a job with no measured figure.
func newMeasured(result *passes.Result) *Measured {
	m := result.Job.Measured
	if m.StepTime == 0 && m.PeakMemory+m.ReservedMemory+m.UsedMemory == 0 {
		return nil
	}
	run := validate.NewRun(validate.Entry{Job: result.Job}, validate.Predict(result, m))
	return &Measured{
		StepTimeS: run.MeasuredS, StepErrorRatio: run.ErrorRatio, PeakMemoryBytes: int64(m.PeakMemory), PeakErrorRatio: run.PeakErrorRatio,
		ReservedMemoryBytes: int64(m.ReservedMemory), ReservedErrorRatio: run.ReservedErrorRatio,
		UsedMemoryBytes: int64(m.UsedMemory), UsedErrorRatio: run.UsedErrorRatio, Source: m.Source,
	}
}

func (m *Measured) String() string {
	var parts []string
	if m.StepTimeS > 0 {
		parts = append(parts, fmt.Sprintf("%s a step (the prediction is %s)", units.Seconds(m.StepTimeS), units.Change(m.StepErrorRatio)))
	}
	memory := func(bytes int64, kind string, off float64) {
		if bytes > 0 {
			parts = append(parts, fmt.Sprintf("%s %s (%s)", units.Bytes(bytes), kind, units.Change(off)))
		}
	}
	memory(m.PeakMemoryBytes, "at the peak", m.PeakErrorRatio)
	memory(m.ReservedMemoryBytes, "reserved", m.ReservedErrorRatio)
	memory(m.UsedMemoryBytes, "used", m.UsedErrorRatio)
	return strings.Join(parts, ", ") + choose(m.Source != "", "; "+m.Source, "")
}
