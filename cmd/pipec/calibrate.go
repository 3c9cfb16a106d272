package main

import (
	"fmt"
	"io"

	"github.com/spf13/pflag"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/measure/calibrate"
	"github.com/pipec-dev/pipec/internal/show/output"
)

var calibrateCommand = command{
	name: "calibrate", args: "JOB [INPUT...] -o FILE", min: 1, max: -1,
	summary: "Fit costs to traces, bandwidth logs or measured jobs",
	help: `Fits corrections to the cost model and writes them as a costs file, each with its origin and its
residual, and says what the data cannot determine. A job uses the file through its costs key, and
the corrections carry to other plans on the same device.

An input is a trace of JOB (its kernels, or the times of its stages), the output of nccl-tests or
hccl_test, or a job or training log with a step time; by default JOB's own. A fit that is not
physical is refused.`,
	examples: []string{
		"pipec calibrate examples/trace.yaml examples/trace -o costs.yaml",
		"pipec calibrate job.yaml rank0.json.gz all_reduce.log alltoall.log -o costs.yaml",
		"pipec calibrate train.log --set cluster.device=h100 -o costs.yaml",
	},
	flags: func(fs *pflag.FlagSet) func(*call) error {
		file := fs.StringP("output", "o", "", "write the costs to `FILE`")
		sets := setFlag(fs)
		op := fs.String("op", "", "the `COLLECTIVE` of a log that does not name it")
		ranks := fs.Int("ranks", 0, "the `N` ranks of a log that does not list them")
		read := traceFlags(fs)
		asJSON := jsonFlag(fs)
		return func(c *call) error {
			if *file == "" {
				return usagef("calibrate needs -o FILE, the costs file to write")
			}
			if *op != "" && calibrate.SweepOp(*op) == "" {
				return usagef("--op takes all_reduce, all_gather, reduce_scatter, all_to_all or sendrecv, and not %s", text.Quote(*op))
			}
			job, err := loadJob(c.args[0], *sets)
			if err != nil {
				return err
			}
			if output.Same(*file, append(job.Files(), c.args...)...) {
				return usagef("-o %s would replace an input; name another file", text.Printable(*file))
			}
			in, trace, err := calibrate.Load(c.args[1:], calibrate.SweepOp(*op), *ranks, job.Cluster.Device.Name)
			if len(c.args) == 1 {
				in.Runs = append(in.Runs, job)
			}
			if err == nil && trace != nil {
				in.Trace, err = read(c, trace)
			}
			if err != nil {
				return err
			}
			result, err := calibrate.Fit(c.ctx, job, in)
			if err != nil {
				return err
			}
			c.warn(result.Warnings...)
			if err := c.writeNamed(*file, func(w io.Writer) error { _, err := w.Write(result.File()); return err }); err != nil {
				return err
			}
			if *asJSON {
				return c.printJSON(result.Report())
			}
			_, err = fmt.Fprintf(c.stdout, "%sWrote %s; use it with: pipec compile %s --set %s\n",
				result.Text(), text.Printable(*file), text.ShellWord(text.Printable(c.args[0])), text.ShellWord(text.Printable("costs="+*file)))
			return err
		}
	},
}
