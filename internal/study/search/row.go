package search

import (
	"maps"
	"slices"

	"github.com/pipec-dev/pipec/internal/base/choice"
	"github.com/pipec-dev/pipec/internal/base/framework"
	"github.com/pipec-dev/pipec/internal/measure/trust"
	"github.com/pipec-dev/pipec/internal/show/report"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes"
)

// Row is a candidate that has been compiled.
type Row struct {
	Set choice.Settings `json:"set"`
	Figures
	Estimated bool          `json:"estimated,omitempty"` // not compiled: an interrupt came first, or it is a way out with a long step
	Devices   int           `json:"devices"`
	Params    report.Params `json:"params"`
	Plan      *report.Plan  `json:"plan,omitempty"`

	StepRange           [2]float64  `json:"step_time_range_s,omitzero"`
	TokensPerSPerDevice float64     `json:"tokens_per_s_per_device,omitempty"`
	TFLOPSPerDevice     float64     `json:"tflops_per_device,omitempty"`
	Run                 *report.Run `json:"run,omitempty"`
	Framework           string      `json:"framework,omitempty"` // that runs it, if one does
	Level               bool        `json:"level,omitempty"`     // with the best
	Similar             int         `json:"similar,omitempty"`   // compiled plans that have been folded into it

	Decode *report.DecodeFigures `json:"decode,omitempty"`

	set       map[string]string
	values    []string // of the space's keys
	division  division
	given     *spec.Job // with its autos
	job       *spec.Job // with every auto resolved
	recompute float64   // the share of the step that it takes on the rank that does most
	host      int64     // bytes
	cramped   bool      // it would not fit under more uneven routing
	work      int
	warnings  []string
}

func newRow(set map[string]string, job *spec.Job) *Row {
	params := job.Model.Params()
	return &Row{
		Set: pairs(set), Devices: job.Cluster.Devices, set: set, job: job,
		Params: report.Params{Total: params.Total, Active: params.Active, MTP: params.MTP},
	}
}

// pairs writes settings as key=value, in the order of their keys.
func pairs(set map[string]string) []string {
	var list []string
	for _, key := range slices.Sorted(maps.Keys(set)) {
		list = append(list, key+"="+set[key])
	}
	return list
}

func (s *searcher) estimatedRow(e *entry) *Row {
	job, _ := s.space.job(e.index) // it has been admitted
	row := newRow(settings(s.space, e.index, s.base, job), job)
	row.Figures, row.Estimated, row.values = e.Figures, true, s.space.values(e.index)
	if s.plans != nil {
		row.division = s.plans.sizesOf(e.index).division
	}
	return row
}

// compile fills in a row from its settings, as pipec compile with them would.
func (s *searcher) compile(row *Row) error {
	job, err := s.base.With(row.Set...)
	if err != nil {
		return err
	}
	o, err := s.rowPlanner().Decide(s.ctx, job)
	if err != nil {
		return err
	}
	row.Figures, row.Estimated = newFigures(job, o.Estimate), false
	row.given, row.job, row.Plan = job, o.Job, new(report.NewPlan(&passes.Result{Job: o.Job, Schedule: o.Schedule}))
	row.host, row.cramped, row.work, row.recompute = o.HostMemory, o.SkewExcess > 0, o.Work, o.Recompute.Seconds()/row.StepTimeS
	devices := float64(row.Devices)
	row.TokensPerSPerDevice, row.TFLOPSPerDevice = row.TokensPerS/devices, o.ModelFLOPs/row.StepTimeS/devices/1e12
	row.StepRange, row.Framework = trust.ProfileOfJob(o.Job).Range(row.StepTimeS), runner(o.Job)
	if tokens := job.Training.Tokens; tokens > 0 {
		hours := tokens / row.TokensPerS / 3600
		row.Run = &report.Run{Steps: tokens / float64(job.StepTokens()), Days: hours / 24, DeviceHours: hours * devices}
	}
	return nil
}

func (s *searcher) rowPlanner() *passes.Planner {
	if s.plans == nil {
		return s.root.Fresh()
	}
	return &s.root
}

// runner returns the framework that can run a plan: its own, its software's, or any other.
func runner(plan *spec.Job) string {
	for _, name := range slices.Concat([]string{plan.Framework, plan.Software.Framework()}, framework.Names) {
		if slices.Contains(framework.Names, name) && !framework.Blocked(name, plan) {
			return name
		}
	}
	return ""
}

// describe adds to a compiled row what only its timeline tells: compile's warnings, how much
// the range widens where the device waits for its host, and what failures cost the run.
func (s *searcher) describe(row *Row) {
	if row.Estimated {
		return
	}
	if r, err := s.rowPlanner().CompileContext(s.ctx, row.job); err == nil { // it fails only after an interrupt
		full := report.New(row.given, r)
		row.StepRange, row.Run, row.warnings = full.StepRange, full.Run, full.Warnings
	}
}
