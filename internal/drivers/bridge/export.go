package bridge

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/pipec-dev/pipec/internal/drivers/launch"
	"github.com/pipec-dev/pipec/internal/drivers/megatron"
	"github.com/pipec-dev/pipec/ir/spec"
)

// fields lists what an export writes, by section. A field with a value after it is written even where the
// plan has no flag for it, since the recipe may have it on. A name before a colon is the flag's, where that differs.
var fields = []struct{ section, list string }{
	{"model", `num_layers hidden_size ffn_hidden_size num_attention_heads num_query_groups kv_channels swiglu:gated_linear_unit=false normalization
		position_embedding_type add_bias_linear=true add_qkv_bias=false qk_layernorm=false vocab_size make_vocab_size_divisible_by mtp_num_layers=null
		multi_latent_attention q_lora_rank kv_lora_rank qk_head_dim qk_pos_emb_head_dim v_head_dim softmax_type window_size window_attn_skip_freq
		attention_output_gate experimental_attention_variant linear_attention_freq linear_conv_kernel_dim linear_key_head_dim linear_value_head_dim
		linear_num_key_heads linear_num_value_heads hybrid_layer_pattern mamba_num_heads mamba_head_dim mamba_state_dim mamba_num_groups
		dsa_indexer_n_heads dsa_indexer_head_dim dsa_indexer_topk dsa_indexer_topk_freq dsa_indexer_skip_topk_offset
		num_experts:num_moe_experts moe_router_topk moe_ffn_hidden_size moe_latent_size moe_shared_expert_intermediate_size moe_shared_expert_gate moe_layer_freq
		moe_grouped_gemm moe_expert_capacity_factor moe_pad_expert_input_to_capacity moe_router_load_balancing_type seq_length attention_dropout hidden_dropout
		attention_backend gradient_accumulation_fusion=true cross_entropy_loss_fusion=false moe_permute_fusion=false deterministic_mode=false
		cuda_graph_impl=none cuda_graph_modules cuda_graph_scope
		tensor_model_parallel_size=1 pipeline_model_parallel_size=1 context_parallel_size=1 cp_comm_type sequence_parallel=false
		expert_model_parallel_size=1 expert_tensor_parallel_size moe_token_dispatcher_type moe_flex_dispatcher_backend
		virtual_pipeline_model_parallel_size=null pipeline_model_parallel_layout=null microbatch_group_size_per_vp_stage
		decoder_first_pipeline_num_layers:num_layers_in_first_pipeline_stage=null decoder_last_pipeline_num_layers:num_layers_in_last_pipeline_stage=null
		account_for_embedding_in_pipeline_split=false account_for_loss_in_pipeline_split=false
		tp_comm_overlap=false overlap_p2p_comm=false batch_p2p_comm overlap_moe_expert_parallel_comm=false delay_wgrad_compute=false
		recompute_granularity=null recompute_method=null recompute_num_layers=null recompute_modules fine_grained_activation_offloading=false offload_modules
		share_embeddings_and_output_weights should_pad_vocab`},
	{"dataset", "seq_length"},
	{"train", "global_batch_size micro_batch_size"},
	{"optimizer", `optimizer muon_tp_mode use_distributed_optimizer=false use_precision_aware_optimizer=false exp_avg_dtype exp_avg_sq_dtype
		optimizer_cpu_offload=false optimizer_offload_fraction`},
	{"ddp", `use_distributed_optimizer=false overlap_grad_reduce=false overlap_param_gather=false use_megatron_fsdp=false data_parallel_sharding_strategy
		num_distributed_optimizer_instances megatron_fsdp_main_grads_dtype`},
	{"dist", "use_megatron_fsdp=false use_tp_pp_dp_mapping=false"},
	{"mixed_precision", "bf16=false fp16=false fp8_format:fp8=null fp8_recipe fp8_param_gather=false fp8_dot_product_attention fp4_format:fp4=null fp4_param_gather grad_reduce_in_fp32"},
	{"checkpoint", "ckpt_format"},
	{"peft", "lora_rank:dim"},
}

// overlaps are the fields that a comm_overlap section repeats, and overrides.
var overlaps = strings.Fields("tp_comm_overlap overlap_p2p_comm batch_p2p_comm overlap_grad_reduce overlap_param_gather overlap_moe_expert_parallel_comm delay_wgrad_compute")

// overlapSection is kept among a launch's flags if its config has that section, which an export must then write to.
const overlapSection = "comm_overlap._target_=megatron.bridge.training.comm_overlap.CommOverlapConfig"

