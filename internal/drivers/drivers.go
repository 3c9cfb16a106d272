// Package drivers turns the frameworks' launches into jobs, and plans back into their
// settings. A framework is a folder here and a row of the table.
package drivers

import (
	"slices"

	"github.com/pipec-dev/pipec/internal/drivers/bridge"
	"github.com/pipec-dev/pipec/internal/drivers/launch"
	"github.com/pipec-dev/pipec/internal/drivers/megatron"
	"github.com/pipec-dev/pipec/internal/drivers/mindformers"
	"github.com/pipec-dev/pipec/internal/drivers/mindspeed"
	"github.com/pipec-dev/pipec/internal/drivers/slime"
	"github.com/pipec-dev/pipec/internal/drivers/swift"
	"github.com/pipec-dev/pipec/internal/drivers/torch"
	"github.com/pipec-dev/pipec/internal/drivers/verl"
	"github.com/pipec-dev/pipec/ir/spec"
)

// table is in the order of detection: a framework comes before the one that it is built on.
var table = []*launch.Driver{
	&mindformers.Driver,
	&torch.Driver,
	&verl.Driver,
	&slime.Driver,
	&swift.Driver,
	&bridge.Driver,
	&mindspeed.Driver,
	&megatron.Driver,
}

// Named returns the driver of that name, or nil.
func Named(name string) *launch.Driver {
	for _, d := range table {
		if d.Name == name {
			return d
		}
	}
	return nil
}

// Rules names the framework whose limits hold for a target's plans.
func Rules(target string) string {
	if d := Named(target); d != nil && d.Rules != "" {
		return d.Rules
	}
	return target
}

// Usual names the target of a job that is exported with none: the format that it came in, or else its framework.
func Usual(job *spec.Job) string {
	name := job.Framework
	if name == "auto" {
		name = job.Software.Framework()
	}
	switch {
	case job.Launch != nil && slices.Contains(Targets(), job.Launch.Format) && Rules(job.Launch.Format) == name:
		return job.Launch.Format
	case name == "megatron" && job.Training.LoRA != nil: // Megatron-LM itself has no adapters
		return "bridge"
	}
	return name
}

// Targets lists the drivers that export.
func Targets() (names []string) {
	for _, d := range table {
		if d.Export != nil {
			names = append(names, d.Name)
		}
	}
	slices.Sort(names)
	return names
}

// detect returns a launch's driver, or nil for a document that is no framework's.
func detect(l *launch.Launch) *launch.Driver {
	for _, d := range table {
		if d.Detect(l) {
			return d
		}
	}
	return nil
}
