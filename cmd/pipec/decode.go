package main

import (
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/show/output"
	"github.com/pipec-dev/pipec/internal/show/report"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes/decode"
	"github.com/pipec-dev/pipec/tui"
)

var decodeCommand = command{
	name: "decode", args: "JOB", min: 1, max: 1,
	summary: "Time one decode step of a job's model",
	help: `Replays one token for a batch of requests, as the job's decode section deploys the model. Queues and
prefill are left out. The exit status is 3 if the batch does not fit.`,
	examples: []string{
		"pipec decode examples/decode/deepseek-v3.yaml",
		"pipec decode examples/llama-3-70b.yaml --set decode.tp=8 --set decode.dtype=fp8 -o out",
	},
	flags: func(fs *pflag.FlagSet) func(*call) error {
		f := decodeFlags{
			FlagSet: fs,
			dir:     fs.StringP("output", "o", output.DefaultDir, "write the trace into a `folder`"),
			emit:    fs.String("emit", "report,chrome", "with -o, the `list` to write; also perfetto, pprof and svg"),
			details: fs.Bool("details", false, "add the compute by module"),
			sets:    setFlag(fs), json: jsonFlag(fs),
		}
		return f.run
	},
}

type decodeFlags struct {
	*pflag.FlagSet
	dir, emit     *string
	sets          *[]string
	json, details *bool
}

func (f decodeFlags) run(c *call) error {
	emit, err := f.kinds()
	if err != nil {
		return usageError{err}
	}
	job, err := loadServed(c.args[0], *f.sets)
	if err != nil {
		return err
	}
	result, err := untilInterrupt(c, func() (*decode.Result, error) { return decode.Run(job) })
	if err != nil {
		return err
	}
	r := report.NewDecode(job, result)
	for _, set := range *f.sets {
		key, _, _ := strings.Cut(set, "=")
		if section, _, _ := strings.Cut(key, "."); key == "cluster.devices" || slices.Contains([]string{"training", "parallel", "passes", "software"}, text.Fold(section)) {
			r.Warnings = append(r.Warnings, key+" has no effect on decoding, which has its own keys, such as decode.tp and decode.devices")
		}
	}
	c.warn(r.Warnings...)
	written := &output.Result{}
	if len(emit) > 0 {
		written, err = output.Write(c.ctx, *f.dir, emit, output.Contents{Timeline: result.Timeline, Report: jsonFile(r), Inputs: append(job.Files(), c.args...)})
		if err != nil {
			return err
		}
	}
	c.warn(written.Notes...)
	if *f.json {
		err = c.printJSON(r)
	} else {
		_, err = io.WriteString(c.stdout, r.Text(tui.Width(c.stdout), *f.details)+report.Files(written))
	}
	if err != nil || r.Fits {
		return err
	}
	return errDoesNotFit
}

// kinds returns the files to write: none unless a flag asks.
func (f decodeFlags) kinds() ([]output.Kind, error) {
	if !f.Changed("output") && !f.Changed("emit") {
		return nil, nil
	}
	kinds, err := output.Parse(*f.emit)
	ofTraining := func(k output.Kind) bool { return k.Name == "job" || k.Name == "csv" }
	if slices.ContainsFunc(kinds, ofTraining) && text.Fold(*f.emit) != "all" {
		return nil, errors.New("--emit cannot name job or csv: a decode step has no plan and no schedule")
	}
	return slices.DeleteFunc(slices.Clone(kinds), ofTraining), err
}

// loadServed is loadJob for a file that may say nothing of training.
func loadServed(path string, sets []string) (*spec.Job, error) {
	job, err := loadJob(path, sets)
	all, _ := errors.AsType[text.Diagnostics](err)
	if !slices.ContainsFunc(all, func(d *text.Diagnostic) bool { return d.Key == "training.seq" }) {
		return job, err
	}
	return loadJob(path, append(slices.Clone(sets), "training={seq: 1, global_batch: 1}", "parallel=null", "cluster.devices=null"))
}
