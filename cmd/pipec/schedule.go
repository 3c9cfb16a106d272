package main

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/show/output"
	"github.com/pipec-dev/pipec/internal/show/report"
	"github.com/pipec-dev/pipec/internal/study/abstract"
	"github.com/pipec-dev/pipec/schedule"
	"github.com/pipec-dev/pipec/tui"
)

var scheduleCommand = command{
	name: "schedule", args: "KIND|FILE.csv", min: 1, max: 1,
	summary: "Build or check a schedule from abstract costs, with no model",
	help: `Builds the order of a kind, or checks one in PyTorch's CSV format. It then times the order, says
which frameworks run it, and draws it. Costs are plain numbers in any one unit, and so are the results.

The kinds are gpipe, 1f1b, interleaved, interleaved-fb, looped-bfs, interleaved-zb, zb-h1, zb-h2,
zb-1p, zb-2p, zb-v, v-half, v-min, dualpipe, dualpipe-v, and auto, which searches for the fastest
order within --memory. The exit status is 1 for an unsound order, and 3 for one over --memory.`,
	examples: []string{
		"pipec schedule 1f1b -p 4 -m 8",
		"pipec schedule auto -p 8 -m 32 --forward 10 --dx 12 --dw 8 --latency 1 --memory 6 --csv auto.csv",
		"pipec schedule dualpipe -p 8 -m 20 --pair 3 -o dualpipe",
		"pipec schedule auto.csv --framework torch",
	},
	flags: func(fs *pflag.FlagSet) func(*call) error {
		f := &scheduleFlags{FlagSet: fs}
		f.declare()
		return f.run
	},
}

type scheduleFlags struct {
	*pflag.FlagSet
	shape                           schedule.Shape
	costs                           abstract.Costs
	objective, placement, framework string
	csv, dir, emit                  string
	json                            *bool
}

func (f *scheduleFlags) declare() {
	f.costs = abstract.Costs{Forward: []float64{1}, Dx: []float64{1}, Dw: []float64{1}}
	f.IntVarP(&f.shape.Ranks, "ranks", "p", 0, "pipeline `ranks`")
	f.IntVarP(&f.shape.Microbatches, "microbatches", "m", 0, "micro-batches in a step, a `count`")
	f.IntVarP(&f.shape.Chunks, "chunks", "v", 0, "`stages` that a rank holds (default 1, or 2 in a V)")
	f.IntVar(&f.shape.Group, "group", 0, "micro-batches that an interleaved stage handles in a row, a `count` (default: the smallest that works)")
	f.Var((*costList)(&f.costs.Forward), "forward", "`time` of a stage's forward: one number, or one for each stage with commas")
	f.Var((*costList)(&f.costs.Dx), "dx", "`time` of its input gradient, likewise")
	f.Var((*costList)(&f.costs.Dw), "dw", "`time` of its weight gradients, likewise")
	f.Float64Var(&f.costs.Pair, "pair", 0, "`time` of an overlapped forward and backward (default: their sum)")
	f.Float64Var(&f.costs.Latency, "latency", 0, "`time` added to each dependency that crosses ranks")
	f.Float64Var(&f.costs.Memory, "memory", 0, "a rank's limit, in stage `activations` (default none)")
	f.Float64Var(&f.costs.Kept, "kept", 1, "`share` of an activation that is held from dx until dw")
	f.StringVar(&f.objective, "objective", "makespan", "the `measure` of a step: makespan, or span for the longest rank's first op to its last")
	f.StringVar(&f.placement, "placement", "", "for auto, the `placement`: loop or v (default: the faster)")
	f.IntVar(&f.costs.Effort, "effort", schedule.DefaultEffort, "`thousands` of actions that the optimiser may place")
	f.StringVar(&f.framework, "framework", "", "fail unless this `framework` runs it: torch, megatron or deepseek")
	f.StringVar(&f.csv, "csv", "", "write the order to `file`, in PyTorch's compute-only format")
	f.StringVarP(&f.dir, "output", "o", "", "write the report, the traces and the order into `folder`")
	f.StringVar(&f.emit, "emit", "report,chrome,pprof,csv", "with -o, the `list` to write; also perfetto and svg")
	f.json = jsonFlag(f.FlagSet)
}

// costList is a flag's numbers, parted by commas.
type costList []float64

func (l *costList) Type() string   { return "time" }
func (l *costList) String() string { return strings.Trim(fmt.Sprint(*l), "[]") }

func (l *costList) Set(list string) error {
	*l = nil
	for word := range strings.SplitSeq(list, ",") {
		x, err := text.Number(word)
		if err != nil || x < 0 {
			return fmt.Errorf("%s is not a cost; give plain numbers of 0 or more, all in one unit", text.Quote(word))
		}
		*l = append(*l, x)
	}
	return nil
}

// choose returns the value whose name a flag gives, in any letter case. An empty flag gives the zero value.
func choose[T any](flag, word string, names []string, values ...T) (value T, err error) {
	if i := slices.IndexFunc(names, func(name string) bool { return text.Fold(name) == text.Fold(word) }); i >= 0 {
		return values[i], nil
	}
	if word != "" {
		err = usagef("%s cannot be %s. %s", flag, text.Quote(word), text.Choices(word, names))
	}
	return value, err
}

