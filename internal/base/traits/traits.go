// Package traits describes a job in the few words on which the cost model's constants depend,
// and matches them against the conditions in its tables.
package traits

import (
	"slices"
	"strings"

	"github.com/pipec-dev/pipec/ir/spec"
)

// Set is the words that hold of a job.
type Set []string

// Of returns a job's device family, software, attention kernel and recipe, and the switches that are on.
func Of(job *spec.Job) Set {
	s := &job.Software
	set := Set{job.Cluster.Device.Family, s.Name, s.Attention, job.Recipe()}
	for _, t := range [...]struct {
		word  string
		holds bool
	}{
		{"compile", s.Compile},
		{"eager", !s.Compile},
		{"deterministic", s.Deterministic},
		{"dropout", job.Training.Dropout},
		{"quantized", job.Recipe() != ""},
		// Its norms and activations are lines of PyTorch, each of which is a kernel.
		{"plain", !s.Compile && (s.Name == "torchtitan" || s.Name == "pytorch" && !job.Training.FusedKernels)},
		{"unfused", !job.Training.FusedKernels},
	} {
		if t.holds {
			set = append(set, t.word)
		}
	}
	return set
}

// Meets reports whether the set has every word of a condition, such as "flash2 hopper|blackwell",
// where a bar parts alternatives. The empty condition always holds.
func (s Set) Meets(condition string) bool {
	for term := range strings.FieldsSeq(condition) {
		found := false
		for word := range strings.SplitSeq(term, "|") {
			found = found || slices.Contains(s, word)
		}
		if !found {
			return false
		}
	}
	return true
}
