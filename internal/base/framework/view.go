package framework

import (
	"errors"
	"slices"
	"strings"

	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/schedule"
)

// view is a job as one framework sees it, with the facts that several rules ask for.
// A pass that is still auto has its zero value here.
type view struct {
	*spec.Job
	row
	release    string // of the framework, as year and month; empty for the newest
	passesOnly bool   // only the rules of the planner's choices are asked

	kind               schedule.Kind
	shape              schedule.Shape
	layout             spec.Layout
	moe                bool
	dispatch           string // empty if there is nothing to dispatch
	overlap            spec.Overlap
	recompute, swap    Pattern
	patterned, swapped bool // recompute and swap keep to their patterns
}

func newView(name string, job *spec.Job) *view {
	v := &view{Job: job, row: find(name), moe: job.Model.MoE != nil, patterned: true, swapped: true}
	if v.id == 0 {
		return v
	}
	if job.Software.Framework() == name {
		v.release = string(job.Software.Release)
	}
	p := &job.Passes
	v.kind, v.shape = Kind(job)
	v.layout = Layout(job)
	if v.moe && p.Dispatch.Set {
		v.dispatch = p.Dispatch.Value
	}
	if p.Overlap.Set {
		v.overlap = p.Overlap.Value
	}
	if p.Recompute.Set {
		v.recompute, v.patterned = PatternOf(job, p.Recompute.Value)
	}
	if p.Swap.Set {
		v.swap, v.swapped = PatternOf(job, p.Swap.Value)
	}
	return v
}

// asks reports whether the rules of a key count. A Megatron launch with a layer spec of its own builds whatever model it says.
func (v *view) asks(key string) bool {
	if v.passesOnly {
		return isPass(key)
	}
	return v.id != megatron || !strings.HasPrefix(key, "model.") || !v.passes("--spec")
}

// placeholders are the figures that a reason may name.
var placeholders = map[string]func(*view) any{
	"{pp}":           func(v *view) any { return v.Parallel.PP },
	"{2pp}":          func(v *view) any { return 2 * v.Parallel.PP },
	"{microbatches}": func(v *view) any { return v.Microbatches() },
	"{dispatch}":     func(v *view) any { return v.dispatch },
	"{order}":        func(v *view) any { return v.Cluster.Placement.Order },
	"{dtype}":        func(v *view) any { return v.Training.DType },
	"{checkpointed}": func(v *view) any { return v.recompute.Modules & checkpointed },
	"{commits}":      func(v *view) any { return v.commits },
	"{flag faults}":  func(v *view) any { return v.flagFaults() },
	"{dense slots}":  func(v *view) any { dense, _ := v.denseSlots(); return dense },
	"{rank slots}":   func(v *view) any { _, slots := v.denseSlots(); return slots / v.Parallel.PP },
	"{other mixer}":  func(v *view) any { return otherMixer(&v.Model) },
	"{refusal}":      func(v *view) any { return v.scheduleRefusal() },
}

// checkpointed are the modules that Megatron recomputes by the mechanism that it uses for whole layers.
const checkpointed = spec.Attention | spec.MLP | spec.Experts

func (v *view) recomputes(m spec.Modules) bool { return v.recompute.Modules&m != 0 }

func (v *view) swaps(m spec.Modules) bool { return v.swap.Modules&m != 0 }

func (v *view) dispatches(names ...string) bool { return slices.Contains(names, v.dispatch) }

// weaves reports whether forwards overlap with backwards, by the schedule or by the overlap.
func (v *view) weaves() bool { return v.overlap.FB || v.kind == schedule.InterleavedFB }

// unwoven reports whether the job is known not to weave.
func (v *view) unwoven() bool { return v.Passes.Overlap.Set && !v.weaves() }

// splitsAlone reports whether the job splits the backward, and is known not to weave.
func (v *view) splitsAlone() bool {
	split := v.Passes.SplitBackward
	return split.Set && split.Value && (v.Passes.Overlap.Set && !v.overlap.FB || v.kind != "" && !v.kind.Pairs())
}

// megatronSchedule reports whether the schedule is one of Megatron's three.
func (v *view) megatronSchedule() bool { return schedule.Megatron.Has(v.kind) }

// scheduleRefusal returns why the framework does not run a schedule that it has at the job's size, or "".
func (v *view) scheduleRefusal() string {
	var err error
	if s := v.Passes.Schedule; v.id == torch && s.Set && s.Value.Order != nil && v.kind != schedule.DualPipe {
		err = schedule.PyTorch.Runs(s.Value.Order)
	} else if v.id != torch && v.megatronSchedule() {
		err = schedule.Megatron.Accepts(v.kind, v.shape)
	}
	if refusal, ok := errors.AsType[*schedule.Refusal](err); ok {
		return refusal.Error()[len(refusal.Framework)+1:]
	} else if err != nil {
		return "refuses the schedule: " + err.Error()
	}
	return ""
}

// mtpStage is the stage that holds the MTP layers, or -1.
func (v *view) mtpStage() int {
	return slices.IndexFunc(v.layout, func(s spec.Stage) bool { return s.MTP > 0 })
}

// mtpBeforeLast reports whether MTP is in another stage than the head.
func (v *view) mtpBeforeLast() bool { return v.mtpStage() >= 0 && v.mtpStage() < len(v.layout)-1 }

// slides reports whether some layer's attention has a sliding window.
func (v *view) slides() bool {
	return v.Model.Window > 1 && v.Model.Window < v.Training.Seq && !v.Model.WindowChunked
}

// groupsExperts reports whether the framework has the grouped matmul for the job's device and data type.
func (v *view) groupsExperts() bool { return GroupsExperts(v.name, v.Job) }

// GroupsExperts reports whether Megatron-LM or MindSpeed takes --moe-grouped-gemm for a job.
func GroupsExperts(name string, job *spec.Job) bool {
	if name == "mindspeed" {
		return job.Training.DType != "fp16"
	}
	return job.Cluster.Device.Family != "volta"
}

// whenWoven returns a limit on weaving twice, since either of two keys may be what asks for the weave.
func whenWoven(l limit) []limit {
	bySchedule, byOverlap := l, l
	bySchedule.key, bySchedule.when = "passes.schedule", func(v *view) bool { return v.kind == schedule.InterleavedFB && l.when(v) }
	byOverlap.key, byOverlap.when = "passes.overlap", func(v *view) bool { return v.overlap.FB && v.kind != schedule.InterleavedFB && l.when(v) }
	return []limit{bySchedule, byOverlap}
}
