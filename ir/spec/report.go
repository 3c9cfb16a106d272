package spec

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/pipec-dev/pipec/internal/base/finding"
	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/base/tree"
)

// Diagnostic is an error in a job: its place, the dotted Key at fault, and a way out.
// Loading reports all of a job's errors together, and errors.As finds the first.
type Diagnostic = text.Diagnostic

// maxErrors is where the work on a hopeless file stops.
const maxErrors = 100

// reporter gathers what loading or checking a job finds.
type reporter struct {
	job      *Job
	errs     text.Diagnostics
	findings finding.List
}

func (r *reporter) add(key string, build func() *Diagnostic) {
	if len(r.errs) <= maxErrors {
		d := build()
		d.Key = key
		r.errs = append(r.errs, d)
	}
}

func (r *reporter) errorf(key, hint, format string, args ...any) {
	if len(r.errs) <= maxErrors {
		r.errs = append(r.errs, r.job.diagnose(key, hint, format, args...))
	}
}

// warnf adds a finding, which the job gets once it has loaded.
func (r *reporter) warnf(id, format string, args ...any) *Finding {
	return r.findings.Addf(id, format, args...)
}

// noEffect warns that a key changes nothing in this job, and why.
func (r *reporter) noEffect(key, why string) {
	r.warnf("no-effect", "%s has no effect%s", key, why).About(key).Mend(key + "=null")
}

// Finding is a warning as a value: an id, the key that it is about, and the settings that mend it.
type Finding = finding.Finding

// Warn adds findings to the job, and their texts to Warnings.
func (j *Job) Warn(findings ...Finding) {
	all := finding.List(j.Findings())
	all.Add(findings...)
	j.findings, j.Warnings = all, all.Texts()
}

// Findings returns Warnings as values. One that was added as text alone has the id note.
func (j *Job) Findings() []Finding {
	list := make([]Finding, len(j.Warnings))
	for i, w := range j.Warnings {
		list[i] = Finding{ID: "note", Text: w}
		if k := slices.IndexFunc(j.findings, func(f Finding) bool { return f.Text == w }); k >= 0 {
			list[i] = j.findings[k]
		}
	}
	return list
}

func (r *reporter) inferf(key string, value any, origin string) {
	r.job.Inferred = append(r.job.Inferred, fmt.Sprintf("%s %v (%s)", key, value, origin))
}

func (r *reporter) given(key string) bool { return r.job.Given(key) }

// Given reports whether the file, a preset that it names or a setting gave a dotted
// key a value other than auto.
func (j *Job) Given(key string) bool {
	if j.origin == nil {
		return false
	}
	n := j.origin.nodes[key]
	return n != nil && !n.Is("auto")
}

// Errorf returns a *Diagnostic that points at a dotted key's value, or at its section
// if the file leaves the key out. The hint is the way out, in whole sentences.
func (j *Job) Errorf(key, hint, format string, args ...any) error {
	return j.diagnose(key, hint, format, args...)
}

func (j *Job) diagnose(key, hint, format string, args ...any) *Diagnostic {
	n := &tree.Node{}
	if j.origin != nil {
		n.Source = j.origin.root.Source
		for k := key; k != ""; k, _, _ = cutLast(k) {
			if found := j.origin.nodes[k]; found != nil {
				n = found
				break
			}
		}
	}
	d := n.Errorf(hint, format, args...)
	d.Key = key
	return d
}

// blame returns the key to point at among those that disagree: one that a setting
// changed, or else the first that the file gives.
func (r *reporter) blame(keys ...string) string {
	for _, key := range keys {
		if r.given(key) && isSetting(r.job.origin.nodes[key]) {
			return key
		}
	}
	for _, key := range keys {
		if r.given(key) {
			return key
		}
	}
	return keys[0]
}

func isSetting(n *tree.Node) bool { return n.Source != nil && n.Source.Data == nil }

// nearest returns the closest values below and above n, up to most, that work.
func nearest(n, most int, works func(int) bool) []int {
	const reach = 1 << 13
	var found []int
	for v := min(n-1, most); v >= max(1, n-reach) && found == nil; v-- {
		if works(v) {
			found = append(found, v)
		}
	}
	for v := n + 1; v <= min(most, n+reach); v++ {
		if works(v) {
			return append(found, v)
		}
	}
	return found
}

// multiples returns the positive multiples of step on either side of n.
func multiples(n, step int) []int {
	below := n / step * step
	if below == 0 {
		return []int{step}
	}
	return []int{below, below + step}
}

// offer words a list of values that work, or returns "" if there are none.
func offer(one, many string, values []int) string {
	switch len(values) {
	case 0:
		return ""
	case 1:
		return "The nearest " + one + " that works is " + strconv.Itoa(values[0]) + "."
	}
	return fmt.Sprintf("The nearest %s that work are %d and %d.", many, values[0], values[1])
}

func offerKey(key string, values []int) string { return offer(key, "values of "+key, values) }
