package main

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/pflag"

	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/internal/show/output"
	"github.com/pipec-dev/pipec/internal/show/report"
	"github.com/pipec-dev/pipec/internal/study/search"
	"github.com/pipec-dev/pipec/tui"
)

var searchCommand = command{
	name: "search", args: "JOB", min: 1, max: 1,
	summary: "Find the best plan for a job, or sweep any of its keys",
	help: `With no --vary, keeps the model, the batch and the devices, and searches the parallel sizes,
the sharding, the micro-batch and every pass. With --vary, tries each combination of the values
given and leaves the rest of the job as it is. Ctrl-C prints the best so far. The exit status
is 3 if nothing fits.`,
	examples: []string{
		"pipec search examples/llama-3-70b.yaml --keep parallel.tp",
		"pipec search examples/small.yaml --vary model.hidden=2048:4096:256 --vary model.moe.experts=16,32 --where 'params.total>=5e9'",
		"pipec search examples/small.yaml --vary training.seq=2k:32k:2k --shard 3/8",
	},
	flags: func(fs *pflag.FlagSet) func(*call) error {
		f := searchFlags{
			vary:  fs.StringArray("vary", nil, "sweep `KEY=VALUES`: a list with commas, or FIRST:LAST:STEP; repeatable"),
			where: fs.StringArray("where", nil, "keep the candidates that pass a `test`, such as 'params.total>=690e9'; repeatable"),
			keep:  fs.StringArray("keep", nil, "hold a `key` at the job's value, as --set does with its own; repeatable"),
			top:   fs.Int("top", search.DefaultTop, "compile and print the best `N`"),
			shard: fs.String("shard", "", "take only part `I/N` of the candidates"),
			every: fs.Bool("every", false, "in a plan search, evaluate even the plans that a bound shows cannot win"),
			dir:   fs.StringP("output", "o", output.DefaultDir, "the `folder` to write into"),
			emit:  fs.String("emit", "job,json,csv,svg", "the `list` of files to write; also html, all or none"),
			sets:  setFlag(fs), json: jsonFlag(fs),
		}
		return f.run
	},
}

type searchFlags struct {
	vary, where, keep, sets *[]string
	top                     *int
	shard, dir, emit        *string
	every, json             *bool
}

func (f searchFlags) options() (o search.Options, err error) {
	o.Top, o.Every = *f.top, *f.every
	if o.Top < 1 || o.Top > search.MaxTop {
		return o, fmt.Errorf("--top must be from 1 to %d; the CSV has every candidate", search.MaxTop)
	}
	o.Sets, o.Keep = *f.sets, *f.keep
	o.Vary, o.Where = make([]search.Axis, len(*f.vary)), make([]search.Test, len(*f.where))
	for i, arg := range *f.vary {
		if o.Vary[i], err = search.ParseAxis(arg); err != nil {
			return o, err
		}
	}
	for i, arg := range *f.where {
		if o.Where[i], err = search.ParseTest(arg); err != nil {
			return o, err
		}
	}
	if *f.shard != "" {
		o.Shard, err = search.ParseShard(*f.shard)
	}
	return o, err
}

func (f searchFlags) run(c *call) error {
	options, err := f.options()
	if err != nil {
		return usageError{err}
	}
	emit, err := search.ParseEmit(*f.emit)
	if err != nil {
		return usageError{err}
	}
	job, err := loadJob(c.args[0], *f.sets)
	if err != nil {
		return err
	}
	bar := c.newProgress()
	options.Progress = func(phase string, done, total int) { bar.show(phase, int64(done), int64(total), units.Int) }
	result, err := search.Run(c.ctx, job, options)
	bar.erase()
	if err != nil {
		return err
	}
	written, err := result.Write(*f.dir, emit, slices.Concat(job.Files(), c.args))
	if err != nil {
		return err
	}
	c.warn(slices.Concat(result.Warnings, written.Notes)...)
	if *f.json {
		err = c.printJSON(result)
	} else {
		_, err = io.WriteString(c.stdout, result.Text(tui.Width(c.stdout), c.args[0], *f.sets)+report.Files(written))
	}
	switch {
	case err != nil:
		return err
	case result.NearestMiss != nil:
		return errDoesNotFit
	case len(result.Results) == 0 && !result.Interrupted && *f.shard == "":
		return errors.New("no candidate is left; loosen --where, or vary other values")
	}
	return c.ctx.Err()
}
