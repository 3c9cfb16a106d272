package main

import (
	"io"

	"github.com/spf13/pflag"

	"github.com/pipec-dev/pipec/internal/study/ablate"
)

var ablateCommand = command{
	name: "ablate", args: "JOB", min: 1, max: 1,
	summary: "Show what each pass buys",
	help: `Starts from the job with full recompute, unfused kernels and nothing overlapped, and adds
its passes one at a time. Every step keeps the job's parallel sizes.`,
	examples: []string{"pipec ablate examples/pangu-ultra-moe.yaml"},
	flags: func(fs *pflag.FlagSet) func(*call) error {
		sets, asJSON := setFlag(fs), jsonFlag(fs)
		return func(c *call) error {
			job, err := loadJob(c.args[0], *sets)
			if err != nil {
				return err
			}
			c.warn(job.Warnings...)
			result, err := ablate.Run(c.ctx, job)
			if err != nil {
				return err
			}
			if *asJSON {
				return c.printJSON(result)
			}
			_, err = io.WriteString(c.stdout, result.Text())
			return err
		}
	},
}
