package main

import (
	"github.com/pipec-dev/pipec/internal/input"
	"github.com/pipec-dev/pipec/ir/spec"
)

// loadJob reads the job that a command was given, with its --set values.
func loadJob(path string, sets []string) (*spec.Job, error) { return input.Job(path, sets) }
