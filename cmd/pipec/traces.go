package main

import (
	"path/filepath"
	"slices"

	"github.com/spf13/pflag"

	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/internal/measure/lift"
	"github.com/pipec-dev/pipec/internal/show/output"
	"github.com/pipec-dev/pipec/internal/show/report"
	"github.com/pipec-dev/pipec/traces"
	"github.com/pipec-dev/pipec/traces/measured"
)

type traceReader func(c *call, paths []string) (*measured.Trace, error)

// traceFlags declares the flags of the commands that read measured traces,
// and returns the function that reads them and prints their warnings.
func traceFlags(fs *pflag.FlagSet) traceReader {
	rules := fs.StringArray("rule", nil,
		"classify kernels by `PATTERN=CLASS`: a regular expression, and compute, comm, copy, ignore or a kind such as matmul; repeatable")
	return func(c *call, paths []string) (*measured.Trace, error) {
		bar := c.newProgress()
		show := func(done, total int64) { bar.show("reading", done, total, units.Bytes) }
		tr, err := measured.Read(c.ctx, paths, measured.Options{Rules: *rules, Progress: show})
		bar.erase()
		if err == nil {
			c.warn(tr.Notes...)
		}
		return tr, err
	}
}

// hintFlag declares --job, and returns the function that compiles it. Without the flag that gives nil.
func hintFlag(fs *pflag.FlagSet) func(*call) (*traces.Timeline, error) {
	path := fs.String("job", "", "the `JOB` that ran, whose order helps to read a trace that has no markers")
	return func(c *call) (*traces.Timeline, error) {
		if *path == "" {
			return nil, nil
		}
		in, err := c.open(*path, nil)
		if err != nil {
			return nil, err
		}
		return in.Timeline, nil
	}
}

// readPipeline reads the trace that the arguments name, and lifts it.
func readPipeline(c *call, read traceReader, hint func(*call) (*traces.Timeline, error)) (*measured.Trace, *lift.Pipeline, error) {
	job, err := hint(c)
	if err != nil {
		return nil, nil, err
	}
	tr, err := read(c, c.args)
	if err != nil {
		return nil, nil, err
	}
	told := len(tr.Notes)
	pipeline, err := lift.Recover(tr, job)
	c.warn(tr.Notes[told:]...)
	return tr, pipeline, err
}

// traceOutputFlags declares -o and --emit for a timeline that comes from a measured trace, and returns the
// function that writes the files and lists them. Nothing is written unless one of the two is given.
func traceOutputFlags(fs *pflag.FlagSet, what string) func(c *call, t *traces.Timeline, object any) (string, error) {
	dir := fs.StringP("output", "o", output.DefaultDir, "write "+what+" into `DIR`; nothing is written without this or --emit")
	emit := fs.String("emit", "report,chrome,pprof", "the files to write: a `LIST` of report, chrome, pprof, perfetto, svg and html")
	return func(c *call, t *traces.Timeline, object any) (string, error) {
		if !fs.Changed("output") && !fs.Changed("emit") {
			return "", nil
		}
		kinds, err := output.Parse(*emit)
		if err != nil {
			return "", usageError{err}
		}
		n := len(kinds)
		kinds = slices.DeleteFunc(slices.Clone(kinds), func(k output.Kind) bool { return k.Name == "job" || k.Name == "csv" })
		if len(kinds) < n && *emit != "all" {
			return "", usagef("a measured trace has no job and no csv to emit; --emit takes report, chrome, pprof, perfetto, svg and html")
		}
		contents := output.Contents{Timeline: t, Report: jsonFile(object)}
		for _, path := range c.args {
			contents.Inputs = append(contents.Inputs, path, filepath.Join(path, output.TraceFile), filepath.Join(path, output.ReportFile))
		}
		result, err := output.Write(c.ctx, *dir, kinds, contents)
		if err != nil {
			return "", err
		}
		c.warn(result.Notes...)
		return report.Files(result), nil
	}
}
