package swift

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/tree"
	"github.com/pipec-dev/pipec/internal/drivers/launch"
	"github.com/pipec-dev/pipec/internal/drivers/megatron"
	"github.com/pipec-dev/pipec/ir/spec"
)

// The arguments that an export writes. One with a value after it is written even
// where the plan has no flag for it, since ms-swift has it on by default.
var (
	runFlags = strings.Fields(`max_length global_batch_size packing mtp_num_layers fp16 fp8_format fp8_recipe fp8_param_gather fp4_format fp4_param_gather
		accumulate_allreduce_grads_in_fp32 attention_backend=auto gradient_accumulation_fusion cross_entropy_loss_fusion=false cross_entropy_fusion_impl
		moe_permute_fusion moe_grouped_gemm moe_expert_capacity_factor moe_pad_expert_input_to_capacity moe_router_load_balancing_type
		tuner_type lora_rank target_modules freeze_llm freeze_vit freeze_aligner freeze_parameters
		optimizer muon_tp_mode use_precision_aware_optimizer main_grads_dtype exp_avg_dtype exp_avg_sq_dtype optimizer_cpu_offload optimizer_offload_fraction`)
	planFlags = strings.Fields(`micro_batch_size tensor_model_parallel_size pipeline_model_parallel_size context_parallel_size cp_comm_type sequence_parallel
		expert_model_parallel_size expert_tensor_parallel_size moe_token_dispatcher_type moe_enable_deepep
		use_distributed_optimizer=false use_megatron_fsdp data_parallel_sharding_strategy
		virtual_pipeline_model_parallel_size pipeline_model_parallel_layout microbatch_group_size_per_vp_stage decoder_first_pipeline_num_layers
		decoder_last_pipeline_num_layers account_for_embedding_in_pipeline_split account_for_loss_in_pipeline_split
		overlap_p2p_comm tp_comm_overlap overlap_grad_reduce overlap_param_gather
		recompute_granularity=none recompute_method recompute_num_layers recompute_modules moe_layer_recompute megatron_extra_kwargs`)
)

// extras are the fields of Megatron Core's config that ms-swift has no flag for, and takes as JSON.
var extras = strings.Fields(`overlap_moe_expert_parallel_comm delay_wgrad_compute fine_grained_activation_offloading offload_modules
	moe_flex_dispatcher_backend cuda_graph_impl cuda_graph_modules deterministic_mode fp8_dot_product_attention`)

// inPlan reports whether an argument is one of the plan's.
func inPlan(name string) bool {
	return slices.ContainsFunc(planFlags, func(word string) bool { return strings.HasPrefix(word+"=", name+"=") })
}

func export(p launch.Plan) (*launch.Exported, error) {
	f, err := megatron.ExportFields(p, "swift")
	if err != nil {
		return nil, err
	}
	back := launch.ReadBack{Job: p.Job, Translate: translate, Kept: launch.Kept(p.Job, "swift")}
	derive(f.Values, p.Job)
	back.Kept = extraFields(f.Values, back.Kept)
	names := planFlags
	if !p.PlanOnly {
		names = slices.Concat(runFlags, planFlags)
	}
	var flags [][]string
	for _, word := range names {
		name, fallback, _ := strings.Cut(word, "=")
		if value := f.Take(name, fallback); strings.HasPrefix(value, "[") {
			flags = append(flags, append([]string{"--" + name}, items(value)...))
		} else if value != "" {
			flags = append(flags, []string{"--" + name, value})
		}
	}
	out := &launch.Exported{Flags: flags, Launch: launcherLine(p.Job, f.Env)}
	if p.PlanOnly {
		return out, nil
	}
	isModel := func(flag []string) bool { return slices.Contains(modelFlags, launch.KeyOf(flag)) }
	named := *out
	named.Flags = slices.Concat(slices.DeleteFunc(slices.Clone(back.Kept), func(flag []string) bool { return !isModel(flag) }), flags)
	unsaid, err := back.Complete(&named)
	if err == nil && !slices.ContainsFunc(unsaid, func(key string) bool { return strings.HasPrefix(key, "model.") }) {
		return &named, nil
	}
	// No flag holds a size, so a comment gives the model, and the user its folder.
	written, err := tree.Parse("", p.Job.YAML())
	if err != nil {
		return nil, err
	}
	back.Given = []string{"model=" + written.Get("model").Flow()}
	back.Kept = slices.DeleteFunc(back.Kept, isModel)
	out.Left = []string{"--model, a folder whose config.json has the sizes below", "the data and the learning rate"}
	_, err = back.Complete(out)
	return out, err
}

