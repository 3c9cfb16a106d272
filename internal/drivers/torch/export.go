package torch

import (
	"cmp"
	_ "embed"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"text/template"

	"github.com/pipec-dev/pipec/internal/base/framework"
	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/base/tree"
	"github.com/pipec-dev/pipec/internal/drivers/launch"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/schedule"
)

//go:embed plan.py.tmpl
var source string

// export returns a Python module with the settings that run a resolved job's plan: one function for
// torchtitan, and one for plain PyTorch. They load the order from the plan's CSV, which the caller writes.
func export(p launch.Plan) (*launch.Exported, error) {
	// The file that the order was read from does not matter, since it is written afresh.
	job, s := p.Job, &schedule.Schedule{Kind: p.Order.Kind, Placement: p.Order.Placement, Stages: p.Order.Stages, Microbatches: p.Order.Microbatches, Ranks: p.Order.Ranks}
	if err := schedule.PyTorch.Runs(s); err != nil {
		return nil, err
	}
	fields := planFields(job, placingSchedule(s), p.CSV)
	if !p.PlanOnly {
		fields = append(fields, trainingFields(job)...)
	}
	out := &launch.Exported{}
	var lines []string
	if placingSchedule(s) != "" || job.Parallel.PP == 1 {
		lines = assignments(fields)
	}
	if lines != nil && !p.PlanOnly {
		if err := readBack(out, job, fields); err != nil {
			return nil, err
		}
	}
	var held []string
	for r := range s.Ranks {
		held = append(held, strings.ReplaceAll(fmt.Sprint(s.Held(r)), " ", ", "))
	}
	var module strings.Builder
	err := template.Must(template.New("plan").Parse(source)).Execute(&module, map[string]any{
		"Mark": launch.PlanMark, "Name": text.Printable(job.Name), "Schedule": s, "CSV": strconv.QuoteToASCII(p.CSV),
		"Obstacles": framework.Objections("torch", job), "Caveats": append(framework.Caveats("torch", job), out.Warnings...),
		"Modules": modules(framework.Layout(job)), "Held": held, "Assignments": lines, "SettingMark": launch.SettingMark, "Settings": out.Settings,
	})
	return &launch.Exported{Text: module.String(), Warnings: out.Warnings, Inexact: out.Inexact}, err
}

// readBack finds the settings with which import makes the job of the fields again.
func readBack(out *launch.Exported, job *spec.Job, fields []field) error {
	keys, err := launch.KeysOf(job)
	if err != nil {
		return err
	}
	root, err := tree.Parse("", job.YAML())
	if err != nil {
		return err
	}
	// The model is the user's code, and the caveats say what else no field holds.
	given := []string{"model=" + root.Get("model").Flow()}
	for _, key := range strings.Fields("parallel.zero parallel.reshard passes.schedule passes.group passes.split_backward passes.dispatch passes.overlap passes.host_order") {
		if inCSV := key == "passes.schedule" && strings.HasPrefix(keys[key], "["); !inCSV {
			given = append(given, key+"="+cmp.Or(keys[key], "null"))
		}
	}
	out.Nested, out.Flags = true, asFlags(fields)
	_, err = launch.ReadBack{Job: job, Translate: translate, Given: given}.Complete(out)
	return err
}

// assignments writes the fields in Python, with the module's constants in place of their values.
func assignments(fields []field) (lines []string) {
	constants := map[string]string{section + "num_pp_microbatches": "MICROBATCHES", section + "module_fqns_per_model_part": "MODULES", section + "pipeline_parallel_schedule_csv": "SCHEDULE_CSV"}
	for _, f := range fields {
		value := cmp.Or(constants[f.key], map[string]string{"true": "True", "false": "False", "null": "None"}[f.value], f.value)
		if f.key == section+"pipeline_parallel_schedule" {
			value += "  # only places the stages"
		}
		if class, ok := strings.CutSuffix(value, ".Config()"); ok {
			lines = slices.Insert(lines, 0, "from torchtitan.distributed.activation_checkpoint import "+class+"\n")
		}
		lines = append(lines, "config."+f.key+" = "+value)
	}
	return lines
}
