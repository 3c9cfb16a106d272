// Package torch is the driver of PyTorch's pipeline runtime and of torchtitan.
package torch

import (
	_ "embed"
	"fmt"
	"strconv"
	"strings"
	"text/template"

	"github.com/pipec-dev/pipec/internal/base/framework"
	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/drivers/launch"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/schedule"
)

//go:embed plan.py.tmpl
var source string

func exportPlan(p launch.Plan) (*launch.Exported, error) {
	module, err := Export(p.Job, p.Order, p.CSV)
	return &launch.Exported{Text: module}, err
}

// Export returns a Python module with the settings that run a resolved job's plan: one function for
// torchtitan, and one for plain PyTorch. They load the order from csvPath, which the caller writes
// with s.WriteCSV. It is an error if PyTorch cannot load the order; other obstacles become comments.
func Export(job *spec.Job, s *schedule.Schedule, csvPath string) (string, error) {
	// The file that s was read from does not matter, since the order is written afresh.
	s = &schedule.Schedule{Kind: s.Kind, Placement: s.Placement, Stages: s.Stages, Microbatches: s.Microbatches, Ranks: s.Ranks}
	if err := schedule.PyTorch.Runs(s); err != nil {
		if s.Placement == schedule.Mirror {
			return "", fmt.Errorf("%w; dualpipe-v is the same order folded onto half the ranks, and PyTorch runs it", err)
		}
		return "", err
	}
	layout := job.Passes.Balance.Value.Layout
	if len(layout) != s.Stages {
		return "", fmt.Errorf("the job has a layout of %d stages, and its schedule has %d: compile it first", len(layout), s.Stages)
	}
	var held []string
	for r := range s.Ranks {
		held = append(held, strings.ReplaceAll(fmt.Sprint(s.Held(r)), " ", ", "))
	}
	var out strings.Builder
	err := template.Must(template.New("plan").Parse(source)).Execute(&out, map[string]any{
		"Name": text.Printable(job.Name), "Schedule": s, "CSV": strconv.QuoteToASCII(csvPath),
		"Obstacles": framework.Objections("torch", job), "Caveats": framework.Caveats("torch", job),
		"Modules": modules(layout), "Held": held, "Settings": settings(job, s),
	})
	return out.String(), err
}

// modules returns each stage's modules by torchtitan's names, as a Python list.
func modules(layout spec.Layout) []string {
	var lists []string
	layer := 0
	for _, stage := range layout {
		var names []string
		if stage.Embedding {
			names = append(names, `"tok_embeddings"`)
		}
		for range stage.Layers {
			names = append(names, fmt.Sprintf(`"layers.%d"`, layer))
			layer++
		}
		if stage.Head {
			names = append(names, `"norm"`, `"lm_head"`)
		}
		lists = append(lists, "["+strings.Join(names, ", ")+"]")
	}
	return lists
}

// settings returns the assignments to torchtitan's configuration, or none if it cannot place the stages.
func settings(job *spec.Job, s *schedule.Schedule) []string {
	name, par, tr := titanSchedule(s), &job.Parallel, &job.Training
	if name == "" && par.PP > 1 {
		return nil
	}
	var lines []string
	set := func(key string, value any) { lines = append(lines, fmt.Sprintf("config.%s = %v", key, value)) }
	pick := func(test bool, yes, no string) string { return map[bool]string{true: yes, false: no}[test] }
	set("training.max_context_length", tr.Seq)
	set("training.num_tokens_per_microbatch_per_dp_rank", tr.MicroBatch*tr.Seq)
	set("training.num_tokens_per_train_step", tr.GlobalBatch*tr.Seq)
	set("parallelism.tensor_parallel_degree", par.TP)
	set("parallelism.enable_sequence_parallel", pick(par.SequenceParallel, "True", "False"))
	set("parallelism.context_parallel_degree", par.CP)
	if job.Model.MoE != nil {
		set("parallelism.expert_parallel_degree", par.ExpertRanks())
	}
	shards := shardDegree(job)
	set("parallelism.data_parallel_shard_degree", shards)
	set("parallelism.data_parallel_replicate_degree", par.DP/shards)
	set("parallelism.fsdp_reshard_after_forward", pick(par.ZeRO == 3, `"always"`, `"never"`))
	set("parallelism.pipeline_parallel_degree", par.PP)
	if par.PP > 1 {
		set("parallelism.num_pp_microbatches", "MICROBATCHES")
		set("parallelism.module_fqns_per_model_part", "MODULES")
		set("parallelism.pipeline_parallel_layers_per_stage", "None")
		set("parallelism.pipeline_parallel_schedule_csv", "SCHEDULE_CSV")
		set("parallelism.pipeline_parallel_schedule", strconv.Quote(name)+"  # only places the stages")
		set("training.disable_cuda_graphs", "True  # they do not support a pipeline")
	}
	recompute, _ := framework.PatternOf(job, job.Passes.Recompute.Value)
	some := recompute.Full != 0
	set("activation_checkpoint", pick(some, "FullAC.Config()", "None"))
	if some {
		lines = append([]string{"from torchtitan.distributed.activation_checkpoint import FullAC\n"}, lines...)
	}
	return lines
}

// shardDegree is how many of the data-parallel replicas share one copy of the weights. Without ZeRO it is
// the fewest that hold all experts, as torchtitan deals those over its shard, context and tensor ranks.
func shardDegree(job *spec.Job) int {
	par, shards := &job.Parallel, 1
	for shards < par.DP && (par.ZeRO > 0 || par.DP%shards != 0 || job.Model.MoE != nil && shards*par.CP*par.TP%par.ExpertRanks() != 0) {
		shards++
	}
	return shards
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
