package main

import (
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/internal/study/network"
	"github.com/pipec-dev/pipec/ir/spec"
)

var collectiveCommand = command{
	name: "collective", args: "JOB --op OP --bytes SIZE", min: 1, max: 1,
	summary: "Time one collective on a job's cluster",
	help: `Routes one collective over the cluster's fabric, with its placement and faults, and prints a sweep
of sizes as nccl-tests does. Sizes and bus bandwidth follow nccl-tests' definitions. Of the job, only
cluster and costs are read.`,
	examples: []string{
		"pipec collective examples/fabrics.yaml --op all_reduce --bytes 4GiB",
		"pipec collective examples/fabrics.yaml --op all_reduce --bytes 4GiB --per-rail --set cluster.fabric=dcn-plus",
		"pipec collective examples/pangu-ultra-moe.yaml --op all_to_all --bytes 128MiB --ranks 32",
	},
	flags: func(fs *pflag.FlagSet) func(*call) error {
		var r network.Request
		op := fs.String("op", "", "the `op`: all_reduce, all_gather, reduce_scatter, all_to_all or sendrecv")
		size := fs.String("bytes", "", "the buffer's `size`, such as 4GiB")
		from := fs.String("from", "1KiB", "the sweep halves the buffer down to this `size`; 0 leaves the sweep out")
		fs.IntVar(&r.Ranks, "ranks", 0, "use only the first `N` devices")
		fs.BoolVar(&r.PerRail, "per-rail", false, "run one group for each place in a node, all at once")
		sets, asJSON := setFlag(fs), jsonFlag(fs)
		return func(c *call) error {
			if fs.Changed("ranks") && r.Ranks < 2 {
				return usagef("--ranks is %d, and a collective needs at least 2", r.Ranks)
			}
			if err := parseCollective(&r, *op, *size, *from); err != nil {
				return err
			}
			job, err := loadCluster(c.args[0], *sets)
			if err != nil {
				return err
			}
			c.warn(job.Warnings...)
			if slices.ContainsFunc(job.Cluster.Faults, func(f spec.Fault) bool { return f.Device != nil }) {
				c.warn("a slow device has no effect here: it computes slowly, and its links are sound; a fault such as {link: host3/nic0, slowdown: 2} slows one")
			}
			result, err := network.Run(job, r)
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

// loadCluster reads a job file's cluster alone, and a launch or an output folder whole.
func loadCluster(path string, sets []string) (*spec.Job, error) {
	job, err := spec.LoadCluster(path, sets...)
	if info, absent := os.Stat(path); err == nil || absent != nil || !info.IsDir() && !info.Mode().IsRegular() { // a pipe reads only once
		return job, err
	}
	job, whole := loadJob(path, sets)
	if whole != nil && slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(path))) {
		return nil, err
	}
	return job, whole
}

func parseCollective(r *network.Request, op, size, from string) (err error) {
	if op == "" || size == "" {
		return usagef("collective needs --op and --bytes, as in --op all_reduce --bytes 1GiB")
	}
	if r.Kind, err = network.ParseOp(op); err != nil {
		return usagef("--op: %w", err)
	}
	if r.Bytes, err = units.ParseBytes(size); err != nil {
		return usagef("--bytes: %w", err)
	}
	if r.Bytes < 1 || r.Bytes > network.MaxBytes {
		return usagef("--bytes must be from 1 B to %s", units.Bytes(int64(network.MaxBytes)))
	}
	if r.From, err = units.ParseBytes(from); err != nil {
		return usagef("--from: %w", err)
	}
	return nil
}
