package drivers

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/framework"
	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/base/tree"
	"github.com/pipec-dev/pipec/internal/drivers/launch"
	"github.com/pipec-dev/pipec/internal/drivers/megatron"
	"github.com/pipec-dev/pipec/internal/drivers/shell"
	"github.com/pipec-dev/pipec/ir/spec"
)

// Load reads a job from a job file or from anything that Import takes. A setting
// whose key is not a job's, such as TP=4 or 1=7B, gives a script's variable.
func Load(path string, sets ...string) (*spec.Job, error) {
	l, data, sets, err := open(path, sets)
	switch {
	case err != nil:
		return nil, err
	case l == nil:
		return parse(path, data, sets)
	}
	return l.Load(sets)
}

// parse reads a job file. If its model comes from a Hugging Face config, the job keeps the fields that only an export needs.
func parse(path string, data []byte, sets []string) (*spec.Job, error) {
	job, err := spec.Parse(path, data, sets...)
	if err != nil || job.Launch != nil {
		return job, err
	}
	for _, file := range job.Files() {
		if filepath.Ext(file) != ".json" || !shell.IsFile(file) {
			continue
		}
		config, _ := text.ReadFile(file, tree.MaxBytes) // it has just been read and parsed
		root, _ := tree.Parse(file, config)
		if kept := megatron.KeepConfig(root); kept != nil {
			job.Launch = kept
		}
	}
	return job, nil
}

// Imported is a job file that was made from something else.
type Imported struct {
	YAML     []byte
	Missing  []string // keys that the source does not give, and that a job needs
	Warnings []string
}

// standIns are the keys that a source may lack, with values that let the rest be checked.
var standIns = []struct{ key, value, example string }{
	{"model.vocab", "128", "the tokenizer's size"},
	{"training.seq", "4096", "tokens in a sequence"},
	{"training.global_batch", "1", "sequences in a step"},
	{"cluster.device", "h100", "a name from pipec presets"},
}

// Import returns the job file for a training log, a flag list, a config or a launch script.
func Import(path string, sets ...string) (*Imported, error) {
	l, data, sets, err := open(path, sets)
	if err != nil {
		return nil, err
	}
	load := func(sets []string) (*spec.Job, error) { return parse(path, data, sets) }
	if l != nil {
		load = l.Load
	}
	out := &Imported{}
	job, err := load(sets)
	if errs, ok := errors.AsType[text.Diagnostics](err); ok {
		var filled []string
		for _, s := range standIns {
			lacks := func(d *text.Diagnostic) bool { return d.Message == s.key+" is missing" }
			if slices.ContainsFunc(errs, lacks) && (l == nil || !strings.HasPrefix(s.key, "training")) {
				out.Missing, filled = append(out.Missing, s.key), append(filled, s.key+"="+s.value)
			}
		}
		job, err = load(append(filled, sets...))
	}
	if err != nil {
		return nil, err
	}
	out.Warnings = job.Warnings
	for _, o := range framework.Objections(job.Framework, job) {
		out.Warnings = append(out.Warnings, fmt.Sprintf("this job may not start: %s %s", framework.Title(job.Framework), o.Reason))
	}
	if l == nil {
		keepModelWarnings(job)
	}
	switch {
	case l != nil:
		out.write(l.File(), l.Settings(sets))
	case out.Missing == nil:
		out.YAML = job.YAML()
	default: // a Hugging Face config
		written, _ := tree.Parse("", job.YAML())
		known := func(section *tree.Node) bool {
			return slices.Contains([]string{"name", "model", "launch"}, section.Key)
		}
		out.write(&tree.Node{Kind: tree.Map, Items: slices.DeleteFunc(written.Items, func(section *tree.Node) bool { return !known(section) })}, sets)
	}
	return out, nil
}

// keepModelWarnings moves what a Hugging Face config's reader could not model into the job, whose file no longer names that config.
func keepModelWarnings(job *spec.Job) {
	again, err := spec.Parse("", job.YAML())
	for _, f := range job.Findings() {
		if err == nil && strings.HasPrefix(f.Key, "model") && !slices.Contains(again.Warnings, f.Text) {
			job.Launch = cmp.Or(job.Launch, &spec.Launch{})
			job.Launch.Warnings = append(job.Launch.Warnings, f.Text)
		}
	}
}

// write lays out the job with its settings applied, and a comment for each missing key.
func (out *Imported) write(job *tree.Node, sets []string) {
	for _, set := range sets {
		if path, value, err := tree.ParseSetting(set); err == nil {
			value.Inline = true
			job = job.Set(path, value)
		}
	}
	const gap = "\ue002"
	for _, s := range standIns {
		if slices.Contains(out.Missing, s.key) {
			job = job.Set(strings.Split(s.key, "."), tree.Plain(gap+s.example))
		}
	}
	for _, section := range job.Items {
		section.Inline = false
		for _, entry := range section.Items {
			entry.Inline = entry.Inline || entry.Kind == tree.Map || len(entry.Items) > 0 && entry.Items[0].Kind == tree.Scalar && section.Key != "launch"
		}
	}
	out.YAML = regexp.MustCompile(`(\w+): `+gap).ReplaceAll(job.YAML(), []byte("# $1:  # needed: "))
}

var jobSections = strings.Fields("format name model training parallel cluster software framework passes costs measured launch decode failures")

// open reads path, and translates it if it is a launch. It returns the settings that are the job's own.
func open(path string, sets []string) (l *launch.Launch, data []byte, jobSets []string, err error) {
	l, data, err = launch.Read(path, Given(sets), true)
	if l == nil || err != nil {
		return nil, data, sets, err
	}
	driver, jobSets := Translate(l, sets)
	if driver == nil {
		return nil, data, sets, nil
	}
	return l, nil, jobSets, nil
}

// Given returns settings and variables by name.
func Given(sets []string) map[string]string {
	given := map[string]string{}
	for _, set := range sets {
		key, value, _ := strings.Cut(set, "=")
		given[strings.TrimPrefix(key, "$")] = value
	}
	return given
}

// Translate fills in the job of a launch. It returns the launch's driver, which is nil
// if it is no framework's, and those of the settings that are not its variables.
func Translate(l *launch.Launch, sets []string) (driver *launch.Driver, jobSets []string) {
	l.Given = Given(sets)
	driver = detect(l)
	if driver == nil {
		return nil, sets
	}
	for _, set := range sets {
		key, _, ok := strings.Cut(strings.TrimPrefix(set, "$"), "=")
		if !ok || strings.Contains(key, ".") || slices.Contains(jobSections, key) || !l.HasVariable(key) {
			jobSets = append(jobSets, set)
		}
	}
	l.Settle(l.Given)
	driver.Import(l)
	return driver, jobSets
}
