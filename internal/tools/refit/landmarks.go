package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/internal/measure/trust"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/traces"
)

// deepSeekPhases is DeepSeek-V3's step in seconds, from Table 4 of arXiv 2505.09343.
var deepSeekPhases = [...]struct {
	name    string
	seconds float64
}{
	{"Forward alone (1F)", 1.13}, {"Backward alone (1B)", 1.99}, {"dw alone (1W)", 0.48},
	{"Forward woven with backward (1F1B)", 13.95}, {"Optimizer", 0.29}, {"Bubble", 2.06},
}

// phaseOf returns an action's row in deepSeekPhases.
func phaseOf(a *traces.Action) int {
	switch {
	case a.With.Phase != traces.Other:
		return 3
	case a.Phase == traces.Forward:
		return 0
	case a.Phase == traces.Dw:
		return 2
	}
	return 1
}

// deepSeekTable divides the mean rank's step among its actions. The optimizer's part is all that
// follows the last of them, and the bubble is the time between them.
func (s *study) deepSeekTable() (string, error) {
	i := slices.IndexFunc(s.runs, func(o outcome) bool { return o.Source == "dsv3" })
	r, err := planner.Fresh().Compile(s.with(s.runs[i].Job, s.values))
	if err != nil {
		return "", err
	}
	var times [len(deepSeekPhases)]time.Duration
	var last, busy time.Duration
	for _, rank := range r.Timeline.Ranks {
		for _, a := range rank.Actions {
			if a.Phase != traces.Update {
				share := (a.End - a.Start) / time.Duration(len(r.Timeline.Ranks))
				times[phaseOf(&a)] += share
				last, busy = max(last, a.End), busy+share
			}
		}
	}
	times[4], times[5] = r.Timeline.Step-last, last-busy
	compared := func(name string, measured, predicted float64) string {
		return row(name, units.Seconds(measured), units.Seconds(predicted), units.Change(predicted/measured-1))
	}
	out := header("DeepSeek-V3", "Published", "Predicted", "Error") + compared("Step", r.Job.Measured.StepTime.Seconds(), r.Timeline.Step.Seconds())
	for i, p := range deepSeekPhases {
		out += compared(p.name, p.seconds, times[i].Seconds())
	}
	return out + row("Peak memory", "within "+units.Bytes(int64(r.Job.Cluster.Device.Memory)), units.Bytes(r.Summary.PeakMemory), ""), nil
}

// panguTable predicts the Pangu example on each Ascend chip. None of its figures is in a fit.
func (s *study) panguTable() (string, error) {
	out := header("Pangu Ultra MoE on", "Predicted", "Range", "Error against 17.20 s")
	for _, device := range []string{"ascend-910b2", "ascend-910b3", "ascend-910b4"} {
		job, err := spec.Load(s.path("examples/pangu-ultra-moe.yaml"), "cluster.device="+device)
		if err != nil {
			return "", err
		}
		r, err := planner.Fresh().Compile(s.with(job, s.values))
		if err != nil {
			return "", err
		}
		step := r.Timeline.Step.Seconds()
		low, high := trust.Ends(profileOf(job, r), s.cases())
		out += row("`"+device+"`", units.Seconds(step), fmt.Sprintf("%.1f to %.1f s", step*low, step*high), units.Change(step/job.Measured.StepTime.Seconds()-1))
	}
	return out, nil
}
