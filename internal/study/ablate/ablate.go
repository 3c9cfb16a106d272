// Package ablate finds what each pass buys, by adding them one at a time to a plain baseline.
package ablate

import (
	"context"
	"fmt"
	"slices"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/internal/show/report"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes"
	"github.com/pipec-dev/pipec/schedule"
)

// Result is the object that ablate prints.
type Result struct {
	Schema int    `json:"schema"`
	Name   string `json:"name"`
	Steps  []Step `json:"steps"`
}

// Step is the job with one more pass.
type Step struct {
	Name            string  `json:"name"`
	Change          string  `json:"change"`
	StepTimeS       float64 `json:"step_time_s"`
	GainRatio       float64 `json:"gain_ratio"` // throughput over the baseline's, less 1
	MFU             float64 `json:"mfu"`
	PeakMemoryBytes int64   `json:"peak_memory_bytes"`
	Fits            bool    `json:"fits"`
}

// steps lists the passes in the order of the Pangu Ultra MoE paper's Table 5, with those
// it has no row for beside their kin. Each takes the final job's choice, and describes it.
var steps = []struct {
	name string
	take func(job, final *spec.Job, plan *report.Plan) string
}{
	{"recompute", func(job, final *spec.Job, _ *report.Plan) string {
		job.Passes.Recompute, job.Passes.Swap = final.Passes.Recompute, final.Passes.Swap
		return "the job's recompute and swap, in place of full recompute"
	}},
	{"dispatch", func(job, final *spec.Job, plan *report.Plan) string {
		job.Passes.Dispatch = final.Passes.Dispatch
		return plan.Dispatch
	}},
	{"overlap", func(job, final *spec.Job, plan *report.Plan) string {
		job.Passes.Overlap = final.Passes.Overlap
		names := plan.Overlap
		if final.Passes.Schedule.Value.Kind == schedule.InterleavedFB { // it is interleaved with pairs, and only there for fb
			job.Passes.Schedule, job.Passes.Group = final.Passes.Schedule, final.Passes.Group
		} else if job.Passes.Overlap.Value.FB {
			job.Passes.Overlap.Value.FB, names = false, names[1:]
		}
		if len(names) == 0 {
			return "none"
		}
		return text.List(names, "and")
	}},
	{"split", func(job, final *spec.Job, plan *report.Plan) string {
		if job.Passes.SplitBackward = final.Passes.SplitBackward; !plan.SplitBackward {
			return "none"
		}
		return "dw apart from dx, inside each backward"
	}},
	{"schedule", func(job, final *spec.Job, plan *report.Plan) string {
		job.Passes.Schedule, job.Passes.Group, job.Passes.Overlap = final.Passes.Schedule, final.Passes.Group, final.Passes.Overlap
		if job.Passes.Overlap.Value.FB {
			return plan.Schedule + ", with its pairs woven"
		}
		return plan.Schedule
	}},
	{"host_order", func(job, final *spec.Job, plan *report.Plan) string {
		if job.Passes.HostOrder = final.Passes.HostOrder; !plan.HostOrder {
			return "none"
		}
		return "kernels queued ahead of each sync"
	}},
	{"fused_kernels", func(job, final *spec.Job, _ *report.Plan) string {
		if job.Training.FusedKernels = final.Training.FusedKernels; !job.Training.FusedKernels {
			return "none"
		}
		return "permute, unpermute, loss and gradient accumulation"
	}},
}

// Run compiles job, and then the jobs on the way to it. All keep its parallel sizes.
func Run(ctx context.Context, given *spec.Job) (*Result, error) {
	compiled, err := passes.Compile(given)
	if err != nil {
		return nil, err
	}
	final, plan := compiled.Job, report.New(given, compiled).Plan
	job, result := baseline(final), &Result{Schema: 1, Name: final.Name}
	add := func(name, change string) error {
		if err := ctx.Err(); err != nil {
			return err
		}
		plain := job
		if job.Passes.Schedule != final.Passes.Schedule { // what auto chose for that schedule may not suit this one
			if !given.Passes.Balance.Set {
				plain.Passes.Balance = given.Passes.Balance
			}
			if name != "baseline" {
				plain.Passes.Recompute, plain.Passes.Swap = given.Passes.Recompute, given.Passes.Swap
			}
		}
		r, err := passes.Compile(&plain)
		if err != nil {
			return fmt.Errorf("at the step %q: %w", name, err)
		}
		s := Step{name, change, r.Timeline.Step.Seconds(), 0, r.MFU, r.Summary.PeakMemory, r.Fits}
		result.Steps = append(result.Steps, s)
		result.Steps[len(result.Steps)-1].GainRatio = result.Steps[0].StepTimeS/s.StepTimeS - 1
		return nil
	}
	if err := add("baseline", fmt.Sprintf("%s, full recompute, unfused kernels, nothing overlapped", job.Passes.Schedule.Value.Kind)); err != nil {
		return nil, err
	}
	for _, s := range steps {
		if final.Model.MoE == nil && (s.name == "dispatch" || s.name == "host_order") || s.name == "schedule" && job.Passes.Schedule == final.Passes.Schedule {
			continue
		}
		if err := add(s.name, s.take(&job, final, &plan)); err != nil {
			return nil, err
		}
	}
	return result, nil
}

// baseline is a job with none of the passes, on the plain schedule that has as many stages.
func baseline(final *spec.Job) spec.Job {
	job, layers := *final, len(final.Passes.Recompute.Value)
	s := final.Passes.Schedule.Value
	if !slices.Contains([]schedule.Kind{schedule.GPipe, schedule.OneFOneB, schedule.Interleaved, schedule.LoopedBFS}, s.Kind) {
		if s = (spec.Schedule{Kind: schedule.Interleaved}); job.Parallel.VPP == 1 {
			s.Kind = schedule.OneFOneB
		}
		job.Passes.Group = 0
	}
	job.Framework, job.Training.FusedKernels = "any", false
	job.Passes = spec.Passes{
		Balance: final.Passes.Balance, Schedule: spec.Fixed(s), Group: job.Passes.Group, SplitBackward: spec.Fixed(false),
		Dispatch: spec.Fixed("alltoall"), Overlap: spec.Fixed(spec.Overlap{}), HostOrder: spec.Fixed(false),
		Recompute: spec.Fixed(slices.Repeat(spec.Rules{spec.Full}, layers)), Swap: spec.Fixed(make(spec.Rules, layers)),
	}
	return job
}

// Text is the result as a table.
func (r *Result) Text() string {
	rows := [][]string{{"", "step", "gain", "in all", "MFU", "memory", ""}}
	for i, s := range r.Steps {
		name, gain, total, memory := s.Name, "", "", units.Bytes(s.PeakMemoryBytes)
		if i > 0 {
			name, gain, total = "+ "+name, units.Change(r.Steps[i-1].StepTimeS/s.StepTimeS-1), units.Change(s.GainRatio)
		}
		if !s.Fits {
			memory = "over: " + memory
		}
		rows = append(rows, []string{name, units.Seconds(s.StepTimeS), gain, total, units.Percent(s.MFU), memory})
	}
	out := text.Printable(r.Name) + ": what each pass adds to the throughput\n\n" + report.Table("", 1, rows...) + "\n"
	changes := make([][]string, len(r.Steps))
	for i, s := range r.Steps {
		changes[i] = []string{s.Name, s.Change}
	}
	return out + report.Table("", 2, changes...)
}
