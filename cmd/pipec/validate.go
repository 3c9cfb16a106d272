package main

import (
	"io"

	"github.com/spf13/pflag"

	"github.com/pipec-dev/pipec/internal/measure/validate"
	"github.com/pipec-dev/pipec/ir/spec"
)

var validateCommand = command{
	name: "validate", args: "JOB...", min: 1, max: -1,
	summary: "Set predictions beside measured runs",
	help: `Compiles jobs that have a measured step time, and prints each one's error in time and in peak
memory. A folder stands for the job files directly in it. Where jobs are plans for the same
batch on the same devices, it also counts the pairs that are predicted in the right order.`,
	examples: []string{
		"pipec validate examples/runs/korth-22b-sel.yaml examples/runs/korth-22b-full.yaml",
		"pipec validate examples/runs --peers examples/runs/peers.csv --plot accuracy.svg",
	},
	flags: func(fs *pflag.FlagSet) func(*call) error {
		peers := fs.String("peers", "", "also score the tools in this `CSV`, whose columns are name and TOOL_step_s")
		plot := fs.String("plot", "", "draw predicted against measured in this `SVG` file")
		sets, asJSON := setFlag(fs), jsonFlag(fs)
		return func(c *call) error {
			if err := checkSVG("--plot", *plot); err != nil {
				return err
			}
			result, err := validateJobs(c, *sets, *peers)
			if err != nil {
				return err
			}
			if *plot != "" {
				if err := c.writeNamed(*plot, result.Plot); err != nil {
					return err
				}
			}
			if *asJSON {
				return c.printJSON(result)
			}
			_, err = io.WriteString(c.stdout, result.Text())
			return err
		}
	},
}

func validateJobs(c *call, sets []string, peersPath string) (*validate.Result, error) {
	jobs, err := validate.Load(c.args, func(path string) (*spec.Job, error) { return loadJob(path, sets) })
	if err != nil {
		return nil, err
	}
	for _, job := range jobs {
		for _, w := range job.Warnings {
			c.warn(job.Name + ": " + w)
		}
	}
	peers := new(validate.Peers)
	if peersPath != "" {
		if peers, err = validate.ReadPeers(peersPath); err != nil {
			return nil, err
		}
	}
	result, err := validate.Compile(c.ctx, jobs)
	if err != nil {
		return nil, err
	}
	result.Compare(peers)
	return result, nil
}
