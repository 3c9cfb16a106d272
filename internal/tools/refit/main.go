// Refit fits all of the cost model's constants: the silicon's to the tables of kernels and collectives,
// and then the rest to the measured runs. It scores the result on those runs, and on each source with
// that source left out of the fit, and prints the tables of docs/accuracy.md. From the repository's root:
//
//	go run ./internal/tools/refit -write
package main

import (
	"flag"
	"fmt"
	"log"
)

type options struct {
	write, quick, runs    bool
	kernelSteps, runSteps int
}

func main() {
	var o options
	flag.BoolVar(&o.write, "write", false, "update the constants, the errors that ranges rest on, and the tables and plot in the docs")
	flag.BoolVar(&o.quick, "quick", false, "score with the planner's fast path in place of the replay, and leave the docs alone")
	flag.BoolVar(&o.runs, "runs", false, "also print each run's errors")
	flag.IntVar(&o.kernelSteps, "kernel-steps", 4, "steps of the fit to the tables, which starts from the values last written")
	flag.IntVar(&o.runSteps, "run-steps", 3, "the same for the fit to the runs")
	flag.Parse()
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
		{"replaying the runs", s.replay},
		{"fitting to the runs", func() error { return s.fitRuns(o.runSteps) }},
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
