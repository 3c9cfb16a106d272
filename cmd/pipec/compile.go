package main

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"

	"github.com/spf13/pflag"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/show/output"
	"github.com/pipec-dev/pipec/internal/show/report"
	"github.com/pipec-dev/pipec/internal/study/advise"
	"github.com/pipec-dev/pipec/passes"
	"github.com/pipec-dev/pipec/tui"
)

var compileCommand = command{
	name: "compile", args: "JOB", min: 1, max: 1,
	summary: "Compile a job, replay it, report, and write its traces",
	help: `Makes each choice that the job leaves on auto, replays a training step on the model of its
hardware, and says whether it fits, how fast it is and where the time goes. The exit status
is 3, with the outputs written, if the job does not fit in memory.`,
	examples: []string{
		"pipec compile examples/pangu-ultra-moe.yaml",
		"pipec compile examples/small.yaml --set passes.schedule=auto --emit none",
		"pipec compile examples/small.yaml --dump-after weave",
	},
	flags: func(fs *pflag.FlagSet) func(*call) error {
		f := compileFlags{
			dir:     fs.StringP("output", "o", output.DefaultDir, "the `folder` to write into"),
			emit:    fs.String("emit", output.DefaultEmit, "the `list` of files to write; also perfetto, svg, html, all or none"),
			dump:    fs.String("dump-after", "", "print the IR after a `pass`, in place of the report: "+strings.Join(passes.Names(), ", ")),
			details: fs.Bool("details", false, "print the whole report: compute by module, each rank's idle time, traffic, runners-up and all that was inferred"),
			sets:    setFlag(fs), json: jsonFlag(fs),
		}
		return f.run
	},
}

type compileFlags struct {
	dir, emit, dump *string
	sets            *[]string
	json, details   *bool
}

func (f compileFlags) run(c *call) error {
	emit, err := output.Parse(*f.emit)
	if err != nil {
		return usageError{err}
	}
	if *f.dump != "" && !slices.Contains(passes.Names(), *f.dump) {
		return usagef("there is no pass %s. %s", text.Quote(*f.dump), text.Choices(*f.dump, passes.Names()))
	}
	job, err := loadJob(c.args[0], *f.sets)
	if err != nil {
		return err
	}
	planner := new(passes.Planner)
	addFreePlan := report.PlanFreely(c.ctx, planner, job)
	result, err := planner.CompileContext(c.ctx, job)
	if err != nil {
		return err
	}
	r := report.New(job, result)
	addFreePlan(r)
	c.warn(r.Warnings...)
	advice := sync.OnceValues(func() (*advise.Result, error) { return advise.Brief(c.ctx, planner, job, result) })
	if !*f.json && *f.dump == "" {
		go advice() //nolint:errcheck // it is worked out beside the writing of the files, and print reads the outcome
	}
	written, err := output.Write(c.ctx, *f.dir, emit, output.Contents{
		Timeline: result.Timeline, CSV: result.Schedule.WriteCSV, Inputs: append(job.Files(), c.args...),
		Report: jsonFile(r),
		Page: func(w io.Writer) error {
			all, err := advise.Run(c.ctx, planner, job, result, advise.DefaultTop)
			if err != nil {
				return err
			}
			return jobPage(c.ctx, r, job, all.Sections(c.args[0], *f.sets)).Write(w)
		},
		Job: func(w io.Writer) error {
			_, err := w.Write(result.Job.YAML())
			return err
		},
	})
	if err != nil {
		return err
	}
	c.warn(written.Notes...)
	if err := f.print(c, r, result, advice, written); err != nil || r.Fits {
		return err
	}
	return errDoesNotFit
}

func (f compileFlags) print(c *call, r *report.Report, result *passes.Result, advice func() (*advise.Result, error), written *output.Result) error {
	switch {
	case *f.json && *f.dump != "": // standard output is for the JSON alone
		if err := result.Dump(c.stderr, *f.dump); err != nil {
			return err
		}
		return c.printJSON(r)
	case *f.json:
		return c.printJSON(r)
	case *f.dump != "":
		return result.Dump(c.stdout, *f.dump)
	}
	width := tui.Width(c.stdout)
	best, err := advice()
	if err != nil {
		return err
	}
	fmt.Fprintln(c.stdout, r.Text(width, *f.details)+"\n"+best.Summary(width))
	if err := tui.Print(c.stdout, result.Timeline); err != nil {
		return err
	}
	rest := report.Files(written) + "\n--details says more, --emit html writes a page to share, and pipec view explains each wait.\n"
	if *f.details {
		rest = "\n" + r.Tables(width) + report.Files(written)
	}
	_, err = io.WriteString(c.stdout, rest)
	return err
}