func items(list string) []string { return strings.Split(strings.Trim(list, "[]"), ",") }

func launcherLine(job *spec.Job, env []string) string {
	// ms-swift takes one connection unless it is told otherwise, and refuses that with FSDP.
	if job.Parallel.ZeRO > 1 || job.Passes.Overlap.Value.FB || job.Passes.Overlap.Value.DP && job.Parallel.TP*job.Parallel.CP == 1 {
		env = append(env, "CUDA_DEVICE_MAX_CONNECTIONS=32")
	}
	nodes, width := launch.Nodes(job)
	return fmt.Sprintf("Launch with %s megatron sft, or pt.", strings.Join(append(env, fmt.Sprintf("NNODES=%d NPROC_PER_NODE=%d", nodes, width)), " "))
}

// derive adds the arguments that ms-swift has in place of some of Megatron's.
func derive(values map[string]string, job *spec.Job) {
	t := &job.Training
	values["max_length"] = values["seq_length"]
	if job.Launch == nil || job.Launch.Format != "swift" { // only packed sequences reach that length
		values["packing"] = "true"
	}
	if values["moe_flex_dispatcher_backend"] == "deepep" {
		values["moe_enable_deepep"] = "true"
		delete(values, "moe_flex_dispatcher_backend")
	}
	if job.Software.Attention == "flash3" && t.FlashAttention {
		values["attention_backend"] = "flash_3"
	}
	if t.GradDType == "bf16" { // its only way to 16-bit gradients
		values["main_grads_dtype"], values["use_precision_aware_optimizer"] = "bf16", "true"
	}
	if t.Optimizer.Kind == "muon" && job.Parallel.ZeRO > 0 {
		values["optimizer"] = "dist_muon"
	}
	if t.LoRA != nil {
		values["tuner_type"], values["lora_rank"] = "lora", strconv.Itoa(t.LoRA.Rank)
		if targets := megatron.AdapterTargets(job); len(t.LoRA.Targets) < 3 || !slices.Contains(t.LoRA.Targets, "attention") {
			values["target_modules"] = "[" + strings.Join(targets, ",") + "]"
		}
		return
	}
	frozen := func(parts ...string) string {
		return strconv.FormatBool(slices.ContainsFunc(t.Freeze, func(part string) bool { return slices.Contains(parts, part) }))
	}
	if job.Model.Vision != nil {
		values["freeze_llm"], values["freeze_vit"], values["freeze_aligner"] = frozen("language"), frozen("vision", "encoder"), frozen("vision", "projector")
	}
	if frozen("embedding") == "true" {
		values["freeze_parameters"] = "embedding"
	}
}

// extraFields gathers the extras, and the launch's own other fields, into one argument. It returns the launch's other flags.
func extraFields(values map[string]string, kept [][]string) (rest [][]string) {
	extra := map[string]any{}
	for _, flag := range kept {
		if launch.KeyOf(flag) != "megatron_extra_kwargs" || json.Unmarshal([]byte(strings.Join(flag[1:], " ")), &extra) != nil {
			rest = append(rest, flag)
		}
	}
	for _, name := range extras {
		switch value := values[name]; {
		case value == "":
			delete(extra, name)
		case extra == nil: // the launch gave null
		case value == "true":
			extra[name] = true
		case strings.HasPrefix(value, "["):
			extra[name] = items(value)
		default:
			extra[name] = value
		}
	}
	if len(extra) > 0 {
		encoded, _ := json.Marshal(extra) // of decoded JSON, strings and switches, which cannot fail
		values["megatron_extra_kwargs"] = string(encoded)
	}
	return rest
}
