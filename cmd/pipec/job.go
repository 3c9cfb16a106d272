package main

import (
	"github.com/pipec-dev/pipec/internal/study/input"
	"github.com/pipec-dev/pipec/ir/spec"
)

// loadJob reads the job that a command was given, with its --set values.
func loadJob(path string, sets []string) (*spec.Job, error) { return input.Job(path, sets) }

// open reads a job, an output folder or a trace as a timeline.
func (c *call) open(path string, sets []string) (*input.Input, error) {
	return untilInterrupt(c, func() (*input.Input, error) { return input.Open(c.ctx, []string{path}, sets) })
}
