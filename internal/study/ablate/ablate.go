// Package ablate finds what each pass buys, by adding them one at a time to a plain baseline.
package ablate

import (
	"context"
	"fmt"
	"slices"

	"github.com/pipec-dev/pipec/internal/base/choice"
	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/base/units"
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

// take gives job the final job's value for a row of the table, and says what that does.
func take(c *choice.Choice, job, final *spec.Job) string {
	c.Copy(job, final)
	switch c {
	case choice.Recompute:
		choice.Swap.Copy(job, final)
	case choice.Schedule:
		job.Passes.Group, job.Passes.Overlap = final.Passes.Group, final.Passes.Overlap
	case choice.Overlap:
		if final.Passes.Schedule.Value.Kind == schedule.InterleavedFB { // it is interleaved with pairs, and only there for fb
			job.Passes.Schedule, job.Passes.Group = final.Passes.Schedule, final.Passes.Group
		} else { // fb waits for a schedule that pairs
			job.Passes.Overlap.Value.FB = false
		}
	}
	return c.Words(job)
}

// Run compiles job, and then the jobs on the way to it. All keep its parallel sizes.
func Run(ctx context.Context, given *spec.Job) (*Result, error) {
	compiled, err := passes.Compile(given)
	if err != nil {
		return nil, err
	}
	final := compiled.Job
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
	for _, c := range choice.For(final) {
		if c.Step == "" || c == choice.Schedule && job.Passes.Schedule == final.Passes.Schedule {
			continue
		}
		if err := add(c.Step, take(c, &job, final)); err != nil {
			return nil, err
		}
	}
	return result, nil
}

// baseline is a job with none of the passes, on the plain schedule that has as many stages.
func baseline(final *spec.Job) spec.Job {
	job := *final
	s := final.Passes.Schedule.Value
	if !slices.Contains([]schedule.Kind{schedule.GPipe, schedule.OneFOneB, schedule.Interleaved, schedule.LoopedBFS}, s.Kind) {
		s = (spec.Schedule{Kind: schedule.Interleaved})
		if job.Parallel.VPP == 1 {
			s.Kind = schedule.OneFOneB
		}
		job.Passes.Group = 0
	}
	job.Framework, job.Passes.Schedule = "any", spec.Fixed(s)
	for _, c := range choice.Table {
		if c.Off != nil {
			c.Off(&job)
		}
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
	out := text.Printable(r.Name) + ": what each pass adds to the throughput\n\n" + text.Columns("", 1, rows...) + "\n"
	changes := make([][]string, len(r.Steps))
	for i, s := range r.Steps {
		changes[i] = []string{s.Name, s.Change}
	}
	return out + text.Columns("", 2, changes...)
}
