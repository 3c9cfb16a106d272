package main

import (
	"context"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/pipec-dev/pipec/internal/base/framework"
	"github.com/pipec-dev/pipec/internal/drivers"
	"github.com/pipec-dev/pipec/internal/drivers/export"
	"github.com/pipec-dev/pipec/internal/drivers/launch"
	"github.com/pipec-dev/pipec/internal/show/html"
	"github.com/pipec-dev/pipec/internal/show/output"
	"github.com/pipec-dev/pipec/internal/show/report"
	"github.com/pipec-dev/pipec/ir/spec"
)

// jobPage returns the page of a compiled job.
func jobPage(ctx context.Context, r *report.Report, job *spec.Job, advice []html.Section) *html.Page {
	page := r.Page(advice...)
	page.Sections = append(page.Sections, flagsSection(ctx, job))
	return page
}

// flagsSection holds what pipec export prints for the plan's framework, or else for that of the job's software.
func flagsSection(ctx context.Context, job *spec.Job) html.Section {
	name := drivers.Usual(job)
	if drivers.Named(name) == nil {
		name = job.Software.Framework()
	}
	s := html.Section{Title: "To run it on " + framework.Title(drivers.Rules(name))}
	var flags *launch.Exported
	plan, err := export.For(ctx, job, export.Target{Framework: drivers.Rules(name)})
	if err == nil {
		flags, err = drivers.Named(name).Export(launch.Plan{Job: plan.Job, Order: plan.Schedule, CSV: torchCSV})
	}
	if err != nil {
		s.Notes = []string{"No plan near this one runs there. pipec export --to " + name + " says why."}
		return s
	}
	s.Notes, s.Code = []string{strings.Join(plan.Warnings(), " ")}, flags.String()
	return s
}

// pageFlags declares -o and --emit for a command whose one file is a page, and returns the function that
// writes the page and lists it. Nothing is written unless one of the two is given.
func pageFlags(fs *pflag.FlagSet) func(c *call, inputs []string, page func() *html.Page) (string, error) {
	dir := fs.StringP("output", "o", output.DefaultDir, "write "+output.PageFile+" into this `folder`")
	emit := fs.String("emit", "html", "the `file` to write: html; none without this or -o")
	return func(c *call, inputs []string, page func() *html.Page) (string, error) {
		if !fs.Changed("output") && !fs.Changed("emit") {
			return "", nil
		}
		return c.emit(*dir, *emit, slices.Concat(inputs, c.args), output.PageKind(page))
	}
}

// emit adds to a folder those of the files offered that the value of --emit names, and returns their list.
func (c *call) emit(dir, emit string, inputs []string, offered ...output.Kind) (string, error) {
	kinds, err := output.Choose(emit, offered)
	if err != nil {
		return "", usageError{err}
	}
	written, err := output.Add(c.ctx, dir, inputs, kinds...)
	if err != nil {
		return "", err
	}
	c.warn(written.Notes...)
	return report.Files(written), nil
}
