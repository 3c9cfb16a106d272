package framework

import (
	"slices"
	"strings"

	"github.com/pipec-dev/pipec/ir/spec"
)

// Constraint is what a job's framework leaves the planner to choose from. The zero value allows everything.
type Constraint struct {
	row
	given []string // the keys to which the framework objects before anything is chosen
}

// Constrain returns the constraint of job.Framework on the passes that job leaves on auto.
func Constrain(job *spec.Job) Constraint {
	v := newView(job.Framework, job)
	v.passesOnly = true
	c := Constraint{row: v.row}
	for l := range v.broken() {
		c.given = append(c.given, l.key)
	}
	if slices.Contains(c.given, "passes.schedule") { // under a schedule that it cannot run, nothing else is held to it
		return Constraint{}
	}
	return c
}

// Free reports whether everything is allowed.
func (c Constraint) Free() bool { return c.id == 0 }

// PerStage reports whether each stage may recompute a count of its first layers that is its own.
// Otherwise, unless the constraint is free, the rules must keep to a Pattern.
func (c Constraint) PerStage() bool { return c.Free() || c.perStage }

// Allows reports whether the framework runs the passes of trial, which is the job with some more of them
// chosen. What it objects to in the job's own choices does not count.
func (c Constraint) Allows(trial *spec.Job) bool {
	if c.Free() {
		return true
	}
	v := newView(c.name, trial)
	v.passesOnly = true
	for l := range v.broken() {
		if !slices.Contains(c.given, l.key) {
			return false
		}
	}
	return true
}

func isPass(key string) bool { return strings.HasPrefix(key, "passes.") }
