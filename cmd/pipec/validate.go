package main

import (
	"io"

	"github.com/spf13/pflag"

	"github.com/pipec-dev/pipec/internal/measure/validate"
)

var validateCommand = command{
	name: "validate", args: "JOB...", min: 1, max: -1,
	summary: "Set predictions beside measured runs",
	help: `Compiles jobs that have measurements, and prints each one's error in step time and in memory. A
folder stands for the job files directly in it, and a .jsonl file has a job on each line, under the
key job. Where jobs are plans for the same batch on the same devices, or their lines have the same
group, it also counts the pairs that are predicted in the right order.`,
	examples: []string{
		"pipec validate internal/tools/refit/data/runs.jsonl --source torchao",
		"pipec validate internal/tools/refit/data/runs.jsonl --source zb --peers internal/tools/refit/data/peers.csv --plot accuracy.svg",
	},
	flags: func(fs *pflag.FlagSet) func(*call) error {
		peers := fs.String("peers", "", "also score the tools in this `CSV`, whose columns are name and TOOL_step_s")
		plot := fs.String("plot", "", "draw predicted against measured in this `SVG` file")
		sources := fs.StringSlice("source", nil, "keep only the lines of a table with this `SOURCE`; repeatable")
		sets, asJSON := setFlag(fs), jsonFlag(fs)
		return func(c *call) error {
			if err := checkSVG("--plot", *plot); err != nil {
				return err
			}
			result, err := validateJobs(c, *sets, *sources, *peers)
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

func validateJobs(c *call, sets, sources []string, peersPath string) (*validate.Result, error) {
	entries, err := validate.Load(c.args, sets)
	if err == nil {
		entries, err = validate.OfSources(entries, sources)
	}
	if err != nil {
		return nil, err
	}
	for _, e := range entries {
		for _, w := range e.Job.Warnings {
			c.warn(e.Job.Name + ": " + w)
		}
	}
	peers := new(validate.Peers)
	if peersPath != "" {
		if peers, err = validate.ReadPeers(peersPath); err != nil {
			return nil, err
		}
	}
	result, err := validate.Compile(c.ctx, entries)
	if err != nil {
		return nil, err
	}
	result.Compare(peers)
	return result, nil
}
