package main

import (
	"fmt"

	"github.com/spf13/pflag"

	"github.com/pipec-dev/pipec/internal/measure/analyze"
)

var analyzeCommand = command{
	name: "analyze", args: "TRACE...", min: 1, max: -1,
	summary: "Break down a measured trace",
	help: `Prints each rank's compute and idle time, what it waited for, the pipeline, the heaviest kernels,
the slowest rank, and whatever could not be classified.

A trace is files or a folder of ranks, gzipped or not: from torch.profiler, Nsight Systems or the
Ascend profiler, a Chrome trace of actions, a table of StragglerAnalysis or Primus, or a CSV of timers.`,
	examples: []string{
		"pipec analyze examples/trace",
		"pipec analyze traces/ --rule 'my_dispatch_kernel=all_to_all' --steps",
		"pipec analyze traces/ -o merged --emit perfetto,pprof",
	},
	flags: func(fs *pflag.FlagSet) func(*call) error {
		read := traceFlags(fs)
		hint := hintFlag(fs)
		top := fs.Int("top", 10, "how many kernels to list")
		steps := fs.Bool("steps", false, "show each step of each rank")
		write := traceOutputFlags(fs, "the trace, merged into one,")
		asJSON := jsonFlag(fs)
		return func(c *call) error {
			if *top < 0 {
				return usagef("--top is %d; it takes a count from 0 up", *top)
			}
			job, err := hint(c)
			if err != nil {
				return err
			}
			tr, err := read(c, c.args)
			if err != nil {
				return err
			}
			told := len(tr.Notes)
			report := analyze.New(tr, job, *top)
			c.warn(tr.Notes[told:]...)
			files, err := write(c, tr.Timeline, report)
			if err != nil {
				return err
			}
			if *asJSON {
				return c.printJSON(report)
			}
			_, err = fmt.Fprint(c.stdout, report.Text(*top, *steps), files)
			return err
		}
	},
}
