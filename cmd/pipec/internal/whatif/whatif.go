// Package whatif hands opened inputs to the viewer, and recompiles a job for it with settings changed.
package whatif

import (
	"fmt"
	"path/filepath"
	"strings"
	"sync"

	"github.com/pipec-dev/pipec/internal/show/breakdown"
	"github.com/pipec-dev/pipec/internal/study/compare"
	"github.com/pipec-dev/pipec/internal/study/input"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/tui"
)

// Viewer returns a viewer of one or two inputs. A single input with a job can be changed in place.
// The settings are those that the inputs were opened with.
func Viewer(sets []string, inputs ...*input.Input) tui.Viewer {
	var v tui.Viewer
	for _, in := range inputs {
		s := shown(in, inputs[0])
		if one, steps := in.OneStep(); len(inputs) > 1 && steps > 1 { // a step must be set against a step
			s.Timeline = one
			s.Notes = []string{fmt.Sprintf("%s holds %d steps. Its figures are of the median one.", s.Name, steps)}
		} else if steps > 1 {
			for _, step := range in.Steps() {
				s.Steps = append(s.Steps, tui.Step(step))
			}
		}
		v.Inputs = append(v.Inputs, s)
	}
	if len(inputs) == 1 && inputs[0].Job != nil {
		s := &session{base: inputs[0], opened: sets}
		v.WhatIf = &tui.WhatIf{Compile: s.compile, Save: s.save, Advise: s.advise, Path: savePath(inputs[0].Name)}
	}
	return v
}

// comparedRows is how many modules and ranks the table of differences lists.
const comparedRows = 10

func shown(in, first *input.Input) tui.Input {
	s := tui.Input{
		Name:        filepath.Base(in.Name),
		Timeline:    in.Timeline,
		DoesNotFit:  in.Figures != nil && !in.Figures.Fits,
		Differences: func() string { return compare.New(first, in).Text(comparedRows) },
	}
	if in != first && in.Name != first.Name && s.Name == filepath.Base(first.Name) {
		s.Name = in.Name
	}
	if in.Compute != nil {
		s.Compute = func() string { return breakdown.Text(in.Compute, in.Timeline.Step.Seconds()) }
	}
	if job := in.Job; job != nil {
		s.Tokens, s.Settings = tokens(job), settings(job, in.Resolved)
	}
	return s
}

func tokens(job *spec.Job) float64 {
	return float64(job.StepTokens())
}

// savePath suggests a name in the working folder.
func savePath(path string) string {
	name := filepath.Base(path)
	return strings.TrimSuffix(name, filepath.Ext(name)) + "-whatif.yaml"
}

type session struct {
	base    *input.Input
	opened  []string // the settings that it was opened with
	changed sync.Map // the change that each list of settings led to
}

// change is a job, and all the settings that make it of the session's.
type change struct {
	job  *spec.Job
	sets []string
}

func (s *session) compile(sets []string) (tui.Input, error) {
	a, err := try(s.base.Job, sets)
	if err != nil {
		return tui.Input{}, err
	}
	s.changed.Store(strings.Join(sets, "\n"), change{a.job, a.applied})
	r := a.result
	in := shown(&input.Input{
		Name: "what-if", Timeline: r.Timeline, Job: a.job, Resolved: r.Job,
		Compute: breakdown.Of(r.Timeline, breakdown.NewPeaks(&r.Job.Cluster.Device, r.Program)),
		Figures: &input.Figures{TokensPerS: tokens(a.job) / r.Timeline.Step.Seconds(), MFU: r.MFU, Fits: r.Fits},
	}, s.base)
	in.Notes = append(a.notes(), a.replanned(s.base.Resolved)...)
	return in, nil
}
