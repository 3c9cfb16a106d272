// Package drivers turns the frameworks' launches into jobs, and plans back into their
// settings. A framework is a folder here and a row of the table.
package drivers

import (
	"slices"

	"github.com/pipec-dev/pipec/internal/drivers/launch"
	"github.com/pipec-dev/pipec/internal/drivers/megatron"
	"github.com/pipec-dev/pipec/internal/drivers/mindspeed"
	"github.com/pipec-dev/pipec/internal/drivers/torch"
)

// table is in the order of detection: a framework comes before the one that it is built on.
var table = []*launch.Driver{
	&torch.Driver,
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

// translate has the launch's own driver fill in its job.
func translate(l *launch.Launch) {
	table[slices.IndexFunc(table, func(d *launch.Driver) bool { return d.Detect != nil && d.Detect(l) })].Import(l)
}
