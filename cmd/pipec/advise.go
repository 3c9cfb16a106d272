package main

import (
	"io"

	"github.com/spf13/pflag"

	"github.com/pipec-dev/pipec/internal/show/html"
	"github.com/pipec-dev/pipec/internal/show/report"
	"github.com/pipec-dev/pipec/internal/study/advise"
	"github.com/pipec-dev/pipec/internal/study/input"
	"github.com/pipec-dev/pipec/passes"
	"github.com/pipec-dev/pipec/traces"
	"github.com/pipec-dev/pipec/tui"
)

var adviseCommand = command{
	name: "advise", args: "INPUT", min: 1, max: 1,
	summary: "Rank the changes that make a job faster, or make it fit",
	help: `Tries each single change to a job or a launch, and gives those that help with their gain,
their price in memory and the framework's flags. Then it combines the best, and says what
better hardware would gain. The exit status is 3 if the job does not fit.
For a measured pipeline it tries schedules, layouts and stragglers.`,
	examples: []string{"pipec advise examples/pangu-ultra-moe.yaml", "pipec advise examples/small.yaml --top 3 --json"},
	flags: func(fs *pflag.FlagSet) func(*call) error {
		return adviseFlags{
			top: fs.Int("top", advise.DefaultTop, "give the best `N` changes"), page: pageFlags(fs), sets: setFlag(fs), json: jsonFlag(fs),
			read: traceFlags(fs), hint: hintFlag(fs),
		}.run
	},
}

type adviseFlags struct {
	top  *int
	page func(*call, []string, func() *html.Page) (string, error)
	sets *[]string
	json *bool
	read traceReader
	hint func(*call) (*traces.Timeline, error)
}

func (f adviseFlags) run(c *call) error {
	if *f.top < 1 {
		return usagef("--top must be at least 1")
	}
	run := f.job
	if input.IsMeasured(c.args[0]) {
		run = f.trace
	}
	r, files, err := run(c)
	if err != nil {
		return err
	}
	c.warn(r.Warnings...)
	if *f.json {
		err = c.printJSON(r)
	} else {
		_, err = io.WriteString(c.stdout, r.Text(tui.Width(c.stdout), c.args[0], *f.sets)+files)
	}
	if err == nil && !r.Fits {
		return errDoesNotFit
	}
	return err
}

func (f adviseFlags) trace(c *call) (*advise.Result, string, error) {
	if len(*f.sets) > 0 {
		return nil, "", usagef("--set changes a job, and this is a trace; pipec replay asks what-if of a trace")
	}
	tr, pipeline, err := readPipeline(c, f.read, f.hint)
	if err != nil {
		return nil, "", err
	}
	r, err := advise.Measured(c.ctx, pipeline, *f.top)
	if err != nil {
		return nil, "", err
	}
	files, err := f.page(c, nil, func() *html.Page {
		pipeline.Waits().Trim(tr.Timeline)
		page := html.OfTrace(tr.Timeline)
		page.Sections = append(page.Sections, r.Sections("", nil)...)
		return page
	})
	return r, files, err
}

// job also returns the list of the files that it wrote.
func (f adviseFlags) job(c *call) (*advise.Result, string, error) {
	job, err := loadJob(c.args[0], *f.sets)
	if err != nil {
		return nil, "", err
	}
	planner := new(passes.Planner)
	compiled, err := planner.CompileContext(c.ctx, job)
	if err != nil {
		return nil, "", err
	}
	r, err := advise.Run(c.ctx, planner, job, compiled, *f.top)
	if err != nil {
		return nil, "", err
	}
	own := report.New(job, compiled)
	r.Warnings = own.Warnings
	files, err := f.page(c, job.Files(), func() *html.Page { return jobPage(c.ctx, own, job, r.Sections(c.args[0], *f.sets)) })
	return r, files, err
}
