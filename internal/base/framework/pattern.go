package framework

import (
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/schedule"
)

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
		} else if modules&^p.Modules != 0 {
			p.Modules |= modules & m.ModulesOf(layer)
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
		if modules&spec.Full != 0 && layer >= m.Layers || modules&spec.Full == 0 && modules != p.Modules && (modules^p.Modules)&m.ModulesOf(layer) != 0 {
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

// PadsWithEmptyLayers reports whether MindSpeed takes a job's layout as --noop-layers.
// Otherwise it needs a layout string.
func PadsWithEmptyLayers(job *spec.Job) bool {
	layout := Layout(job)
	each, empty, ok := Slots(layout)
	periodic := job.Model.Uses("delta_net", "sparse_reuse") // their periods count the empty layers
	if kind, _ := Kind(job); (kind == schedule.InterleavedFB || periodic) && len(layout) > 0 {
		return ok && empty == each-layout[len(layout)-1].Layers // all in the last stage
	}
	return ok
}

// Counts describes a module's rules by how many of each stage's first layers have it, and
// reports whether they keep to that shape. A layer that is recomputed whole has every module.
func Counts(job *spec.Job, rules spec.Rules, module spec.Modules) (counts []int, ok bool) {
	first, ok := 0, true
	for _, s := range Layout(job) {
		held, n := rules[min(first, len(rules)):min(first+s.Layers+s.MTP, len(rules))], 0
		for i, modules := range held {
			if modules&(module|spec.Full) != 0 {
				n, ok = i+1, ok && n == i
			}
		}
		counts, first = append(counts, n), first+len(held)
	}
	return counts, ok
}
