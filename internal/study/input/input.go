// Package input turns a job, an output folder or a trace into a timeline, for the commands that take any of them.
package input

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/measure/lift"
	"github.com/pipec-dev/pipec/internal/show/breakdown"
	"github.com/pipec-dev/pipec/internal/show/output"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes"
	"github.com/pipec-dev/pipec/traces"
	"github.com/pipec-dev/pipec/traces/chrome"
	"github.com/pipec-dev/pipec/traces/measured"
)

// Input is a timeline, and what is known of the job behind it.
type Input struct {
	Name     string // as the user gave it
	Timeline *traces.Timeline
	Job      *spec.Job        // as written, with its autos; nil for a trace
	Resolved *spec.Job        // with every choice made; nil for a trace
	Figures  *Figures         // nil for a trace, and for a folder without a report
	Compute  []breakdown.Kind // with the peak rates; nil where Figures is
	Warnings []string         // for standard error; those of the timeline are in its Notes

	steps [][]measured.Step // of each rank of a measured trace
	job   *traces.Timeline  // that may have made it
}

// Figures are those of a compile's report that a timeline does not hold.
type Figures struct {
	TokensPerS float64 `json:"tokens_per_s"`
	MFU        float64 `json:"mfu"`
	Fits       bool    `json:"fits"`
}

// maxReport is far above the size of any report.
const maxReport = 256 << 20

// Open opens one input: a job file, which it compiles; an output folder; or the files or
// folder of a trace. The settings change a job, and make a folder's job compile again.
func Open(ctx context.Context, paths, sets []string) (*Input, error) {
	return OpenFor(ctx, paths, sets, nil)
}

// OpenFor is Open with the timeline of a job, whose order helps to find the pipeline in a trace that has no markers.
func OpenFor(ctx context.Context, paths, sets []string, job *traces.Timeline) (*Input, error) {
	in := &Input{Name: paths[0], job: job}
	path := paths[0]
	var err error
	switch {
	case len(paths) > 1:
		err = in.readMeasured(ctx, paths)
	case isOutputFolder(path):
		err = in.readFolder(path, sets)
		if err == nil && in.Timeline.Measured { // analyze may have written beside the traces themselves, which say more
			err = in.readMeasured(ctx, paths)
		}
	case isOwnTrace(path) && filepath.Base(path) == output.TraceFile:
		err = in.readFolder(filepath.Dir(path), sets)
	case isOwnTrace(path):
		err = in.readTrace(path)
	case isFolder(path), measured.Is(path):
		err = in.readMeasured(ctx, paths)
	default:
		err = in.compile(path, sets)
	}
	if err != nil {
		return nil, err
	}
	if in.Job == nil && len(sets) > 0 {
		in.Warnings = append(in.Warnings, in.Name+" is a trace, so --set does not change it; pipec replay asks what-if of a trace")
	}
	return in, ctx.Err()
}

func (in *Input) compile(path string, sets []string) error {
	job, err := Job(path, sets)
	if err != nil {
		return err
	}
	result, err := passes.Compile(job)
	if err != nil {
		return err
	}
	tokens := float64(job.StepTokens())
	in.Job, in.Resolved, in.Timeline = job, result.Job, result.Timeline
	in.Figures = &Figures{tokens / result.Timeline.Step.Seconds(), result.MFU, result.Fits}
	in.Compute = breakdown.Of(result.Timeline, breakdown.NewPeaks(&job.Cluster.Device, result.Program))
	in.Warnings = append(in.Warnings, job.Warnings...)
	return nil
}

// readFolder prefers the stored trace to the job: another release may compile the job to other times.
func (in *Input) readFolder(dir string, sets []string) error {
	trace, job := filepath.Join(dir, output.TraceFile), resolvedJob(dir)
	if job != "" && (len(sets) > 0 || !isOwnTrace(trace)) {
		if len(sets) == 0 {
			in.Warnings = append(in.Warnings, fmt.Sprintf("%s has no %s, so its job was compiled again", dir, output.TraceFile))
		}
		return in.compile(job, sets)
	}
	if err := in.readTrace(trace); err != nil {
		return err
	}
	if data, err := text.ReadFile(filepath.Join(dir, output.ReportFile), maxReport); err == nil {
		if json.Unmarshal(data, &in.Figures) != nil || json.Unmarshal(data, &struct{ Compute *[]breakdown.Kind }{&in.Compute}) != nil {
			in.Figures, in.Warnings = nil, append(in.Warnings, filepath.Join(dir, output.ReportFile)+" is damaged, and was left out")
		}
	}
	if job != "" {
		var err error
		if in.Job, err = spec.Load(job); err != nil {
			in.Job, in.Warnings = nil, append(in.Warnings, "the folder's job was left out: "+err.Error())
		}
		in.Resolved = in.Job
	}
	return nil
}

