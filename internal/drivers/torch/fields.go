package torch

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/framework"
	"github.com/pipec-dev/pipec/internal/drivers/launch"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/schedule"
)

// field is one of torchtitan's config, by its dotted key, with its value in JSON or as a call.
type field struct{ key, value string }

func set(key string, value any) field { return field{key, fmt.Sprint(value)} }

func asFlags(fields []field) (flags [][]string) {
	for _, f := range fields {
		flags = append(flags, []string{f.key + "=" + f.value})
	}
	return flags
}

// The classes of activation checkpoint.
const (
	fullAC      = "FullAC.Config()"
	selectiveAC = "SelectiveAC.Config()"
)

func checkpoint(job *spec.Job) string {
	switch recompute, _ := framework.PatternOf(job, job.Passes.Recompute.Value); {
	case recompute.Full != 0:
		return fullAC
	case recompute.Modules&spec.ByOp != 0:
		return selectiveAC
	}
	return "null"
}

// planFields returns the fields that say a plan. Without a CSV, the named schedule gives the order.
func planFields(job *spec.Job, name, csv string) []field {
	par, tr, shards, reshard := &job.Parallel, &job.Training, shardDegree(job), "never"
	if par.ZeRO == 3 && job.Reshards() {
		reshard = "always"
	}
	fields := []field{
		set("training.num_tokens_per_microbatch_per_dp_rank", tr.MicroBatch*tr.Seq),
		set(section+"tensor_parallel_degree", par.TP),
		set(section+"enable_sequence_parallel", par.SequenceParallel || par.TP == 1),
		set(section+"context_parallel_degree", par.CP),
		set(section+"expert_parallel_degree", par.ExpertRanks()),
		set(section+"data_parallel_shard_degree", shards),
		set(section+"data_parallel_replicate_degree", par.DP/shards),
		set(section+"fsdp_reshard_after_forward", strconv.Quote(reshard)),
		set(section+"pipeline_parallel_degree", par.PP),
	}
	if par.PP > 1 {
		fields = append(fields,
			set(section+"num_pp_microbatches", job.Microbatches()),
			set(section+"module_fqns_per_model_part", "["+strings.Join(modules(framework.Layout(job)), ", ")+"]"),
			set(section+"pipeline_parallel_layers_per_stage", "null"),
			set(section+"pipeline_parallel_schedule_csv", strconv.QuoteToASCII(csv)),
			set(section+"pipeline_parallel_schedule", strconv.Quote(name)))
	}
	return append(fields,
		set("training.disable_cuda_graphs", job.Software.Graphs == 0), // they are on by default, and refuse a pipeline and the usual dispatchers
		set("compile.enable_async_tensor_parallel", job.Passes.Overlap.Value.TP && par.TP > 1),
		set("activation_checkpoint", checkpoint(job)))
}

// trainingFields returns the batch, the numerics and the kernels.
func trainingFields(job *spec.Job) []field {
	tr, weights := &job.Training, "float32"
	if tr.Optimizer.Master == "none" {
		weights = "bfloat16"
	}
	fields := []field{
		set("training.max_context_length", tr.Seq),
		set("training.num_tokens_per_train_step", tr.GlobalBatch*tr.Seq),
		set("training.dtype", strconv.Quote(weights)),
		set("training.enable_cpu_offload", tr.Optimizer.Offload),
		set("compile.enable", job.Software.Compile),
		set("debug.deterministic", job.Software.Deterministic),
	}
	if tr.Optimizer.StateDType == "bf16" && tr.Optimizer.Master != "none" {
		fields = append(fields, set("optimizer.implementation", `"fused_opt_states_bf16"`))
	}
	return fields
}

// classes names PyTorch's class for each kind of schedule that it has.
var classes = map[schedule.Kind]string{
	"1f1b": "1F1B", "gpipe": "GPipe", "interleaved": "Interleaved1F1B", "looped-bfs": "LoopedBFS",
	"interleaved-zb": "InterleavedZeroBubble", "zb-v": "ZBVZeroBubble", "dualpipe-v": "DualPipeV",
}

// NeedsCSV reports whether a plan's order is none that PyTorch builds itself.
func NeedsCSV(job *spec.Job) bool {
	kind, shape := framework.Kind(job)
	return job.Parallel.PP > 1 && (classes[kind] == "" || schedule.PyTorch.Accepts(kind, shape) != nil || shape.Group != 0)
}

// patch returns a plan's fields as a saved config or a TOML file has them.
func patch(l *launch.Launch, p launch.Plan) ([][]string, error) {
	job := p.Job
	kind, _ := framework.Kind(job)
	name, csv := classes[kind], ""
	if NeedsCSV(job) && p.Order != nil {
		name, csv = placingSchedule(p.Order), p.CSV
	}
	fields := append(planFields(job, name, csv), trainingFields(job)...)
	if l.Kind == launch.TOML {
		return asFlags(older(fields, job)), nil
	}
	// A saved config names no class, and has a field that only that class has.
	saved := map[string]string{fullAC: `{"preserve_rng_state": true}`, selectiveAC: `{"force_recompute_mm_shapes_by_fqns": ["moe.router.gate"]}`}
	for i, f := range fields {
		fields[i].value = cmp.Or(saved[f.value], f.value)
	}
	return asFlags(fields), nil
}

// older gives fields the form that they had in torchtitan's TOML files, which count batches in sequences.
func older(fields []field, job *spec.Job) []field {
	tr, local := &job.Training, job.Training.MicroBatch
	fields = slices.DeleteFunc(fields, func(f field) bool {
		return strings.Contains(f.key, "num_") || strings.Contains(f.key, "cuda_graphs") || strings.Contains(f.key, "_tensor_parallel") ||
			f.key == "activation_checkpoint" || f.key == "training.max_context_length" || f.key == section+"enable_sequence_parallel"
	})
	for i := range fields {
		fields[i].value = strings.ReplaceAll(fields[i].value, "lm_head", "output")
	}
	if job.Parallel.PP > 1 {
		local *= job.Microbatches()
		fields = append(fields, set(section+"pipeline_parallel_microbatch_size", tr.MicroBatch))
	}
	mode := cmp.Or(map[string]string{fullAC: "full", selectiveAC: "selective"}[checkpoint(job)], "none")
	if mode == "selective" {
		fields = append(fields, set("activation_checkpoint.selective_ac_option", `"op"`))
	}
	batch := tr.GlobalBatch
	if batch == local*job.Parallel.DP {
		batch = -1 // the default: no accumulation
	}
	return append(fields, set("training.seq_len", tr.Seq), set("training.local_batch_size", local), set("training.global_batch_size", batch),
		set(section+"enable_async_tensor_parallel", job.Passes.Overlap.Value.TP && job.Parallel.TP > 1), set("activation_checkpoint.mode", strconv.Quote(mode)))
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

// shardDegree is how many of the data-parallel replicas share one copy of the weights. Without ZeRO it is
// the fewest that hold all experts, as torchtitan deals those over its shard, context and tensor ranks.
func shardDegree(job *spec.Job) int {
	par, shards := &job.Parallel, 1
	if par.ZeRO > 0 {
		return par.DP / par.Replicas()
	}
	for shards < par.DP && (par.DP%shards != 0 || job.Model.MoE != nil && shards*par.CP*par.TP%par.ExpertRanks() != 0) {
		shards++
	}
	return shards
}

// placingSchedule returns a name that makes torchtitan place the stages as s does, or "".
// Beside a CSV, the name decides nothing else.
func placingSchedule(s *schedule.Schedule) string {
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
