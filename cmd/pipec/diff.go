package main

import (
	"io"
	"slices"

	"github.com/spf13/pflag"

	"github.com/pipec-dev/pipec/internal/study/compare"
	"github.com/pipec-dev/pipec/internal/study/input"
)

var diffCommand = command{
	name: "diff", args: "A B", min: 2, max: 2,
	summary: "Show where two jobs, output folders or traces differ",
	help: `Compares B with A: their settings, step time and memory, where the step goes, and the modules
and ranks that changed most. Each may be a job file, an output folder, or a trace's file or folder.

--set changes both jobs, and --set-a and --set-b one of them, so a job can be compared with itself.`,
	examples: []string{
		"pipec diff examples/pangu-ultra-moe.yaml examples/pangu-ultra-moe.yaml --set-b passes.overlap=none",
		"pipec diff before/ after/ --json",
		"pipec diff job.yaml traces/",
	},
	flags: func(fs *pflag.FlagSet) func(*call) error {
		both := setFlag(fs)
		own := [2]*[]string{
			fs.StringArray("set-a", nil, "change a `key=value` of A alone; repeatable"),
			fs.StringArray("set-b", nil, "change a `key=value` of B alone; repeatable"),
		}
		top := fs.Int("top", 5, "how many modules and ranks to list")
		asJSON := jsonFlag(fs)
		return func(c *call) (err error) {
			if *top < 0 {
				return usagef("--top is %d; it takes a count from 0 up", *top)
			}
			var sides [2]*input.Input
			for i := range sides {
				if sides[i], err = c.open(c.args[i], slices.Concat(*both, *own[i])); err != nil {
					return err
				}
			}
			report := compare.New(sides[0], sides[1])
			c.warn(report.Warnings...)
			if *asJSON {
				return c.printJSON(report)
			}
			_, err = io.WriteString(c.stdout, report.Text(*top))
			return err
		}
	},
}
