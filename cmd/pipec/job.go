package main

import (
	"github.com/pipec-dev/pipec/internal/megatron"
	"github.com/pipec-dev/pipec/ir/spec"
)

// loadJob reads the job that a command was given, with its --set values: a job file,
// or anything that pipec import takes.
func loadJob(path string, sets []string) (*spec.Job, error) {
	return megatron.Load(path, sets...)
}
