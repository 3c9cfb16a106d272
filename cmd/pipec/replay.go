package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/measure/lift"
	"github.com/pipec-dev/pipec/schedule"
	"github.com/pipec-dev/pipec/tui"
)

var replayCommand = command{
	name: "replay", args: "TRACE...", min: 1, max: -1,
	summary: "Rebuild a measured pipeline, then ask what-if questions",
	help: `Lifts the forwards and backwards of a measured trace into a program, replays it, and says how near
the replay comes to each measured step and why the ranks wait. The flags then change the program:
another schedule, a faster stage, no stragglers. Every assumption is printed.

A selector is stageN, rankN, a phase (forward, backward, dx, dw, compute, transfer, update) or a
kind of op (matmul, grad_sync, ...), or several joined by slashes. The factor multiplies its time.`,
	examples: []string{
		"pipec replay examples/trace",
		"pipec replay examples/trace --schedule interleaved --vpp 2",
		"pipec replay examples/trace --scale stage1/backward=0.8 --microbatches 16",
	},
	flags: func(fs *pflag.FlagSet) func(*call) error {
		whatIf := whatIfFlags(fs)
		read := traceFlags(fs)
		steps := fs.Bool("steps", false, "show each step")
		write := traceOutputFlags(fs, "the median step, as predicted,")
		asJSON := jsonFlag(fs)
		return func(c *call) error {
			w, err := whatIf()
			if err != nil {
				return err
			}
			tr, err := read(c, c.args)
			if err != nil {
				return err
			}
			pipeline, err := lift.New(tr)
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
	var w lift.WhatIf
	kind := fs.String("schedule", "", "run another `KIND` of schedule")
	fs.IntVar(&w.VPP, "vpp", 0, "cut the model into `N` stages a rank")
	fs.IntVar(&w.Microbatches, "microbatches", 0, "run `N` micro-batches of the recorded size")
	scales := fs.StringArray("scale", nil, "multiply a time, as `SELECTOR=FACTOR`; repeatable")
	fs.BoolVar(&w.Ideal, "ideal", false, "no stragglers: every op at its kind's typical time")
	split := fs.String("split", "", "the shares `DX,DW` of a whole backward's time when a schedule splits it (default 0.5,0.5)")
	return func() (lift.WhatIf, error) {
		if w.Schedule = schedule.Kind(strings.ToLower(*kind)); *kind != "" && !slices.Contains(schedule.Kinds(), w.Schedule) {
			return w, usagef("%s is not a kind of schedule. %s", text.Quote(*kind), text.Choices(*kind, schedule.Kinds()))
		}
		if fs.Changed("vpp") && w.VPP < 1 || fs.Changed("microbatches") && w.Microbatches < 1 {
			return w, usagef("--vpp and --microbatches take a count from 1 up")
		}
		for _, s := range *scales {
			scale, err := lift.ParseScale(s)
			if err != nil {
				return w, usagef("--scale: %w", err)
			}
			w.Scales = append(w.Scales, scale)
		}
		if fs.Changed("split") {
			dx, dw, _ := strings.Cut(*split, ",")
			w.Dx, _ = text.Number(dx)
			if w.Dw, _ = text.Number(dw); min(w.Dx, w.Dw) <= 0 || max(w.Dx, w.Dw) > 10 {
				return w, usagef("--split takes two shares above 0 and up to 10, such as 0.6,0.5, and not %s", text.Quote(*split))
			}
			if *kind == "" {
				return w, usagef("--split needs a --schedule that splits the backward, such as zb-v")
			}
		}
		return w, nil
	}
}
