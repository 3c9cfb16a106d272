// Fit moves the constants in priors.csv to suit the published runs, and scores the result: on the
// runs it was fitted to, and on each source with the constants fitted again without that source.
// From the repository's root:
//
//	go run ./internal/validate/fit [-write] [-runs] [-quick] [-family NAME] [-from FOLDER]
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"maps"
	"slices"
	"strings"

	"github.com/pipec-dev/pipec/internal/validate"
	"github.com/pipec-dev/pipec/ir/spec"
)

const runsFolder = "examples/runs"

func main() {
	write := flag.Bool("write", false, "update the table of constants, and the errors that reports state")
	each := flag.Bool("runs", false, "print each run's errors")
	only := flag.String("family", "", "fit this family alone")
	folder := flag.String("from", runsFolder, "the folder of runs")
	quick := flag.Bool("quick", false, "score with the planner's fast path, and not the full replay")
	flag.Parse()
	if *write && *only != "" {
		log.Fatal("-write needs every family")
	}
	f := &findings{predict: compile, fitted: map[string][]float64{}, folds: map[string][]float64{}}
	if *quick {
		f.predict = estimate
	}
	err := f.study(*folder, *only)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Print(f.text(*each))
	if *write {
		if err := f.write(); err != nil {
			log.Fatal(err)
		}
	}
}

// source is who published a run: the first word of its name. It only decides which runs are left out together.
func source(job *spec.Job) string {
	name, _, _ := strings.Cut(job.Name, "-")
	return name
}

// outcome is one run under three sets of constants.
type outcome struct {
	job                    *spec.Job
	prior, fitted, leftOut validate.Run
	// alone says that its family has no other source, so that leaving it out leaves the priors.
	alone bool
}

// findings is all that a fit finds.
type findings struct {
	predict func(*spec.Job) (validate.Run, *spec.Job, error)

	priors map[string][]prior
	fitted map[string][]float64 // by family
	folds  map[string][]float64 // by family/source: fitted without that source
	runs   []outcome
}

func load(folder string) ([]*spec.Job, error) {
	return validate.Load([]string{folder}, func(path string) (*spec.Job, error) { return spec.Load(path) })
}

func (f *findings) study(folder, only string) error {
	jobs, err := load(folder)
	if err != nil {
		return err
	}
	if f.priors, err = priors(); err != nil {
		return err
	}
	if only != "" && f.priors[only] == nil {
		return fmt.Errorf("priors.csv has no family %q", only)
	}
	for _, family := range slices.Sorted(maps.Keys(f.priors)) {
		own := slices.DeleteFunc(slices.Clone(jobs), func(job *spec.Job) bool { return job.Cluster.Device.Family != family })
		if len(own) == 0 || only != "" && family != only {
			continue
		}
		if err := f.add(family, own); err != nil {
			return err
		}
	}
	return nil
}

// add fits a family on the planner's fast path, and scores it.
func (f *findings) add(family string, jobs []*spec.Job) error {
	free, runs, pinned := f.priors[family], make([]outcome, len(jobs)), make([]*spec.Job, len(jobs))
	err := validate.Each(context.Background(), len(jobs), func(i int) (err error) {
		runs[i].job = jobs[i]
		runs[i].prior, pinned[i], err = f.predict(with(jobs[i], free, priorValues(free)))
		return err
	})
	if err != nil {
		return err
	}
	if f.fitted[family], err = solve(pinned, free); err != nil {
		return err
	}
	for i, job := range jobs {
		others := slices.DeleteFunc(slices.Clone(pinned), func(other *spec.Job) bool { return source(other) == source(job) })
		if runs[i].alone = len(others) == 0; !runs[i].alone && f.folds[fold(job)] == nil {
			if f.folds[fold(job)], err = solve(others, free); err != nil {
				return err
			}
		}
	}
	err = validate.Each(context.Background(), len(jobs), func(i int) (err error) {
		r := &runs[i]
		if r.fitted, _, err = f.predict(with(r.job, free, f.fitted[family])); err != nil || r.alone {
			r.leftOut = r.prior
			return err
		}
		r.leftOut, _, err = f.predict(with(r.job, free, f.folds[fold(r.job)]))
		return err
	})
	f.runs = append(f.runs, runs...)
	return err
}

func fold(job *spec.Job) string { return job.Cluster.Device.Family + "/" + source(job) }

// compile returns a job's run, and the job with its layout and its order of actions pinned.
// A search for those would be slow to repeat, and would make the slopes jump.
func compile(job *spec.Job) (validate.Run, *spec.Job, error) {
	r, err := planner.Fresh().Compile(job)
	if err != nil {
		return validate.Run{}, nil, err
	}
	pinned := *r.Job
	if job.Passes.Schedule.Value.Kind.Searches() {
		pinned.Passes.Schedule = spec.Fixed(spec.Schedule{Order: r.Schedule})
	}
	return validate.NewRun(job, r.Summary.Step.Seconds(), r.Summary.PeakMemory, r.Fits), &pinned, nil
}

func estimate(job *spec.Job) (validate.Run, *spec.Job, error) {
	e, err := planner.Fresh().Estimate(job)
	return validate.NewRun(job, e.StepTime.Seconds(), e.PeakMemory, e.Fits), job, err
}
