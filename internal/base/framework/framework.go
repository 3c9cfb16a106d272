// Package framework knows which plans Megatron-LM, MindSpeed and PyTorch can run.
//
// The rules are those of Megatron-LM d98e8a6, MindSpeed 028de58 with MindSpeed-LLM
// c77308a, and PyTorch 2.14. They concern the plan, not the model's architecture.
package framework

import (
	"fmt"

	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/schedule"
)

// Names lists the frameworks as a job's framework key spells them.
var Names = []string{"megatron", "mindspeed", "torch"}

// Title is a framework's name in prose.
func Title(name string) string {
	return map[string]string{"megatron": "Megatron-LM", "mindspeed": "MindSpeed", "torch": "PyTorch"}[name]
}

// Objection is one thing in a job that a framework cannot run.
type Objection struct {
	Key    string // the dotted key at fault
	Reason string // completes a sentence that starts with the framework's Title
	Fix    string // the setting that removes it: the key back on auto, if it is a pass
}

// Objections returns why a framework cannot run a job; none for the name "any".
// A pass that is still auto raises none, so a planner can try one choice at a time.
func Objections(name string, job *spec.Job) []Objection {
	c := review{Job: job}
	switch name {
	case "megatron":
		c.megatronFamily()
		c.megatron()
	case "mindspeed":
		c.megatronFamily()
		c.mindspeed()
	case "torch":
		c.torch()
	}
	return c.found
}

type review struct {
	*spec.Job
	found []Objection
}

// pass objects to one of the passes.
func (c *review) pass(name, format string, args ...any) {
	c.object("passes."+name, "auto", format, args...)
}

func (c *review) object(key, value, format string, args ...any) {
	c.found = append(c.found, Objection{Key: key, Reason: fmt.Sprintf(format, args...), Fix: key + "=" + value})
}

// Kind returns the kind and size of a job's schedule. It recognises an order that was
// given action by action, and the kind is empty if that fails or the schedule is auto.
func Kind(job *spec.Job) (schedule.Kind, schedule.Shape) {
	s, p := job.Passes.Schedule, &job.Parallel
	shape := schedule.Shape{Ranks: p.PP, Chunks: p.VPP, Microbatches: job.Microbatches(), Group: job.Passes.Group}
	switch {
	case !s.Set:
		return "", shape
	case s.Value.Order != nil && (s.Value.Kind == "" || s.Value.Kind == schedule.Auto):
		return s.Value.Order.Recognize()
	case s.Value.Kind == schedule.Interleaved && p.VPP == 1 && p.PP == 1:
		return schedule.OneFOneB, shape
	}
	return s.Value.Kind, shape
}

// Layout returns what each stage holds, or nil while the balance is auto.
func Layout(job *spec.Job) spec.Layout {
	switch b := job.Passes.Balance; {
	case !b.Set:
		return nil
	case len(b.Value.Layout) > 0:
		return b.Value.Layout
	}
	return spec.EvenLayout(&job.Model, job.Stages())
}

// Slots returns how many layer slots each stage needs if a layout is padded with
// empty layers, and how many of all the slots are empty. That form keeps MTP on the
// last stage, so ok is false if the layout does not.
func Slots(layout spec.Layout) (each, empty int, ok bool) {
	ok = true
	for i, s := range layout {
		each, empty = max(each, s.Layers), empty-s.Layers
		ok = ok && (s.MTP == 0 || i == len(layout)-1)
	}
	return each, empty + each*len(layout), ok
}

// Applicable returns the modules that a layer has.
func Applicable(m *spec.Model, layer int) spec.Modules {
	has := spec.Attention | spec.Norm | spec.Activation | spec.Full | spec.MLP
	if m.IsMoE(layer) {
		has ^= spec.MLP | spec.Experts | spec.Permute | spec.Probs
	}
	if m.MLA != nil {
		has |= spec.MLAKV | spec.MLAQKV
	}
	return has
}

// Pattern is rules in the only shape that flags can say: the first layers of each
// stage are recomputed whole, and all others have the same modules.
type Pattern struct {
	Full    int // layers in each stage; AllLayers includes MTP
	Modules spec.Modules
}

// AllLayers is the Full of a pattern that recomputes every layer.
const AllLayers = -1

// PatternOf describes rules by a pattern, and reports whether they keep to it.
func PatternOf(job *spec.Job, rules spec.Rules) (p Pattern, ok bool) {
	m, full := &job.Model, 0
	for layer, modules := range rules {
		if modules&spec.Full != 0 {
			full++
		} else {
			p.Modules |= modules & Applicable(m, layer)
		}
	}
	if full > 0 && full == len(rules) {
		return Pattern{Full: AllLayers}, true
	}
	recompute := job.Passes.Recompute.Value
	for layer, modules := range rules {
		if modules == 0 && layer < len(recompute) && recompute[layer]&spec.Full != 0 { // it has nothing to swap
			continue
		}
		if modules&spec.Full != 0 && layer >= m.Layers || modules&spec.Full == 0 && (modules^p.Modules)&Applicable(m, layer) != 0 {
			return p, false
		}
	}
	if full == 0 {
		return p, true
	}
	layout, first := Layout(job), 0
	for _, s := range layout {
		for i := 0; i < s.Layers && first+i < len(rules); i++ {
			if rules[first+i]&spec.Full != 0 {
				p.Full = max(p.Full, i+1)
			}
		}
		first += s.Layers
	}
	for _, s := range layout {
		full -= min(s.Layers, p.Full)
	}
	return p, full == 0 || layout == nil
}

func (c *review) hasExperts() bool { return c.Model.MoE != nil }

func (c *review) woven() bool { return c.Passes.Overlap.Set && c.Passes.Overlap.Value.FB }

// dispatch is the chosen dispatcher, or "" if it is auto or there is nothing to dispatch.
func (c *review) dispatch() string {
	if !c.hasExperts() || !c.Passes.Dispatch.Set {
		return ""
	}
	return c.Passes.Dispatch.Value
}

// rules objects to modules outside allowed, and to rules that flags cannot say.
func (c *review) rules(pass string, choice spec.Choice[spec.Rules], allowed spec.Modules) Pattern {
	if !choice.Set {
		return Pattern{}
	}
	p, ok := PatternOf(c.Job, choice.Value)
	if extra := p.Modules &^ allowed; extra != 0 {
		c.pass(pass, "cannot %s %s", pass, extra)
	} else if !ok {
		c.pass(pass, "cannot vary %s from layer to layer in this way", pass)
	}
	return p
}

// common holds for all three frameworks.
func (c *review) common() {
	if c.Training.OptimizerSync == "post-validate" {
		c.object("training.optimizer_sync", "barrier", "ends each step at a barrier, and has no post-validation")
	}
	if c.Passes.HostOrder.Set && c.Passes.HostOrder.Value && c.hasExperts() && c.Training.Routing.Capacity == 0 {
		c.pass("host_order", "has no flag that reorders kernels to cover a host sync")
	}
}

func (c *review) noPlacement() {
	if c.hasExperts() && c.Training.Routing.Placement == "balanced" {
		c.object("training.routing.placement", "contiguous", "does not move experts to even out devices")
	}
}
