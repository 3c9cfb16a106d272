// Package measured reads the traces of real training runs into a timeline.
//
// It takes the traces of PyTorch's profiler (Kineto), Nsight Systems and the Ascend profiler, Chrome
// traces of pipeline actions, the tables of StragglerAnalysis and Primus, a plain CSV,
// and pipec's own traces. The format is told from the content, gzipped or not.
package measured

import (
	"context"
	"errors"
	"runtime"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/traces"
	"github.com/pipec-dev/pipec/traces/internal/record"
)

// Trace is a run's timeline, with every recorded step on it, and what else its files say.
// The timeline's Notes are the assumptions made and all that was missing or left out.
//
// An op's Kind is one of the IR's where its name tells, and otherwise "other". In a trace that
// times whole actions the kinds are "action", "send", "receive", "optimizer" and those of collectives.
// Where the host's launches are recorded, a lane of kind Host holds the device's waits for them: their kind is
// "launch" and their name the host's operator. A kernel that autograd launched under no marker has the phase Backward.
type Trace struct {
	*traces.Timeline
	Format string
	Stages int // in the pipeline, counting those of missing ranks where the files tell
	// Steps and Regions have an entry for each of the timeline's ranks.
	Steps   [][]Step
	Regions [][]Total // the kernels launched under each of the program's annotations, longest first
	Skipped []Total   // events that fit no class and are not on the timeline, longest first
	Sums    []Sums    // only where the files have no kernels
}

// Sums is a profiler's own account of one rank's time in one step.
type Sums struct {
	Rank, Step                   int // Rank is an index into the timeline's
	Compute, Comm, Exposed, Idle time.Duration
}

// Step is the time that one rank spent on one training step. It holds the
// spans and actions that start from Start until the next step's Start.
type Step struct {
	Number     int
	Start, End time.Duration
}

// Total is the events of one name.
type Total struct {
	Name  string
	Count int
	Time  time.Duration
}

// Options adjust Read. The zero value is ready to use.
type Options struct {
	// Rules classify kernels before the built-in rules do. Each is PATTERN=CLASS: a regular expression
	// for part of a name, and compute, comm, copy, ignore or a kind of op such as matmul or all_to_all.
	Rules []string
	// Progress, if not nil, is told how many of the files' bytes have been read. Calls do not overlap.
	Progress func(done, total int64)
}

// Read reads the files of one run, and those under any folders among paths, in parallel.
func Read(ctx context.Context, paths []string, opts Options) (*Trace, error) {
	var rules record.Rules
	var errs []error
	for _, s := range opts.Rules {
		rule, err := record.ParseRule(s)
		rules, errs = append(rules, rule), append(errs, err)
	}
	found, err := find(paths)
	if err := errors.Join(append(errs, err)...); err != nil {
		return nil, err
	}
	meter := newMeter(ctx, found.sources, opts.Progress)
	if own, err := readOwn(found.sources, meter); own != nil || err != nil {
		return own, err
	}
	files := make([]*record.File, len(found.sources))
	errs = make([]error, len(files))
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for i, s := range found.sources {
		files[i] = &record.File{Path: s.path, Rules: rules}
		group.Go(func() error {
			errs[i] = s.read(files[i], meter)
			return ctx.Err()
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	for i, rule := range rules {
		if !classifies(rule, files) {
			found.notes = append(found.notes, "the rule "+text.Quote(opts.Rules[i])+" classifies no kernel; its pattern is a regular expression for part of a kernel's name")
		}
	}
	return assemble(found.name, files, found.notes)
}

// classifies reports whether any op that a rule matches has its class.
func classifies(rule record.Rule, files []*record.File) bool {
	for _, f := range files {
		for _, op := range f.Ops {
			if ruled, ok := (record.Rules{rule}).Apply(op); ok && ruled.Class == op.Class {
				return true
			}
		}
	}
	return false
}

// Is reports whether path is a trace that Read takes, or a folder with one in it.
// So is a file that Read refuses by naming its format or what it lacks. Is reads only the first bytes of a file.
func Is(path string) bool {
	f, err := find([]string{path})
	return err == nil || f.named
}