// check refuses numbers out of range, and flags that mean nothing for the kind, which is empty for a file.
func (f *scheduleFlags) check(kind schedule.Kind) error {
	c, sh := f.costs, f.shape
	for _, rule := range []struct {
		flag   string
		broken bool
		must   string
	}{
		{"ranks", sh.Ranks < 1, "must be 1 or more"},
		{"microbatches", sh.Microbatches < 1, "must be 1 or more"},
		{"chunks", sh.Chunks < 1, "must be 1 or more"},
		{"group", sh.Group < 1, "must be 1 or more"},
		{"effort", c.Effort < 1, "must be 1 or more"},
		{"pair", !(c.Pair > 0), "must be above 0"},
		{"memory", !(c.Memory > 0 && c.Memory <= 1e15), "must be a number above 0"},
		{"latency", !(c.Latency >= 0), "must be 0 or more"},
		{"kept", !(c.Kept >= 0 && c.Kept <= 1), "must be from 0 to 1"},
		{"group", !kind.Grouped(), "is for interleaved, interleaved-fb and interleaved-zb"},
		{"placement", kind != schedule.Auto, "is for auto"},
		{"effort", !kind.Searches(), "is for the kinds that search: auto, zb-1p, zb-2p, v-half and v-min"},
	} {
		if rule.broken && f.Changed(rule.flag) {
			return usagef("--%s %s", rule.flag, rule.must)
		}
	}
	if kind != "" && (sh.Ranks == 0 || sh.Microbatches == 0) {
		return usagef("give the ranks and the micro-batches, as in: pipec schedule %s -p 4 -m 8", kind)
	}
	return nil
}

func (f *scheduleFlags) study(arg string) (*abstract.Study, error) {
	var names []string
	for _, k := range schedule.Kinds() {
		names = append(names, string(k))
	}
	kind, errKind := choose("the schedule", arg, names, schedule.Kinds()...)
	if _, err := os.Stat(arg); err == nil || filepath.Ext(arg) != "" {
		errKind = nil
	}
	objective, errObjective := choose("--objective", f.objective, []string{"makespan", "span"}, schedule.Makespan, schedule.Span)
	placement, errPlacement := choose("--placement", f.placement, []string{"loop", "v"}, schedule.Loop, schedule.V)
	if err := cmp.Or(errKind, errObjective, errPlacement, f.check(kind)); err != nil {
		return nil, err
	}
	f.costs.Objective = objective
	if kind != "" {
		return abstract.Build(kind, f.shape, placement, f.costs)
	}
	if output.Same(arg, f.csv) {
		return nil, usagef("--csv would replace %s, which is the input; name another file", arg)
	}
	return abstract.Read(arg, f.shape, f.costs)
}

func (f *scheduleFlags) run(c *call) error {
	framework, err := choose("--framework", f.framework, []string{"torch", "megatron", "deepseek"}, schedule.PyTorch, schedule.Megatron, schedule.DeepSeek)
	if err != nil {
		return err
	}
	var emit []output.Kind
	if f.Changed("output") || f.Changed("emit") {
		if emit, err = output.Parse(f.emit); err != nil {
			return usageError{err}
		}
		emit = slices.DeleteFunc(emit, func(k output.Kind) bool { return k.File == output.JobFile })
		if strings.Contains(text.Fold(f.emit), "job") {
			return usagef("--emit cannot name job: a schedule from abstract costs has none")
		}
	}
	st, err := untilInterrupt(c, func() (*abstract.Study, error) { return f.study(c.args[0]) })
	if err == nil && framework != "" {
		err = framework.Runs(st.Schedule)
	}
	if err != nil {
		return err
	}
	if err := f.write(c, st, emit); err != nil {
		return err
	}
	if !st.Report.Fits {
		return errDoesNotFit
	}
	return nil
}

// write writes the files that were asked for, and then prints the report.
func (f *scheduleFlags) write(c *call, st *abstract.Study, emit []output.Kind) (err error) {
	contents := output.Contents{
		CSV: st.Schedule.WriteCSV, Inputs: c.args,
		Report: jsonFile(st.Report),
	}
	if len(emit) > 0 || !*f.json {
		if contents.Timeline, err = st.Timeline(); err != nil {
			return err
		}
	}
	written := &output.Result{}
	if len(emit) > 0 {
		if written, err = output.Write(c.ctx, cmp.Or(f.dir, output.DefaultDir), emit, contents); err != nil {
			return err
		}
	}
	if f.csv != "" {
		if err := c.writeNamed(f.csv, contents.CSV); err != nil {
			return err
		}
		if info, err := os.Stat(f.csv); err == nil && info.Mode().IsRegular() {
			written.Files = append(written.Files, output.Written{Path: f.csv, Bytes: info.Size(), Open: "the order, in PyTorch's compute-only format"})
		}
	}
	c.warn(written.Notes...)
	if *f.json {
		c.warn(st.Report.Warnings...)
		return c.printJSON(st.Report)
	}
	c.warn(st.Schedule.Warnings()...) // the report itself says who refuses it
	if err := cmp.Or(st.Print(c.stdout), tui.Print(c.stdout, contents.Timeline)); err != nil {
		return err
	}
	_, err = fmt.Fprint(c.stdout, report.Files(written))
	return err
}
