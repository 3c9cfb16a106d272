package main

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/spf13/pflag"

	"github.com/pipec-dev/pipec/internal/base/framework"
	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/drivers"
	"github.com/pipec-dev/pipec/internal/drivers/export"
	"github.com/pipec-dev/pipec/internal/drivers/launch"
	"github.com/pipec-dev/pipec/internal/drivers/patch"
	"github.com/pipec-dev/pipec/internal/drivers/torch"
	"github.com/pipec-dev/pipec/internal/show/output"
	"github.com/pipec-dev/pipec/ir/spec"
)

var exportCommand = command{
	name: "export", args: "JOB", min: 1, max: 1,
	summary: "Print what a framework needs to run the plan",
	help: `Prints the flags, overrides or config that run the job, which pipec import reads back.
For PyTorch it also writes the order as a CSV.

If the framework cannot express the plan, export says why, and gives the nearest plan that
it can with the cost. The exit status is 3 if the plan does not fit in memory.`,
	examples: []string{
		"pipec export examples/llama-3-70b.yaml --to megatron",
		"pipec export examples/pangu-ultra-moe.yaml --to mindspeed",
		"pipec export examples/small.yaml --to torch --set passes.schedule=zb-v",
	},
	flags: func(fs *pflag.FlagSet) func(*call) error {
		return exportFlags{
			to:       fs.String("to", "", "the `framework`: "+text.List(drivers.Targets(), "or")+"; by default the job's"),
			planOnly: fs.Bool("plan-only", false, "leave out the model and the numerics"),
			patch:    fs.String("patch", "", "print a diff that puts the plan into this script or config `file`"),
			dir:      fs.StringP("output", "o", output.DefaultDir, "the `folder` for torch's "+torchCSV),
			sets:     setFlag(fs), json: jsonFlag(fs),
		}.run
	},
}

// torchCSV is not compile's schedule.csv, which may be of another plan.
const torchCSV = "torch-schedule.csv"

type exportFlags struct {
	to, patch, dir *string
	sets           *[]string
	planOnly, json *bool
}

type exportReport struct {
	Schema    int      `json:"schema"`
	Framework string   `json:"framework"`
	Exact     bool     `json:"exact"` // it is the job's own plan and model, with all that its launch had
	Fits      bool     `json:"fits"`
	Step      float64  `json:"step_time_s"`
	JobStep   float64  `json:"job_step_time_s"`
	Args      []string `json:"args,omitempty"`
	CSV       string   `json:"csv,omitempty"`
	Left      []string `json:"left,omitempty"`
	Text      string   `json:"text"`
	Warnings  []string `json:"warnings"`
}

func (f exportFlags) run(c *call) error {
	to := text.Fold(*f.to)
	if to != "" && !slices.Contains(drivers.Targets(), to) {
		return usagef("export cannot write for %s. %s", text.Quote(*f.to), text.Choices(to, drivers.Targets()))
	}
	job, err := loadJob(c.args[0], *f.sets)
	if err != nil {
		return err
	}
	var r *exportReport
	if *f.patch != "" {
		r, err = f.diff(c, job, to)
	} else {
		r, err = f.whole(c, job, cmp.Or(to, drivers.Usual(job)))
	}
	if err != nil {
		return err
	}
	r.Warnings = append(append([]string{}, job.Warnings...), r.Warnings...)
	c.warn(r.Warnings...)
	if *f.json {
		err = c.printJSON(r)
	} else {
		_, err = fmt.Fprint(c.stdout, r.Text)
	}
	if err == nil && !r.Fits {
		return errDoesNotFit
	}
	return err
}

func newExportReport(to string, plan *export.Plan) *exportReport {
	return &exportReport{
		Schema: 1, Framework: to, Exact: plan.Exact(), Fits: plan.Fits,
		Step: plan.StepTime.Seconds(), JobStep: plan.Asked.StepTime.Seconds(), Warnings: plan.Warnings(),
	}
}

// whole prints the settings of a target.
func (f exportFlags) whole(c *call, job *spec.Job, to string) (*exportReport, error) {
	driver := drivers.Named(to)
	if driver == nil {
		return nil, usagef("export needs --to %s", text.List(drivers.Targets(), "or"))
	}
	plan, err := export.For(c.ctx, job, export.Target{Framework: drivers.Rules(to), PlanOnly: *f.planOnly})
	if err != nil {
		return nil, err
	}
	r := newExportReport(to, plan)
	if driver.LoadsOrder {
		r.CSV, err = f.writeOrder(c, job, plan)
	} else {
		r.Warnings = append(r.Warnings, framework.Caveats(drivers.Rules(to), plan.Job)...)
	}
	if err != nil {
		return nil, err
	}
	out, err := driver.Export(launch.Plan{Job: plan.Job, Order: plan.Schedule, CSV: r.CSV, PlanOnly: *f.planOnly})
	if err != nil {
		return nil, err
	}
	r.Warnings = append(r.Warnings, out.Warnings...)
	out.Warnings = r.Warnings
	r.Exact, r.Left, r.Args, r.Text = r.Exact && !out.Inexact, out.Left, slices.Concat(out.Flags...), out.String()
	return r, nil
}

// diff puts the plan into a file of the user's.
func (f exportFlags) diff(c *call, job *spec.Job, to string) (*exportReport, error) {
	file, err := patch.Open(*f.patch, job, *f.sets)
	if err != nil {
		return nil, err
	}
	name := file.Driver.Name
	if to != "" && to != name && to != drivers.Rules(name) {
		return nil, usagef("%s is a launch of %s, so --to cannot be %s", text.Printable(*f.patch), name, to)
	}
	plan, err := export.For(c.ctx, job, export.Target{Framework: drivers.Rules(name), PlanOnly: true, Launch: file.Job})
	if err != nil {
		return nil, err
	}
	r := newExportReport(name, plan)
	if file.Driver.LoadsOrder && torch.NeedsCSV(plan.Job) {
		r.CSV, err = f.writeOrder(c, job, plan)
	}
	if err != nil {
		return nil, err
	}
	out, err := file.Apply(launch.Plan{Job: plan.Job, Order: plan.Schedule, CSV: r.CSV}, plan.Fixes)
	if err != nil {
		return nil, err
	}
	if out.Diff == "" {
		fmt.Fprintln(c.stderr, text.Printable(*f.patch), "has this plan already")
	}
	r.Exact, r.Text, r.Warnings = r.Exact && !out.Inexact, out.Diff, append(r.Warnings, out.Warnings...)
	return r, nil
}

// writeOrder returns the path of the CSV.
func (f exportFlags) writeOrder(c *call, job *spec.Job, plan *export.Plan) (string, error) {
	written, err := output.Add(c.ctx, *f.dir, job.Files(), output.NewKind(torchCSV, "", plan.Schedule.WriteCSV))
	if err != nil {
		return "", err
	}
	c.warn(written.Notes...)
	fmt.Fprintln(c.stderr, "wrote the order to", text.Printable(written.Files[0].Path))
	return written.Files[0].Path, nil
}
