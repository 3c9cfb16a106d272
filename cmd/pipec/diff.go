package main

import (
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/pipec-dev/pipec/internal/show/html"
	"github.com/pipec-dev/pipec/internal/show/output"
	"github.com/pipec-dev/pipec/internal/study/compare"
	"github.com/pipec-dev/pipec/internal/study/input"
	"github.com/pipec-dev/pipec/traces"
)

var diffCommand = command{
	name: "diff", args: "A B", min: 2, max: 2,
	summary: "Show where two jobs, output folders or traces differ",
	help: `Compares B with A: their settings, step time and memory, where the step goes, and the modules
and ranks that changed most. Each may be a job file, an output folder, or a trace's file or folder.
A job against its trace ends with a verdict: why the run is slower than predicted.

--set changes both jobs, and --set-a and --set-b one of them, so a job can be compared with itself.`,
	examples: []string{
		"pipec diff examples/pangu-ultra-moe.yaml examples/pangu-ultra-moe.yaml --set-b passes.overlap=none",
		"pipec diff before/ after/ --json",
		"pipec diff job.yaml traces/ -o both.json",
	},
	flags: func(fs *pflag.FlagSet) func(*call) error {
		both := setFlag(fs)
		own := [2]*[]string{
			fs.StringArray("set-a", nil, "change a `key=value` of A alone; repeatable"),
			fs.StringArray("set-b", nil, "change a `key=value` of B alone; repeatable"),
		}
		top := fs.Int("top", 5, "how many modules and ranks to list")
		out := fs.StringP("output", "o", output.DefaultDir, "write both runs into one `file`: .json or .pftrace for Perfetto, or .html; any other name is a folder")
		emit := fs.String("emit", "chrome", "the `list` of files to write into the folder: chrome, perfetto, html or all; none without this or -o")
		asJSON := jsonFlag(fs)
		return func(c *call) (err error) {
			if *top < 0 {
				return usagef("--top is %d; it takes a count from 0 up", *top)
			}
			var sides [2]*input.Input
			order := []int{0, 1}
			if input.IsMeasured(c.args[0]) { // a job goes first, to help in reading the trace
				slices.Reverse(order)
			}
			var job *traces.Timeline
			for _, i := range order {
				sets := slices.Concat(*both, *own[i])
				sides[i], err = untilInterrupt(c, func() (*input.Input, error) { return input.OpenFor(c.ctx, c.args[i:i+1], sets, job) })
				if err != nil {
					return err
				}
				if !sides[i].Timeline.Measured {
					job = sides[i].Timeline
				}
			}
			r := compare.New(sides[0], sides[1])
			c.warn(r.Warnings...)
			files := ""
			if fs.Changed("output") || fs.Changed("emit") {
				if files, err = writeBoth(c, *out, *emit, sides, r, *top); err != nil {
					return err
				}
			}
			if *asJSON {
				return c.printJSON(r)
			}
			_, err = io.WriteString(c.stdout, r.Text(*top)+files)
			return err
		}
	},
}

// writeBoth writes one step of each side into the file or the folder at path, and returns the list of a folder's files.
func writeBoth(c *call, path, emit string, sides [2]*input.Input, r *compare.Report, top int) (string, error) {
	a, _ := sides[0].OneStep()
	b, _ := sides[1].OneStep()
	kinds := append(output.PairKinds(a, b), output.PageKind(func() *html.Page { return r.Page(a, b, top) }))
	named := slices.IndexFunc(kinds, func(k output.Kind) bool { return strings.EqualFold(filepath.Ext(k.File), filepath.Ext(path)) })
	if named < 0 {
		return c.emit(path, emit, c.args, kinds...)
	}
	var note string
	err := c.writeNamed(path, func(w io.Writer) (err error) {
		note, err = kinds[named].Write(w)
		return err
	})
	if err == nil && note != "" {
		c.warn(path + ": " + note)
	}
	return "", err
}
