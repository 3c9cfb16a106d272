// Package framework holds, as data, what each training framework can run.
//
// The table of features says which framework has which setting, and since which release.
// The tables of limits say which combinations it refuses. The planner asks before it chooses,
// through a Constraint, and the report and every export ask afterwards, through Objections.
// The rows concern the commits in the table of frameworks, and each names its source there.
package framework

import (
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/pipec-dev/pipec/ir/spec"
)

// set is a set of frameworks.
type set uint8

const (
	megatron set = 1 << iota
	mindspeed
	mindformers
	torch

	megatronFamily = megatron | mindspeed
	all            = megatronFamily | mindformers | torch
)

type row struct {
	id          set
	name, title string
	commits     string // whose source the rules were read from
	settings    string // the file in which it lists what it has
	perStage    bool   // recompute may differ from stage to stage
}

var frameworks = []row{
	{id: megatron, name: "megatron", title: "Megatron-LM", commits: "Megatron-LM d98e8a6", settings: megatronArguments},
	{id: mindspeed, name: "mindspeed", title: "MindSpeed", commits: "MindSpeed 028de58 with MindSpeed-LLM c77308a", settings: "mindspeed_llm/features_manager/__init__.py"},
	{id: mindformers, name: "mindformers", title: "MindFormers", commits: "MindFormers 167a50d", settings: mindformersConfig, perStage: true},
	{id: torch, name: "torch", title: "PyTorch", commits: "PyTorch 2.14 and torchtitan b5bcd76", settings: "torchtitan/config/configs.py"},
}

// find returns the zero row, which has no limits, for any other name.
func find(name string) row {
	for _, f := range frameworks {
		if f.name == name {
			return f
		}
	}
	return row{}
}

// Names lists the frameworks as a job's framework key spells them.
var Names = func() (names []string) {
	for _, f := range frameworks {
		names = append(names, f.name)
	}
	return names
}()

// Title is a framework's name in prose.
func Title(name string) string { return find(name).title }

// Effect is what comes of launching a job that a framework objects to.
type Effect int

// The effects.
const (
	Refused    Effect = iota // it has no way to say the job, or stops before the first step ends
	OtherModel               // it trains a model that is not the job's
	OtherLayer               // its layer has more or fewer norms or biases, which a layer spec of the user's own mends
	OtherRun                 // it trains the job's model, but not as the plan was timed
)

// Objection is one thing in a job that a framework cannot run.
type Objection struct {
	Key    string // the dotted key at fault
	Reason string // completes a sentence that starts with the framework's Title
	Fix    string // the setting that removes it: the key back on auto, if it is a pass. It is empty if only another model or cluster would
	Flag   string // in place of a Fix: the flag of the job's launch that an export leaves out
	Effect Effect
	Source string // the place in the framework's code
}

// Objections returns why a framework cannot run a job; none for the name "any".
// A pass that is still auto raises none.
func Objections(name string, job *spec.Job) (found []Objection) {
	v := newView(name, job)
	for l := range v.broken() {
		found = append(found, Objection{Key: l.key, Reason: v.expand(l.reason), Fix: v.fix(l), Flag: l.flag, Effect: l.effect, Source: l.source})
	}
	return found
}

// Caveats lists what else a user should know before a framework runs a job. None of it stops the run.
func Caveats(name string, job *spec.Job) (found []string) {
	v := newView(name, job)
	for _, c := range caveats {
		if c.of&v.id != 0 && c.when(v) {
			found = append(found, v.expand(c.text))
		}
	}
	return found
}

// limit is a combination of settings that some frameworks do not run.
type limit struct {
	of     set
	key    string // the key at fault: one of passes, if the planner's choices decide whether the limit holds
	fix    string // the key's value that removes it; a pass needs none, since it goes back on auto
	flag   string // the launch's flag whose removal does
	when   func(*view) bool
	reason string // with the placeholders of view.expand
	effect Effect
	source string
}

var limits = slices.Concat(megatronFamilyLimits, megatronLimits, mindspeedLimits, mindformersLimits, torchLimits, modelLimits, mixerLimits, trainingLimits, launchLimits, clashLimits())

// caveat is a remark on the jobs that pass a test.
type caveat struct {
	of   set
	when func(*view) bool
	text string
}

var caveats = slices.Concat(megatronCaveats, torchCaveats)

// broken yields the features that the job uses and the framework lacks, and then the limits that it breaks.
func (v *view) broken() iter.Seq[*limit] {
	return func(yield func(*limit) bool) {
		if v.id == 0 {
			return
		}
		for i := range features {
			if f := &features[i]; !f.in(v.id, v.release) && v.asks(f.key) && f.usedBy(v) && !yield(f.lacking(&v.row)) {
				return
			}
		}
		for i := range limits {
			if l := &limits[i]; l.of&v.id != 0 && v.asks(l.key) && l.when(v) && !yield(l) {
				return
			}
		}
	}
}

func (v *view) fix(l *limit) string {
	switch {
	case l.fix != "":
		return l.key + "=" + l.fix
	case isPass(l.key):
		return l.key + "=auto"
	}
	return ""
}

// expand puts the job's figures into a reason.
func (v *view) expand(reason string) string {
	for name, value := range placeholders {
		if strings.Contains(reason, name) {
			reason = strings.ReplaceAll(reason, name, fmt.Sprint(value(v)))
		}
	}
	return reason
}
