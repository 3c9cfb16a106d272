// Refit fits all of the cost model's constants: the silicon's to the tables of kernels and collectives,
// and then the rest to the measured runs. It scores the result on those runs, and on each source with
// that source left out of the fit, and prints the tables of docs/accuracy.md. From the repository's root:
//
//	go run ./internal/tools/refit -write
//
// With -check it fits nothing, and fails if the constants last written give other tables than the docs have.
package main

import (
	"flag"
	"fmt"
	"log"
)

type options struct {
	write, check, quick, runs bool
	kernelSteps, runSteps     int
}

func main() {
	var o options
	flag.BoolVar(&o.write, "write", false, "update the constants, the errors that ranges rest on, and the tables and plot in the docs")
	flag.BoolVar(&o.check, "check", false, "score the constants as they are, and fail if the docs say otherwise")
	flag.BoolVar(&o.quick, "quick", false, "score with the planner's fast path in place of the replay, and leave the docs alone")
	flag.BoolVar(&o.runs, "runs", false, "also print each run's errors")
	flag.IntVar(&o.kernelSteps, "kernel-steps", 4, "steps of the fit to the tables, which starts from the values last written")
	flag.IntVar(&o.runSteps, "run-steps", 3, "the same for the fit to the runs")
	flag.Parse()
	if o.check {
		o = options{check: true}
	}
	if err := run(o); err != nil {
		log.Fatal(err)
	}
}

func run(o options) error {
	s, err := newStudy(".")
	if err != nil {
		return err
	}
	for _, stage := range []struct {
		name string
		run  func() error
	}{
		{"fitting to the tables", func() error { return s.fitKernels(o.kernelSteps) }},
		{"fitting to the runs", func() error { return s.fitRuns(o.runSteps) }},
		{"leaving out each source", s.leaveOut},
		{"scoring", func() error { return s.score(!o.quick) }},
	} {
		log.Println(stage.name)
		if err := stage.run(); err != nil {
			return fmt.Errorf("%s: %w", stage.name, err)
		}
	}
	tables, err := s.tables(o.quick)
	if err != nil {
		return err
	}
	if o.check {
		return s.checkDocs(tables)
	}
	for _, t := range tables {
		fmt.Println(t.text)
	}
	if o.runs {
		fmt.Print(s.runTable())
	}
	if o.write {
		if err := s.writeConstants(); err != nil {
			return err
		}
	}
	if o.write && !o.quick {
		return s.writeDocs(tables)
	}
	return nil
}
