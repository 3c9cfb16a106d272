package framework

import (
	"slices"
	"strings"

	"github.com/pipec-dev/pipec/ir/spec"
)

// Resolve returns the framework that a job is planned for. For auto it is that of the job's
// software, or "any" if an objection of that framework stands in the way.
func Resolve(job *spec.Job) string {
	if job.Framework != "auto" {
		return job.Framework
	}
	name := job.Software.Framework()
	if Blocked(name, job) {
		return "any"
	}
	return name
}

// Blocked reports whether some objection of a framework to a job Blocks.
func Blocked(name string, job *spec.Job) bool {
	return slices.ContainsFunc(Objections(name, job), Objection.Blocks)
}

// Blocks reports whether an objection rules the framework out for the job as it is. The others are small
// differences in the framework's own layers: no setting mends them, and a plan for it is still of use.
func (o Objection) Blocks() bool { return o.Effect == Refused || o.Effect == OtherModel || o.Fix != "" }

// OfLaunch reports whether an objection is to the flags that a job came from, and not to its keys.
func (o Objection) OfLaunch() bool { return strings.HasPrefix(o.Key, "launch.") }
