// Package whatif hands opened inputs to the viewer, and recompiles a job for it with settings changed.
package whatif

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/pipec-dev/pipec/internal/show/output"
	"github.com/pipec-dev/pipec/internal/study/compare"
	"github.com/pipec-dev/pipec/internal/study/input"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/tui"
)

// Viewer returns a viewer of one or two inputs. A single input with a job can be changed in place.
func Viewer(inputs ...*input.Input) tui.Viewer {
	var v tui.Viewer
	for _, in := range inputs {
		s := shown(in, inputs[0])
		if one, steps := in.OneStep(); len(inputs) > 1 && steps > 1 { // a step must be set against a step
			s.Timeline = one
			s.Notes = []string{fmt.Sprintf("%s holds %d steps. Its figures are of the median one.", s.Name, steps)}
		}
		v.Inputs = append(v.Inputs, s)
	}
	if len(inputs) == 1 && inputs[0].Job != nil {
		s := &session{base: inputs[0]}
		v.WhatIf = &tui.WhatIf{Compile: s.compile, Save: s.save, Path: savePath(inputs[0].Name)}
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
	changed sync.Map // the job that each list of settings led to
}

func (s *session) compile(sets []string) (tui.Input, error) {
	a, err := try(s.base.Job, sets)
	if err != nil {
		return tui.Input{}, err
	}
	s.changed.Store(strings.Join(sets, "\n"), a.job)
	r := a.result
	in := shown(&input.Input{
		Name: "what-if", Timeline: r.Timeline, Job: a.job, Resolved: r.Job,
		Figures: &input.Figures{TokensPerS: tokens(a.job) / r.Timeline.Step.Seconds(), MFU: r.MFU, Fits: r.Fits},
	}, s.base)
	in.Notes = a.notes()
	return in, nil
}

// save writes the job as asked for, with its autos, and without a measurement that was of another plan.
func (s *session) save(sets []string, path string, overwrite bool) error {
	found, ok := s.changed.Load(strings.Join(sets, "\n"))
	if !ok {
		return errors.New("these settings have not been compiled")
	}
	job := *found.(*spec.Job)
	job.Measured = spec.Measured{}
	if !overwrite { // take the name first, so that nothing made meanwhile is replaced
		f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
		if err != nil {
			return err
		}
		f.Close()
	}
	err := output.File(path, func(w io.Writer) error { _, err := w.Write(job.YAML()); return err })
	if err != nil && !overwrite {
		os.Remove(path)
	}
	return err
}
