package swift

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/pipec-dev/pipec/internal/drivers/launch"
	"github.com/pipec-dev/pipec/internal/drivers/megatron"
	"github.com/pipec-dev/pipec/ir/spec"
)

// flags lists the arguments that an export writes. One with a value after it is written
// even where the plan has no flag for it, since ms-swift has it on by default.
var flags = strings.Fields(`max_length micro_batch_size global_batch_size mtp_num_layers fp16 fp8_format fp8_recipe fp8_param_gather fp4_format fp4_param_gather
	attention_backend=auto gradient_accumulation_fusion cross_entropy_loss_fusion=false moe_permute_fusion moe_grouped_gemm
	moe_expert_capacity_factor moe_pad_expert_input_to_capacity moe_router_load_balancing_type tuner_type lora_rank
	optimizer muon_tp_mode use_precision_aware_optimizer main_grads_dtype exp_avg_dtype exp_avg_sq_dtype optimizer_cpu_offload optimizer_offload_fraction
	tensor_model_parallel_size pipeline_model_parallel_size context_parallel_size cp_comm_type sequence_parallel expert_model_parallel_size
	expert_tensor_parallel_size moe_token_dispatcher_type moe_enable_deepep use_distributed_optimizer=false use_megatron_fsdp
	virtual_pipeline_model_parallel_size pipeline_model_parallel_layout microbatch_group_size_per_vp_stage decoder_first_pipeline_num_layers
	decoder_last_pipeline_num_layers account_for_embedding_in_pipeline_split account_for_loss_in_pipeline_split
	overlap_p2p_comm tp_comm_overlap overlap_grad_reduce overlap_param_gather
	recompute_granularity=none recompute_method recompute_num_layers recompute_modules megatron_extra_kwargs`)

// extras are the fields of Megatron Core's config that ms-swift has no flag for, and takes as JSON.
var extras = strings.Fields(`overlap_moe_expert_parallel_comm delay_wgrad_compute fine_grained_activation_offloading offload_modules
	moe_flex_dispatcher_backend cuda_graph_impl cuda_graph_modules cuda_graph_scope deterministic_mode fp8_dot_product_attention`)

// writes reports whether an export has its own value for an argument, by the name that import gives it.
func writes(name string) bool {
	return name == "seq_length" || slices.Contains(extras, name) || slices.ContainsFunc(flags, func(word string) bool { return strings.HasPrefix(word+"=", name+"=") })
}

func export(p launch.Plan) (*launch.Exported, error) {
	f, err := megatron.ExportFields(p)
	if err != nil {
		return nil, err
	}
	derive(f.Values, p.Job)
	out := &launch.Exported{}
	for _, word := range flags {
		name, fallback, _ := strings.Cut(word, "=")
		if value := f.Take(name, fallback); value != "" {
			if name == "recompute_modules" {
				value = strings.ReplaceAll(strings.Trim(value, "[]"), ",", "\n")
			}
			out.Flags = append(out.Flags, append([]string{"--" + name}, strings.Split(value, "\n")...))
		}
	}
	kept := launch.Kept(p.Job, "swift")
	if kept == nil {
		out.Flags = append(out.Flags, []string{"--packing", "true"})
	}
	out.Flags = append(out.Flags, kept...)
	nodes, width := launch.Nodes(p.Job)
	out.Launch = fmt.Sprintf("Launch with NNODES=%d NPROC_PER_NODE=%d megatron sft, or pt. The architecture comes from --model, which must have the sizes given below.", nodes, width)
	return out, out.Complete(p.Job, translate, "model")
}

// derive adds the arguments that ms-swift has in place of some of Megatron's.
func derive(values map[string]string, job *spec.Job) {
	values["max_length"] = values["seq_length"]
	if values["moe_flex_dispatcher_backend"] == "deepep" {
		values["moe_enable_deepep"] = "true"
		delete(values, "moe_flex_dispatcher_backend")
	}
	if job.Training.GradDType == "bf16" && job.Parallel.ZeRO == 1 { // its only way to 16-bit gradients
		values["main_grads_dtype"], values["use_precision_aware_optimizer"] = "bf16", "true"
	}
	if job.Training.Optimizer.Kind == "muon" {
		values["muon_tp_mode"] = job.Training.Optimizer.MuonTP
	}
	if lora := job.Training.LoRA; lora != nil {
		values["tuner_type"], values["lora_rank"] = "lora", strconv.Itoa(lora.Rank)
	}
	extra := map[string]any{}
	for _, name := range extras {
		switch value := values[name]; {
		case value == "true":
			extra[name] = true
		case strings.HasPrefix(value, "["):
			extra[name] = strings.Split(strings.Trim(value, "[]"), ",")
		case value != "":
			extra[name] = value
		}
	}
	if len(extra) > 0 {
		encoded, _ := json.Marshal(extra) // of strings and switches, which cannot fail
		values["megatron_extra_kwargs"] = string(encoded)
	}
}
