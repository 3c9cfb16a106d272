// Package torch exports a plan to PyTorch's pipeline runtime and to torchtitan.
// What it says of them holds for PyTorch 2.14 and torchtitan b5bcd76.
package torch

import (
	"slices"

	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/schedule"
)

// Obstacles lists the choices of a resolved job that PyTorch with torchtitan cannot carry
// out, each with the setting that removes it. It is empty if they run the plan as it was timed.
func Obstacles(job *spec.Job, s *schedule.Schedule) []string {
	var found []string
	if err := schedule.PyTorch.Runs(s); err != nil {
		found = append(found, err.Error()+" (choose another passes.schedule)")
	}
	p := &job.Passes
	_, uniform := recomputed(job)
	return append(found, those(
		remark{p.Overlap.Value.FB && has(s, func(a schedule.Action) bool { return a.Paired }),
			"PyTorch runs the halves of a pair one after the other, unless you register a function for OVERLAP_F_B (leave fb out of passes.overlap)"},
		remark{!uniform, "torchtitan recomputes every layer whole or none, and not a list of modules (set passes.recompute to full or none)"},
		remark{slices.ContainsFunc(p.Swap.Value, func(m spec.Modules) bool { return m != 0 }),
			"torchtitan does not swap activations to the host (set passes.swap to none)"},
		remark{job.Model.MoE != nil && job.Parallel.ExpertRanks() > 1 && (p.Dispatch.Value == "hierarchical" || p.Dispatch.Value == "allgather"),
			"torchtitan has no " + p.Dispatch.Value + " dispatcher (set passes.dispatch to alltoall or deepep)"},
		remark{job.Training.OptimizerSync == "post-validate",
			"torchtitan's ranks wait for each other at the optimizer step (set training.optimizer_sync to barrier)"},
	)...)
}

// Caveats lists what else a user should know before the run. No choice of passes removes these.
func Caveats(job *spec.Job, s *schedule.Schedule) []string {
	piped, par := len(s.Ranks) > 1, &job.Parallel
	splits := has(s, func(a schedule.Action) bool { return a.Phase == schedule.Dw })
	full, _ := recomputed(job)
	return those(
		remark{piped && titanSchedule(s) == "", "torchtitan places stages only in a loop or a V of two, so this order needs build_schedule"},
		remark{piped && job.Model.TiedEmbeddings, "torchtitan refuses tied embeddings in a pipeline"},
		remark{piped && job.Model.MTPLayers > 0, "torchtitan refuses MTP layers in a pipeline, so they have no module here"},
		remark{job.Model.MoE != nil && par.ETP > 1, "torchtitan does not split an expert's matrices, as parallel.etp above 1 does"},
		remark{job.Model.MoE != nil && job.Passes.Dispatch.Value == "deepep", "choose DeepEP in torchtitan's model configuration"},
		remark{par.ZeRO == 1 && par.DP > 1, "torchtitan has no ZeRO-1; FSDP without resharding is the nearest"},
		remark{job.Training.DType != "bf16", "torchtitan trains in bf16; the settings here do not switch it to " + job.Training.DType},
		remark{job.Training.Optimizer.Offload, "the settings here leave the optimizer's state on the device, and the job offloads it"},
		remark{!slices.Contains([]string{"", "fp32"}, job.Training.Optimizer.StateDType),
			"the settings here do not switch the optimizer's moments to " + job.Training.Optimizer.StateDType},
		remark{job.Model.MoE != nil && job.Training.Routing.Capacity > 0, "the settings here drop no tokens, and the job gives its experts a capacity"},
		remark{par.CP > 1 && par.CPExchange == "alltoall", "the settings here do not switch context parallelism to an all-to-all of heads"},
		remark{splits, "on stage 0, PyTorch does nothing for I and the whole backward for W, so that stage holds its activations until W"},
		remark{splits, "PyTorch's own split-backward schedules refuse torch.compile; a CSV skips that check, so leave it off"},
		remark{splits && full, "split backwards with recompute have run far slower in torchtitan than either alone (its issue 773)"},
	)
}

// remark is a sentence and whether it applies.
type remark struct {
	applies bool
	text    string
}

func those(remarks ...remark) []string {
	var texts []string
	for _, r := range remarks {
		if r.applies {
			texts = append(texts, r.text)
		}
	}
	return texts
}

func has(s *schedule.Schedule, test func(schedule.Action) bool) bool {
	return slices.ContainsFunc(s.Ranks, func(order []schedule.Action) bool { return slices.ContainsFunc(order, test) })
}

// recomputed reports whether any layer recomputes, and whether all do so whole or none at all.
func recomputed(job *spec.Job) (some, uniform bool) {
	rules := job.Passes.Recompute.Value
	some = slices.ContainsFunc(rules, func(m spec.Modules) bool { return m != 0 })
	return some, !some || !slices.ContainsFunc(rules, func(m spec.Modules) bool { return m&spec.Full == 0 })
}

// titanSchedule returns a name that makes torchtitan place the stages as s does, or "".
// Beside a CSV, the name decides nothing else.
func titanSchedule(s *schedule.Schedule) string {
	switch chunks := s.Shape().Chunks; {
	case s.Placement == schedule.Loop && chunks == 1:
		return "1F1B"
	case s.Placement == schedule.Loop:
		return "Interleaved1F1B"
	case s.Placement == schedule.V && chunks == 2:
		return "ZBVZeroBubble"
	}
	return ""
}
