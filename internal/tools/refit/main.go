// Fit moves the constants in priors.csv to suit the published runs, and scores the result: on the
// runs it was fitted to, and on each source with the constants fitted again without that source.
// It prints the tables of docs/accuracy.md. From the repository's root:
//
//	go run ./internal/tools/refit [-write] [-keep] [-runs]
package main

import (
	"flag"
	"fmt"
	"log"
)

func main() {
	write := flag.Bool("write", false, "update the table of constants, the errors that reports state, and the tables and plot in the docs")
	keep := flag.Bool("keep", false, "fit nothing: score the constants in use, and those last fitted without each source")
	each := flag.Bool("runs", false, "also print each run's errors")
	flag.Parse()
	if err := run(*write, *keep, *each); err != nil {
		log.Fatal(err)
	}
}

func run(write, keep, each bool) error {
	s, err := newStudy(".")
	if err != nil {
		return err
	}
	if err := s.compilePriors(); err != nil {
		return err
	}
	if !keep {
		if err := s.fit(); err != nil {
			return err
		}
	}
	if err := s.compileFitted(); err != nil {
		return err
	}
	if err := s.compileLeftOut(); err != nil {
		return err
	}
	tables, err := s.tables()
	if err != nil {
		return err
	}
	for _, t := range tables {
		fmt.Println(t.text)
	}
	if each {
		fmt.Print(s.runTable())
	}
	if !write {
		return nil
	}
	return s.write(tables)
}
