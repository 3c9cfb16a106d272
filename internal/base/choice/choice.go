// Package choice is the table of what can be changed in a job without changing what it trains.
//
// The planner's local search walks the neighbours of the passes' rows, advise those of every
// row, ablate turns rows on one at a time, and the viewer's what-if lists their values.
package choice

import (
	"reflect"
	"slices"
	"strings"

	"github.com/pipec-dev/pipec/ir/spec"
)

// Scope says who makes a choice.
type Scope uint8

// The scopes.
const (
	Pass    Scope = iota // the planner, unless the job does
	Size                 // the job or a search: how the work is divided
	Setting              // the job alone
)

// Choice is a row of the table. Where a function takes a plan, that is a job with every auto resolved.
type Choice struct {
	Key   string
	Scope Scope
	// Value writes the job's value as a job file would, or in a few words where that would be long.
	Value func(job *spec.Job) string
	// Values lists the usual ones. It is nil where only the neighbours are worth offering.
	Values func(job *spec.Job) []string
	// Neighbours lists the values that are one step from the plan's.
	Neighbours func(plan *spec.Job) []Change
	// Copy gives one job the value of another. Every pass has it.
	Copy func(to, from *spec.Job)

	// Of a pass: what auto looks for, and the passes whose fixed values would hold it back.
	AutoWhy string
	Frees   []string

	// Of a row that ablate adds: its name there, how to turn it off, and what the plan's value does.
	Step  string
	Off   func(job *spec.Job)
	Words func(plan *spec.Job) string

	applies func(job *spec.Job) bool // nil for every job
}

// Change is another value for a key.
type Change struct {
	Set   []string            // as --set takes them: the change itself, and then what must follow from it
	Why   string              // what it trades, in one sentence
	Apply func(job *spec.Job) // makes the change without loading the job again; every pass has it
}

// Table has the rows in the order in which ablate adds them, which is that of Table 5 of arXiv 2505.04519.
var Table = slices.Concat(passes, sizes, settings)

// For returns the rows that have something to act on in a job.
func For(job *spec.Job) (rows []*Choice) {
	for _, c := range Table {
		if c.applies == nil || c.applies(job) {
			rows = append(rows, c)
		}
	}
	return rows
}

// Named returns the row of a key, or nil.
func Named(key string) *Choice {
	if i := slices.IndexFunc(Table, func(c *Choice) bool { return c.Key == key }); i >= 0 {
		return Table[i]
	}
	return nil
}

// Auto reports whether a job leaves c to the planner.
func (c *Choice) Auto(job *spec.Job) bool { return c.Scope == Pass && c.Value(job) == "auto" }

// Name is c's key without its section.
func (c *Choice) Name() string {
	_, name, _ := strings.Cut(c.Key, ".")
	return name
}

// Difference says in a few words how two plans differ in c, as in "tp 8 → 4", and whether they do.
func (c *Choice) Difference(before, after *spec.Job) (words string, differs bool) {
	from, to := c.Value(before), c.Value(after)
	if from != to {
		return c.Name() + " " + from + " → " + to, true
	}
	if c.Copy == nil {
		return c.Name() + " " + to, false
	}
	var a, b spec.Job // Value puts a layout, or rules by layer, in a few words
	c.Copy(&a, before)
	c.Copy(&b, after)
	return c.Name() + " chosen anew", (to == byLayer || to == aLayout && before.Stages() == after.Stages()) && !reflect.DeepEqual(a.Passes, b.Passes)
}

func hasExperts(job *spec.Job) bool { return job.Model.MoE != nil }

func pick[T any](yes bool, a, b T) T {
	if yes {
		return a
	}
	return b
}
