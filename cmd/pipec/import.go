package main

import (
	"fmt"

	"github.com/spf13/pflag"

	"github.com/pipec-dev/pipec/internal/drivers"
)

var importCommand = command{
	name: "import", args: "FILE", min: 1, max: 1,
	summary: "Print the job file for a config, log or launch script",
	help: `FILE is a launch script, config or log of Megatron-LM, MindSpeed, Megatron-Bridge, MindFormers,
ms-swift, slime, verl or torchtitan, or a Hugging Face config.json. A log also gives measured figures.

A script is read and never run. Give a variable that it leaves open with --set NAME=VALUE,
and its arguments with --set 1=VALUE. Every command that takes a job takes these files too.`,
	examples: []string{
		"pipec import train.log --set cluster.device=h100 > job.yaml",
		"pipec import pretrain.sh --set NNODES=64 --set cluster.device=ascend-910b3",
	},
	flags: func(fs *pflag.FlagSet) func(*call) error {
		sets, asJSON := setFlag(fs), jsonFlag(fs)
		return func(c *call) error {
			job, err := drivers.Import(c.args[0], *sets...)
			if err != nil {
				return err
			}
			c.warn(job.Warnings...)
			for _, key := range job.Missing {
				c.warn(fmt.Sprintf("the source does not give %s: fill it in, or pass --set %[1]s=VALUE", key))
			}
			if *asJSON {
				return c.printJSON(struct {
					Schema   int      `json:"schema"`
					Job      string   `json:"job"`
					Missing  []string `json:"missing"`
					Warnings []string `json:"warnings"`
				}{1, string(job.YAML), append([]string{}, job.Missing...), append([]string{}, job.Warnings...)})
			}
			_, err = c.stdout.Write(job.YAML)
			return err
		}
	},
}
