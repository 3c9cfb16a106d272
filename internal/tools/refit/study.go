package main

import (
	"context"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pipec-dev/pipec/internal/measure/validate"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes"
)

const runsFolder = "examples/runs"

// study is the published runs, and the constants to try on them.
type study struct {
	root   string             // of the repository
	priors map[string][]prior // by family
	// values has the free constants of each family, under its name, and those fitted without
	// one of its sources, under family/source. They start as they were last written.
	values map[string][]float64
	runs   []outcome
}

// outcome is one run under three sets of constants.
type outcome struct {
	job *spec.Job
	// pinned is the job with its layout and its order of actions fixed. A search
	// for those would be slow to repeat, and would make the fit's slopes jump.
	pinned                 *spec.Job
	prior, fitted, leftOut validate.Run
	// alone says that its family has no other source, so that leaving it out leaves the priors.
	alone bool
}

// source is who published a run: the first word of its name. It only decides which runs are left out together.
func source(job *spec.Job) string {
	name, _, _ := strings.Cut(job.Name, "-")
	return name
}

func family(job *spec.Job) string { return job.Cluster.Device.Family }

func fold(job *spec.Job) string { return family(job) + "/" + source(job) }

func newStudy(root string) (*study, error) {
	s := &study{root: root}
	jobs, err := s.load(runsFolder)
	if err != nil {
		return nil, err
	}
	for _, job := range jobs {
		others := slices.ContainsFunc(jobs, func(other *spec.Job) bool { return family(other) == family(job) && source(other) != source(job) })
		s.runs = append(s.runs, outcome{job: job, alone: !others})
	}
	if s.priors, err = priors(); err != nil {
		return nil, err
	}
	s.values, err = lastWritten(s.priors)
	return s, err
}

func (s *study) path(name string) string { return filepath.Join(s.root, name) }

// load reads a job, or a folder of them, from the repository.
func (s *study) load(name string, sets ...string) ([]*spec.Job, error) {
	return validate.Load([]string{s.path(name)}, func(path string) (*spec.Job, error) { return spec.Load(path, sets...) })
}

// with returns job with the constants of the given name, or with the priors if there are none.
func (s *study) with(job *spec.Job, name string) *spec.Job {
	free := s.priors[family(job)]
	if values := s.values[name]; values != nil {
		return with(job, free, values)
	}
	return with(job, free, priorValues(free))
}

func (s *study) each(do func(*outcome) error) error {
	return validate.Each(context.Background(), len(s.runs), func(i int) error { return do(&s.runs[i]) })
}

// compile replays job into run, and pins its plan.
func (o *outcome) compile(job *spec.Job, run *validate.Run) error {
	r, err := planner.Fresh().Compile(job)
	if err != nil {
		return err
	}
	*run, o.pinned = validate.NewRun(job, r.Summary.Step.Seconds(), r.Summary.PeakMemory, r.Fits), r.Job
	if job.Passes.Schedule.Value.Kind.Searches() {
		o.pinned.Passes.Schedule = spec.Fixed(spec.Schedule{Order: r.Schedule})
	}
	return nil
}

func (s *study) compilePriors() error {
	return s.each(func(o *outcome) error { return o.compile(s.with(o.job, ""), &o.prior) })
}

func (s *study) compileFitted() error {
	return s.each(func(o *outcome) error { return o.compile(s.with(o.job, family(o.job)), &o.fitted) })
}

func (s *study) compileLeftOut() error {
	return s.each(func(o *outcome) error { return o.compile(s.with(o.job, fold(o.job)), &o.leftOut) })
}

// fit fits each family to all its runs, and again without each of its sources.
func (s *study) fit() error {
	clear(s.values)
	for _, o := range s.runs {
		err := s.fitOnce(family(o.job), o.job, "")
		if err == nil && !o.alone {
			err = s.fitOnce(fold(o.job), o.job, source(o.job))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *study) fitOnce(name string, like *spec.Job, without string) (err error) {
	if s.values[name] != nil {
		return nil
	}
	var jobs []*spec.Job
	for _, o := range s.runs {
		if family(o.job) == family(like) && source(o.job) != without {
			jobs = append(jobs, o.pinned)
		}
	}
	s.values[name], err = solve(jobs, s.priors[family(like)])
	return err
}

// compileOne compiles a job of the repository with the fitted constants.
func (s *study) compileOne(name string, sets ...string) (*passes.Result, error) {
	jobs, err := s.load(name, sets...)
	if err != nil {
		return nil, err
	}
	return planner.Fresh().Compile(s.with(jobs[0], family(jobs[0])))
}