// modelFlag matches Megatron's other flags that are fields of the model under the same name.
var modelFlag = regexp.MustCompile(`^(rotary_(base|percent|interleaved|scaling_factor)|rope_type|mscale|moe_(router|aux|z_loss|shared|token_drop)|mtp_loss|init_method_std|attention_softmax|bias_dropout_fusion|masked_softmax_fusion|apply_rope_fusion|transformer_impl|cross_entropy_fusion_impl)`)

// implied are Megatron's flags that other fields already say.
var implied = strings.Fields("group_query_attention untie_embeddings_and_output_weights max_position_embeddings use_flash_attn grad_reduce_in_bf16 accumulate_allreduce_grads_in_fp32")

// field splits a word of the table.
func field(word string) (flag, name, fallback string) {
	names, fallback, _ := strings.Cut(word, "=")
	flag, name, _ = strings.Cut(names, ":")
	return flag, cmp.Or(name, flag), fallback
}

// writes reports whether an export has a field of its own for an override's key.
func writes(key string) bool {
	_, key, _ = strings.Cut(launch.NameOf(key), ".")
	for _, f := range fields {
		for word := range strings.FieldsSeq(f.list) {
			if _, name, _ := field(word); name == key {
				return true
			}
		}
	}
	return key == "" || key == "sequence_length"
}

func export(p launch.Plan) (*launch.Exported, error) {
	f, err := megatron.ExportFields(p)
	if err != nil {
		return nil, err
	}
	derive(f, p.Job)
	out := &launch.Exported{}
	put := func(key, value string) {
		switch {
		case strings.HasSuffix(key, "_dtype"):
			value = "torch." + strings.NewReplacer("bf", "bfloat", "fp8", "uint8", "fp", "float").Replace(value)
		case strings.ContainsAny(value, "|*(") && !strings.HasPrefix(value, "["): // Hydra's grammar needs its own quotes
			value = `"` + value + `"`
		}
		out.Flags = append(out.Flags, []string{key + "=" + value})
	}
	kept := launch.Kept(p.Job, "bridge")
	hasOverlapSection := slices.ContainsFunc(kept, func(words []string) bool { return words[0] == overlapSection })
	for _, group := range fields {
		for word := range strings.FieldsSeq(group.list) {
			flag, name, fallback := field(word)
			if value := f.Take(flag, fallback); value != "" {
				put(group.section+"."+name, value)
			}
		}
	}
	if !hasOverlapSection {
		put("comm_overlap", "null")
	}
	for _, name := range overlaps {
		if hasOverlapSection {
			put("comm_overlap."+name, cmp.Or(f.Values[name], "false"))
		}
	}
	var left []string
	for _, name := range f.Names {
		switch {
		case name == "norm_epsilon":
			put("model.layernorm_epsilon", f.Values[name])
		case modelFlag.MatchString(name):
			put("model."+name, f.Values[name])
		case !slices.Contains(implied, name):
			left = append(left, name)
		}
	}
	out.Flags = append(out.Flags, slices.DeleteFunc(kept, func(words []string) bool { return words[0] == overlapSection })...)
	if left != nil {
		out.Warnings = append(out.Warnings, "These of Megatron's arguments have no override here, and are left for you: "+strings.Join(left, ", ")+".")
	}
	nodes, width := launch.Nodes(p.Job)
	out.Launch = fmt.Sprintf("Pass these overrides to Megatron-Bridge after --recipe NAME --nodes %d --gpus-per-node %d. The recipe must be of this model's family: it gives the activation, the rotary embedding and the router.", nodes, width)
	return out, out.Complete(p.Job, translate)
}

// derive adds the fields that Megatron's parser would work out from the flags.
func derive(f *megatron.Fields, job *spec.Job) {
	p2p := job.Parallel.VPP > 1 && job.Passes.Overlap.Value.P2P
	for name, value := range map[string]any{
		"share_embeddings_and_output_weights": job.Model.TiedEmbeddings, "should_pad_vocab": job.Model.VocabMultiple > 1,
		"grad_reduce_in_fp32": job.Training.GradDType == "fp32", "overlap_p2p_comm": p2p, "batch_p2p_comm": !p2p, "num_query_groups": job.Model.KVHeads,
	} {
		f.Values[name] = fmt.Sprint(value)
	}
	if job.Parallel.VPP > 1 {
		f.Values["virtual_pipeline_model_parallel_size"] = fmt.Sprint(job.Parallel.VPP)
		f.Values["microbatch_group_size_per_vp_stage"] = cmp.Or(f.Values["microbatch_group_size_per_vp_stage"], fmt.Sprint(job.Parallel.PP))
	}
	if f.Values["fp8_format"] != "" {
		f.Values["fp8_recipe"] = job.Recipe()
	}
	if lora := job.Training.LoRA; lora != nil {
		f.Values["lora_rank"] = fmt.Sprint(lora.Rank)
	}
}
