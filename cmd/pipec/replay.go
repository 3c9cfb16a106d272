package main

import (
	"fmt"

	"github.com/spf13/pflag"

	"github.com/pipec-dev/pipec/internal/measure/lift"
	"github.com/pipec-dev/pipec/tui"
)

var replayCommand = command{
	name: "replay", args: "TRACE...", min: 1, max: -1,
	summary: "Rebuild a measured pipeline, then ask what-if questions",
	help: `Lifts the forwards and backwards of a measured trace into a program, replays it, and says how near
the replay comes to each measured step and why the ranks wait. The flags then change the program:
another schedule, a faster stage, no stragglers. Every assumption is printed.

A selector is stageN, rankN, a phase (forward, backward, dx, dw, compute, transfer, update) or a
kind of op (matmul, grad_sync, ...), or several joined by slashes; or linkA-B. The factor multiplies its time.`,
	examples: []string{
		"pipec replay examples/trace",
		"pipec replay examples/trace --schedule interleaved --vpp 2",
		"pipec replay examples/trace --scale stage1/backward=0.8 --microbatches 16",
	},
	flags: func(fs *pflag.FlagSet) func(*call) error {
		whatIf := whatIfFlags(fs)
		read := traceFlags(fs)
		job := hintFlag(fs)
		steps := fs.Bool("steps", false, "show each step")
		write := traceOutputFlags(fs, "the median step, as predicted,")
		asJSON := jsonFlag(fs)
		return func(c *call) error {
			w, err := whatIf()
			if err != nil {
				return err
			}
			tr, pipeline, err := readPipeline(c, read, job)
			if err != nil {
				return err
			}
			report, err := pipeline.Replay(c.ctx, w)
			if err != nil {
				return err
			}
			c.warn(report.Warnings...)
			report.Warnings = append(report.Warnings, tr.Notes...)
			files, err := write(c, report.Timeline, report)
			if err != nil {
				return err
			}
			if *asJSON {
				return c.printJSON(report)
			}
			fmt.Fprintln(c.stdout, report.Text(*steps))
			if err := tui.Print(c.stdout, report.Timeline); err != nil {
				return err
			}
			_, err = fmt.Fprint(c.stdout, files)
			return err
		}
	},
}

func whatIfFlags(fs *pflag.FlagSet) func() (lift.WhatIf, error) {
	fs.String("schedule", "", "run another `KIND` of schedule")
	fs.Int("vpp", 0, "cut the model into `N` stages a rank")
	fs.Int("microbatches", 0, "run `N` micro-batches of the recorded size")
	scales := fs.StringArray("scale", nil, "multiply a time, as `SELECTOR=FACTOR`; repeatable")
	fs.Bool("ideal", false, "no stragglers: every op at its kind's typical time")
	fs.Bool("even-stages", false, "share the model's time evenly among the stages")
	fs.Bool("even-microbatches", false, "give each micro-batch its stage's mean time")
	fs.String("split", "", "the shares `DX,DW` of a whole backward's time when a schedule splits it (default 0.5,0.5)")
	more := fs.StringArray("set", nil, "one of these as `key=value`, as advise gives them; repeatable")
	return func() (lift.WhatIf, error) {
		var sets []string
		for _, name := range []string{"schedule", "vpp", "microbatches", "ideal", "even-stages", "even-microbatches", "split"} {
			if fs.Changed(name) {
				sets = append(sets, name+"="+fs.Lookup(name).Value.String())
			}
		}
		for _, s := range *scales {
			sets = append(sets, "scale."+s)
		}
		w, err := lift.ParseSettings(append(sets, *more...))
		if err != nil {
			return w, usageError{err}
		}
		return w, nil
	}
}
