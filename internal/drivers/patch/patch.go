// Package patch puts a plan into the user's own script or config, and leaves the rest as it was.
//
// The file's driver exports the file's job twice, as it is and with the plan. Only the settings
// in which the two differ are written, and the result is imported again to check it.
package patch

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/aymanbagabas/go-udiff"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/base/tree"
	"github.com/pipec-dev/pipec/internal/drivers"
	"github.com/pipec-dev/pipec/internal/drivers/launch"
	"github.com/pipec-dev/pipec/internal/drivers/shell"
	"github.com/pipec-dev/pipec/ir/spec"
)

// File is a launch that is to be patched.
type File struct {
	Driver *launch.Driver
	Job    *spec.Job // as the file has it

	launch  *launch.Launch
	raw     []byte
	sets    []string // that it needs to load: its variables, and what it does not say
	changes []string // the user's other settings, which go into it with the plan
	counted bool     // it gives its own device count
}

// Open reads the file that the plan of job is to go into. The settings are those that job was loaded with.
func Open(path string, job *spec.Job, sets []string) (*File, error) {
	l, _, err := launch.Read(path, drivers.Given(sets), false)
	if err != nil {
		return nil, err
	}
	f, file := &File{launch: l}, tree.Pos{Source: &tree.Source{Name: path}}
	var jobSets []string
	if l != nil && l.Kind != launch.Record && shell.IsFile(path) {
		f.Driver, jobSets = drivers.Translate(l, sets)
	}
	if f.Driver == nil {
		return nil, file.Errorf("", "Name the script or the config that starts the training.", "this is not a launch that can be edited")
	}
	f.raw, err = os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	if bytes.IndexByte(f.raw, 0) >= 0 {
		return nil, file.Errorf("", text.SaveAsUTF8, "a diff cannot be made of a file in UTF-16")
	}
	f.sets = slices.DeleteFunc(slices.Clone(sets), func(set string) bool { return slices.Contains(jobSets, set) && !hasSection(set, "model") })
	f.changes = slices.DeleteFunc(jobSets, func(set string) bool { return !hasSection(set, "training", "software") })
	return f, f.load(job)
}

func hasSection(set string, sections ...string) bool {
	return slices.Contains(sections, set[:strings.IndexAny(set+"=", ".=")])
}

// load imports the file, and takes from job only what the file does not load without.
func (f *File) load(job *spec.Job) error {
	keys, err := launch.KeysOf(job)
	if err != nil {
		return err
	}
	count := fmt.Sprint("cluster.devices=", job.Cluster.Devices)
	f.sets = append(f.sets, "cluster.device="+keys["cluster.device"])
	vocabulary := fmt.Sprint("model.vocab=", job.Model.Vocab)
	for _, more := range [][]string{nil, {count}, {vocabulary}, {vocabulary, count}, append([]string{count}, f.changes...), append([]string{vocabulary, count}, f.changes...)} {
		if f.Job, err = drivers.Load(f.launch.Source.Name, slices.Concat(f.sets, more)...); err == nil {
			f.sets = append(f.sets, more...)
			break
		}
	}
	if err != nil {
		return err
	}
	if m, own := &job.Model, &f.Job.Model; m.Layers != own.Layers || m.Hidden != own.Hidden || (m.MoE == nil) != (own.MoE == nil) {
		return f.launch.Errorf("A patch never changes the model. Plan the file itself: give it as the job too.",
			"its model has %d layers of width %d and %d parameters, and the job's has %d of %d and %d", own.Layers, own.Hidden, own.Params().Total, m.Layers, m.Hidden, m.Params().Total)
	}
	f.counted = !slices.Contains(f.sets, count) && (f.Job.Given("cluster.devices") || f.Job.Given("parallel.dp"))
	if !f.counted {
		f.sets = append(f.sets, count)
		if counted, err := drivers.Load(f.launch.Source.Name, f.sets...); err == nil {
			f.Job = counted
		}
	}
	return nil
}

// Patched is a file with a plan in it.
type Patched struct {
	Text     []byte
	Diff     string // unified; empty if the file has the plan already
	Warnings []string
	Inexact  bool // the patched file does not give the job, and a warning says how
}

// Apply puts a plan into the file. The fixes are the settings by which the plan's job was changed for the framework.
func (f *File) Apply(p launch.Plan, fixes []string) (*Patched, error) {
	want, err := launch.KeysOf(p.Job)
	if err != nil {
		return nil, err
	}
	fixes = slices.DeleteFunc(slices.Clone(fixes), func(set string) bool { return !hasSection(set, "training", "software") })
	planned, err := f.Job.With(slices.Concat(f.changes, fixes, planOf(p.Job))...)
	if err != nil {
		return nil, err
	}
	before, err := f.settings(launch.Plan{Job: f.Job})
	if err != nil {
		return nil, err
	}
	after, err := f.settings(launch.Plan{Job: planned, Order: p.Order, CSV: p.CSV})
	if err != nil {
		return nil, err
	}
	edited, err := f.edit(before, after)
	if err != nil {
		return nil, err
	}
	name := filepath.ToSlash(f.launch.Source.Name)
	out := &Patched{Text: edited, Diff: udiff.Unified(name, name, string(f.raw), string(edited))}
	return out, f.check(out, planned, want)
}

// planOf returns the settings that give another job the plan of this one.
func planOf(job *spec.Job) []string {
	root, _ := tree.Parse("", job.YAML()) // a job's own text parses
	order := job.Cluster.Placement.Order
	if order == "" {
		order = "null"
	}
	return []string{
		"parallel=" + root.Get("parallel").Flow(), "passes=" + root.Get("passes").Flow(), fmt.Sprint("training.micro_batch=", job.Training.MicroBatch),
		fmt.Sprint("cluster.devices=", job.Cluster.Devices), "cluster.placement.order=" + order,
	}
}

// check imports the patched file, and warns of each way in which that is not the job.
func (f *File) check(out *Patched, planned *spec.Job, want launch.Keys) error {
	name, devices := filepath.Base(f.launch.Source.Name), planned.Cluster.Devices
	l, err := f.launch.Edited(out.Text)
	var back *spec.Job
	if err == nil {
		_, sets := drivers.Translate(l, append(slices.Clone(f.sets), fmt.Sprint("cluster.devices=", devices)))
		back, err = l.Load(sets)
	}
	if err != nil {
		return fmt.Errorf("the plan cannot be put into %s, which would then be refused. pipec export --plan-only prints its settings.\n%w", name, err)
	}
	if f.counted && devices != f.Job.Cluster.Devices {
		out.Warnings = append(out.Warnings, fmt.Sprintf("Start it on %d devices, and not on %d.", devices, f.Job.Cluster.Devices))
	}
	got, err := launch.KeysOf(back)
	if err != nil {
		return err
	}
	differing := slices.DeleteFunc(want.Differing(got), func(key string) bool {
		return hasSection(key, "model") || !launch.ChangesTheRun(key, want[key]) && key != "software.loss"
	})
	if len(differing) > 0 {
		out.Inexact = true
		out.Warnings = append(out.Warnings, fmt.Sprintf("The patched %s still differs from the job in %s, so its step will too.", name, text.List(differing, "and")))
	}
	return nil
}