func (in *Input) readTrace(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = f.Close() }()
	if in.Timeline, err = chrome.Read(f); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

func (in *Input) readMeasured(ctx context.Context, paths []string) error {
	trace, err := measured.Read(ctx, paths, measured.Options{})
	if err == nil {
		waits, _ := lift.FindWaits(trace, in.job)
		waits.Trim(trace.Timeline)
		in.Timeline, in.steps = trace.Timeline, trace.Steps
	}
	return err
}

// OneStep returns a single step of the timeline, and how many it holds.
// Of a measured trace that is the step of median length, so that a slow first one does not count.
func (in *Input) OneStep() (t *traces.Timeline, steps int) {
	extents := map[int]measured.Step{}
	for _, rank := range in.steps {
		for _, s := range rank {
			if other, ok := extents[s.Number]; ok {
				s.Start, s.End = min(s.Start, other.Start), max(s.End, other.End)
			}
			extents[s.Number] = s
		}
	}
	if len(extents) == 0 {
		return in.Timeline, 1
	}
	length := func(s measured.Step) time.Duration { return s.End - s.Start }
	median := slices.SortedFunc(maps.Values(extents), func(a, b measured.Step) int {
		return cmp.Or(cmp.Compare(length(a), length(b)), cmp.Compare(a.Number, b.Number))
	})[(len(extents)-1)/2]
	one := *in.Timeline
	one.Step, one.Ranks = length(median), slices.Clone(one.Ranks)
	dropped := make([][]int32, len(one.Ranks))
	for i := range one.Ranks {
		one.Ranks[i].Begin = median.Start
		if len(extents) > 1 {
			dropped[i] = crop(&one.Ranks[i], one.Step)
		}
	}
	if len(extents) > 1 {
		renumberCauses(&one, dropped)
	}
	return &one, len(extents)
}

// crop leaves a measured rank only what it did in one step from its Begin, which becomes time 0.
// Work outside the step would count as taking no time, and make all inside it look slow.
// It returns how many spans it dropped from the start of each lane.
func crop(r *traces.Rank, step time.Duration) []int32 {
	dropped := make([]int32, len(r.Lanes))
	inside := func(start, end *time.Duration) bool {
		from, to := *start-r.Begin, *end-r.Begin
		*start, *end = max(from, 0), min(to, step)
		return *start < *end || from == to && from >= 0 && to < step
	}
	actions := r.Actions
	r.Actions, r.Lanes = nil, slices.Clone(r.Lanes)
	for _, a := range actions {
		if inside(&a.Start, &a.End) {
			r.Actions = append(r.Actions, a)
		}
	}
	for i, lane := range r.Lanes {
		r.Lanes[i].Spans = nil
		for _, s := range lane.Spans {
			if inside(&s.Start, &s.End) {
				r.Lanes[i].Spans = append(r.Lanes[i].Spans, s)
			} else if r.Lanes[i].Spans == nil {
				dropped[i]++
			}
		}
	}
	r.Begin = 0
	return dropped
}

func renumberCauses(t *traces.Timeline, dropped [][]int32) {
	for _, r := range t.Ranks {
		for _, l := range r.Lanes {
			for i, s := range l.Spans {
				if s.Cause == traces.None {
					continue
				}
				s.Cause.Index -= dropped[s.Cause.Rank][s.Cause.Lane]
				if s.Cause.Index < 0 {
					s.Cause = traces.None
				}
				l.Spans[i] = s
			}
		}
	}
}

// IsMeasured reports whether path is a trace that a profiler wrote, or a folder of them.
func IsMeasured(path string) bool {
	return !isOutputFolder(path) && !isOwnTrace(path) && measured.Is(path)
}

func isOutputFolder(path string) bool {
	return isFolder(path) && (isOwnTrace(filepath.Join(path, output.TraceFile)) || resolvedJob(path) != "" && !measured.Is(path))
}

// resolvedJob returns the path of the job that a compile wrote into dir, or "".
func resolvedJob(dir string) string {
	for _, name := range [...]string{output.Beside(output.JobFile), output.JobFile} {
		if _, err := os.Stat(filepath.Join(dir, name)); !errors.Is(err, os.ErrNotExist) {
			return filepath.Join(dir, name)
		}
	}
	return ""
}

func isFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// isOwnTrace looks only into regular files: a look into a pipe would use up its start.
func isOwnTrace(path string) bool {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return false
	}
	f, err := os.Open(path)
	if err != nil {
		return false
	}
	defer func() { _ = f.Close() }()
	head, _ := io.ReadAll(io.LimitReader(f, 4096)) // what cannot be read is no trace
	return chrome.IsOwn(head)
}
