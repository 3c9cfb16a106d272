package main

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/ir/spec"
)

var presetsCommand = command{
	name: "presets", args: "[NAME]", max: 1,
	summary: "List the built-in models, devices, fabrics and software, or print one",
	help: `NAME is a preset, which is printed with the source of its figures, or one of model, device,
fabric and software. A job names a preset, or changes some of its keys: {from: h100, memory: 94GiB}.`,
	examples: []string{"pipec presets", "pipec presets device", "pipec presets ascend-910b3"},
	flags: func(fs *pflag.FlagSet) func(*call) error {
		asJSON := jsonFlag(fs)
		return func(c *call) error {
			name := text.Fold(strings.Join(c.args, ""))
			found := slices.DeleteFunc(spec.Presets(), func(p spec.Preset) bool {
				return !slices.Contains([]string{"", text.Fold(p.Name), p.Kind, p.Kind + "s"}, name)
			})
			switch {
			case len(found) == 0:
				return fmt.Errorf("there is no preset %s. %s", text.Quote(c.args[0]), text.Choices(name, presetNames()))
			case *asJSON:
				return c.printJSON(map[string]any{"schema": 1, "presets": found})
			}
			_, err := io.WriteString(c.stdout, presetList(found))
			return err
		}
	},
}

func presetNames() (names []string) {
	for _, p := range spec.Presets() {
		names = append(names, p.Name)
	}
	return names
}

func presetList(presets []spec.Preset) string {
	if len(presets) == 1 {
		return presets[0].Text
	}
	headings := map[string]string{"model": "Models, for model.from", "device": "Devices, for cluster.device", "fabric": "Fabrics, for cluster.fabric", "software": "Software, for software"}
	var b strings.Builder
	for i, p := range presets {
		if i == 0 || p.Kind != presets[i-1].Kind {
			fmt.Fprintf(&b, "\n%s:\n", headings[p.Kind])
		}
		fmt.Fprintf(&b, "  %-17s %s\n", p.Name, p.Summary)
	}
	return b.String()[1:]
}
