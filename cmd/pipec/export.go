package main

import (
	"fmt"
	"slices"

	"github.com/spf13/pflag"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/drivers"
	"github.com/pipec-dev/pipec/internal/drivers/export"
	"github.com/pipec-dev/pipec/internal/drivers/launch"
	"github.com/pipec-dev/pipec/internal/show/output"
)

var exportCommand = command{
	name: "export", args: "JOB --to megatron|mindspeed|torch", min: 1, max: 1,
	summary: "Print what a framework needs to run the plan",
	help: `For Megatron-LM and MindSpeed it prints flags, one to a line, which pipec import reads back.
For PyTorch it writes the order as a CSV, and prints the settings that load it.

If the framework cannot express the plan, export says why, and gives the nearest plan that
it can with the cost. The exit status is 3 if the plan does not fit in memory.`,
	examples: []string{
		"pipec export examples/llama-3-70b.yaml --to megatron",
		"pipec export examples/pangu-ultra-moe.yaml --to mindspeed",
		"pipec export examples/small.yaml --to torch --set passes.schedule=zb-v",
	},
	flags: func(fs *pflag.FlagSet) func(*call) error {
		return exportFlags{
			to:   fs.String("to", "", "the `framework`: megatron, mindspeed or torch; by default the job's"),
			dir:  fs.StringP("output", "o", output.DefaultDir, "the `folder` for torch's "+torchCSV),
			sets: setFlag(fs), json: jsonFlag(fs),
		}.run
	},
}

// torchCSV is not compile's schedule.csv, which may be of another plan.
const torchCSV = "torch-schedule.csv"

type exportFlags struct {
	to, dir *string
	sets    *[]string
	json    *bool
}

type exportReport struct {
	Schema    int      `json:"schema"`
	Framework string   `json:"framework"`
	Exact     bool     `json:"exact"` // it is the job's own plan
	Fits      bool     `json:"fits"`
	Step      float64  `json:"step_time_s"`
	JobStep   float64  `json:"job_step_time_s"`
	Args      []string `json:"args,omitempty"`
	CSV       string   `json:"csv,omitempty"`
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
	if to == "" {
		if to = job.Framework; to == "any" {
			return usagef("export needs --to %s", text.List(drivers.Targets(), "or"))
		}
	}
	plan, err := untilInterrupt(c, func() (*export.Plan, error) { return export.For(drivers.Rules(to), job) })
	if err != nil {
		return err
	}
	r := exportReport{
		Schema: 1, Framework: to, Exact: len(plan.Objections) == 0, Fits: plan.Fits,
		Step: export.Seconds(plan.Result), JobStep: export.Seconds(plan.Asked),
		Warnings: append(append([]string{}, job.Warnings...), plan.Warnings()...),
	}
	if to == "torch" {
		if r.CSV, err = f.writeOrder(c, plan); err != nil {
			return err
		}
	}
	out, err := drivers.Named(to).Export(launch.Plan{Job: plan.Job, Order: plan.Schedule, CSV: r.CSV})
	if err != nil {
		return err
	}
	r.Warnings = append(r.Warnings, out.Warnings...)
	out.Warnings = append(plan.Warnings(), out.Warnings...)
	r.Args, r.Text = slices.Concat(out.Flags...), out.String()
	if c.warn(r.Warnings...); *f.json {
		err = c.printJSON(r)
	} else {
		_, err = fmt.Fprint(c.stdout, r.Text)
	}
	if err == nil && !plan.Fits {
		return errDoesNotFit
	}
	return err
}

// writeOrder returns the path of the CSV.
func (f exportFlags) writeOrder(c *call, plan *export.Plan) (string, error) {
	written, err := output.Add(c.ctx, *f.dir, plan.Asked.Job.Files(), output.NewKind(torchCSV, "", plan.Schedule.WriteCSV))
	if err != nil {
		return "", err
	}
	c.warn(written.Notes...)
	fmt.Fprintln(c.stderr, "wrote the order to", text.Printable(written.Files[0].Path))
	return written.Files[0].Path, nil
}
