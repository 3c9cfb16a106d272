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

// group lists fields of one section. A field with a value after it is written even where the plan has no
// flag for it, since the recipe may have it on. A name before a colon is the flag's, where that differs.
type group struct {
	section string
	plan    bool
	list    string
}

var fields = []group{
	{"model", false, `num_layers hidden_size ffn_hidden_size num_attention_heads num_query_groups kv_channels swiglu:gated_linear_unit=false normalization
		position_embedding_type add_bias_linear=true add_qkv_bias=false qk_layernorm=false vocab_size make_vocab_size_divisible_by should_pad_vocab
		share_embeddings_and_output_weights mtp_num_layers=null norm_epsilon:layernorm_epsilon
		apply_layernorm_1p:layernorm_zero_centered_gamma rope_fusion:apply_rope_fusion
		multi_latent_attention q_lora_rank kv_lora_rank qk_head_dim qk_pos_emb_head_dim v_head_dim softmax_type window_size window_attn_skip_freq
		attention_output_gate experimental_attention_variant linear_attention_freq linear_conv_kernel_dim linear_key_head_dim linear_value_head_dim
		linear_num_key_heads linear_num_value_heads hybrid_layer_pattern mamba_num_heads mamba_head_dim mamba_state_dim mamba_num_groups
		dsa_indexer_n_heads dsa_indexer_head_dim dsa_indexer_topk dsa_indexer_topk_freq dsa_indexer_skip_topk_offset
		num_experts:num_moe_experts moe_router_topk moe_ffn_hidden_size moe_latent_size moe_shared_expert_intermediate_size moe_shared_expert_gate moe_layer_freq
		moe_grouped_gemm moe_expert_capacity_factor moe_pad_expert_input_to_capacity moe_router_load_balancing_type seq_length attention_dropout hidden_dropout
		attention_backend=auto flash_attention_version gradient_accumulation_fusion=true cross_entropy_loss_fusion=false cross_entropy_fusion_impl
		moe_permute_fusion=false deterministic_mode=false cuda_graph_impl=none cuda_graph_modules
		freeze_language_model freeze_vision_model freeze_vision_projection`},
	{"dataset", false, "seq_length"},
	{"train", false, "global_batch_size"},
	{"train", true, "micro_batch_size"},
	{"model", true, `tensor_model_parallel_size=1 pipeline_model_parallel_size=1 context_parallel_size=1 cp_comm_type sequence_parallel=false
		expert_model_parallel_size=1 expert_tensor_parallel_size moe_token_dispatcher_type moe_flex_dispatcher_backend
		virtual_pipeline_model_parallel_size=null pipeline_model_parallel_layout=null microbatch_group_size_per_vp_stage
		decoder_first_pipeline_num_layers:num_layers_in_first_pipeline_stage=null decoder_last_pipeline_num_layers:num_layers_in_last_pipeline_stage=null
		account_for_embedding_in_pipeline_split=false account_for_loss_in_pipeline_split=false
		tp_comm_overlap=false overlap_p2p_comm=false batch_p2p_comm overlap_moe_expert_parallel_comm=false delay_wgrad_compute=false
		recompute_granularity=null recompute_method=null recompute_num_layers=null recompute_modules fine_grained_activation_offloading=false offload_modules`},
	{"optimizer", false, `optimizer muon_tp_mode use_precision_aware_optimizer=false exp_avg_dtype exp_avg_sq_dtype optimizer_cpu_offload=false optimizer_offload_fraction`},
	{"optimizer", true, "use_distributed_optimizer=false"},
	{"ddp", true, `use_distributed_optimizer=false overlap_grad_reduce=false overlap_param_gather=false use_megatron_fsdp=false data_parallel_sharding_strategy
		num_distributed_optimizer_instances`},
	{"ddp", false, "megatron_fsdp_main_grads_dtype check_for_nan_in_loss_and_grad:check_for_nan_in_grad"},
	{"rerun_state_machine", false, "check_for_nan_in_loss_and_grad:check_for_nan_in_loss"},
	{"dist", true, "use_megatron_fsdp=false use_tp_pp_dp_mapping=false"},
	{"checkpoint", true, "ckpt_format"},
	{"peft", false, "lora_rank:dim target_modules share_expert_adapters"},
	{"mixed_precision", false, `_target_ bf16 fp16 params_dtype pipeline_dtype grad_reduce_in_fp32 fp8_format:fp8 fp8_recipe fp8_param_gather
		first_last_layers_bf16 num_layers_at_start_in_bf16 num_layers_at_end_in_bf16
		fp8_dot_product_attention reuse_grad_buf_for_mxfp8_param_ag fp8_amax_history_len fp8_amax_compute_algo fp4_format:fp4 fp4_recipe fp4_param_gather`},
}

// overlaps are the fields that a comm_overlap section repeats, and overrides.
var overlaps = strings.Fields("tp_comm_overlap overlap_p2p_comm batch_p2p_comm overlap_grad_reduce overlap_param_gather overlap_moe_expert_parallel_comm delay_wgrad_compute")

// overlapSection is kept among a launch's flags if its config has that section, which an export must then write to.
// It is the one field that the section must have.
const overlapSection = "comm_overlap.tp_comm_overlap="

// modelField matches the model's other fields that change what is trained. Megatron's flags have the same names.
var modelField = regexp.MustCompile(`^(rotary_(base|percent|interleaved|scaling_factor)|rope_type|mscale(_all_dim)?|layernorm_epsilon|init_method_std|` +
	`moe_router_(score_function|pre_softmax|num_groups|group_topk|topk_scaling_factor|enable_expert_bias|bias_update_rate|dtype|fusion|load_balancing_type)|` +
	`moe_(aux|z)_loss_coeff|moe_shared_expert_overlap|moe_token_drop_policy|mtp_loss_scaling_factor|attention_softmax_in_fp32|(attention|hidden)_dropout|` +
	`bias_dropout_fusion|masked_softmax_fusion|apply_rope_fusion|transformer_impl|activation_func|` +
	`apply_query_key_layer_scaling|calculate_per_token_loss|use_fused_weighted_squared_relu|dsa_indexer_loss_coeff|mtp_use_repeated_layer|layernorm_zero_centered_gamma)$`)

// implied are Megatron's flags that other fields already say, or that Bridge needs none for.
var implied = strings.Fields(`group_query_attention untie_embeddings_and_output_weights max_position_embeddings use_flash_attn grad_reduce_in_bf16
	accumulate_allreduce_grads_in_fp32 use_rotary_position_embeddings add_position_embedding use_mcore_models is_hybrid_model spec squared_relu`)

// housekeeping matches the flags that concern neither the model nor a step.
var housekeeping = regexp.MustCompile(`(^|_)(lr|adam|clip|decay|seed|iters|samples|split|data|dataloader|mmap|tokenizer|file|eval|exit|log|timing|tensorboard|wandb|` +
	`save|load|ckpt|checkpoint|finetune|distributed_backend|timeout)(_|$)`)

// field splits a word of the table.
func field(word string) (flag, name, fallback string) {
	names, fallback, _ := strings.Cut(word, "=")
	flag, name, _ = strings.Cut(names, ":")
	return flag, cmp.Or(name, flag), fallback
}

// inPlan reports whether an override's key is one of the plan's.
func inPlan(key string) bool {
	section, key, _ := strings.Cut(key, ".")
	if section == "comm_overlap" || key == "" {
		return key == "" || key == "_target_" || slices.Contains(overlaps, key)
	}
	return slices.ContainsFunc(fields, func(g group) bool {
		return g.plan && slices.ContainsFunc(strings.Fields(g.list), func(word string) bool {
			_, name, _ := field(word)
			return name == key
		})
	})
}

func export(p launch.Plan) (*launch.Exported, error) {
	f, err := megatron.ExportFields(p, "bridge")
	if err != nil {
		return nil, err
	}
	derive(f.Values, p.Job)
	kept := launch.Kept(p.Job, "bridge")
	isMark := func(words []string) bool { return strings.HasPrefix(words[0], overlapSection) }
	nodes, width := launch.Nodes(p.Job)
	out := &launch.Exported{Launch: fmt.Sprintf("Pass these to Megatron-Bridge's train.sh after --nodes %d --gpus-per-node %d --recipe NAME, a recipe of this model's family.", nodes, width)}
	if f.Env != nil {
		out.Launch += " Set " + strings.Join(f.Env, " ") + "."
	}
	put := func(key, value string) { out.Flags = append(out.Flags, []string{override(key, value)}) }
	for _, g := range fields {
		if g.section == "mixed_precision" && !p.PlanOnly {
			put(g.section, "null") // a recipe may hold only a name there, which has no fields to override
		}
		for word := range strings.FieldsSeq(g.list) {
			flag, name, fallback := field(word)
			if value := f.Take(flag, fallback); value != "" && (g.plan || !p.PlanOnly) {
				put(g.section+"."+name, value)
			}
		}
	}
	if slices.ContainsFunc(kept, isMark) {
		for _, name := range overlaps {
			put("comm_overlap."+name, cmp.Or(f.Values[name], "false"))
		}
	} else {
		put("comm_overlap", "null")
	}
	if p.PlanOnly {
		return out, nil
	}
	var left []string
	for _, name := range f.Names {
		if modelField.MatchString(name) {
			put("model."+name, f.Values[name])
		} else if housekeeping.MatchString(name) {
			out.Left = []string{"the data, the learning rate, logging and checkpoints, which stay the recipe's"}
		} else if !slices.Contains(implied, name) {
			left = append(left, "--"+strings.ReplaceAll(name, "_", "-"))
		}
	}
	if left != nil {
		out.Inexact, out.Warnings = true, append(out.Warnings, "Left for you, since Megatron-Bridge has them under other keys or not at all: "+strings.Join(left, ", ")+".")
	}
	if p.Job.Launch == nil {
		out.Left = []string{"the activation, RoPE, the norms' epsilon and any router's scores, which stay the recipe's"}
	}
	kept = slices.DeleteFunc(kept, isMark)
	for _, words := range kept {
		if key, value, _ := strings.Cut(words[0], "="); strings.HasPrefix(key, "mixed_precision.") || strings.HasPrefix(key, "model.") {
			words[0] = override(key, value)
		}
	}
	_, err = launch.ReadBack{Job: p.Job, Translate: translate, Kept: kept}.Complete(out)
	return out, err
}

// torchTypes are PyTorch's names for Megatron's. FP8 moments are held in bytes.
var torchTypes = map[string]string{"bf16": "bfloat16", "fp16": "float16", "fp32": "float32", "fp8": "uint8"}

// override writes a field as Hydra's grammar and Bridge's loader take it. With ++ it need not exist
// yet, as in the recipes whose model keeps its fields one level down and passes them on.
func override(key, value string) string {
	backend := slices.Index(backends, value)
	switch {
	case strings.HasSuffix(key, "_dtype") && torchTypes[value] != "" && !strings.HasSuffix(key, "router_dtype"):
		value = fmt.Sprintf("{_target_: torch.%s, _call_: false}", torchTypes[value])
	case key == "model.attention_backend" && backend >= 0:
		value = fmt.Sprintf("{_target_: megatron.core.transformer.enums.AttnBackend, _args_: [%d]}", backend+1)
	case strings.ContainsAny(value, "|*(") && !strings.ContainsAny(value[:1], `["'`):
		value = `"` + value + `"`
	}
	if strings.HasPrefix(value, "{") || strings.HasPrefix(key, "mixed_precision.") || strings.HasPrefix(key, "model.") {
		key = "++" + key
	}
	return key + "=" + value
}

// derive adds the fields that Megatron's parser would work out from the flags.
func derive(values map[string]string, job *spec.Job) {
	t := &job.Training
	p2p := job.Parallel.VPP > 1 && job.Passes.Overlap.Value.P2P
	half := map[bool]string{true: "fp16", false: "bf16"}[t.DType == "fp16"]
	set := func(pairs map[string]any) {
		for name, value := range pairs {
			values[name] = fmt.Sprint(value)
		}
	}
	set(map[string]any{
		"share_embeddings_and_output_weights": job.Model.TiedEmbeddings, "should_pad_vocab": job.Model.VocabMultiple > 1, "num_query_groups": job.Model.KVHeads,
		"_target_": "megatron.bridge.training.mixed_precision.MixedPrecisionConfig", "params_dtype": half, "pipeline_dtype": half,
		"grad_reduce_in_fp32": t.GradDType == "fp32", "overlap_p2p_comm": p2p, "batch_p2p_comm": !p2p,
	})
	if job.Parallel.VPP > 1 {
		set(map[string]any{"microbatch_group_size_per_vp_stage": cmp.Or(values["microbatch_group_size_per_vp_stage"], fmt.Sprint(job.Parallel.PP))})
	}
	if t.DType == "fp8" {
		values["fp8_recipe"] = job.Recipe()
	}
	if values["fp8_recipe"] == "delayed" { // as in bf16_with_fp8_delayed_scaling_mixed
		set(map[string]any{"fp8_amax_history_len": 1024, "fp8_amax_compute_algo": "max"})
	}
	frozen := func(parts ...string) bool {
		return slices.ContainsFunc(t.Freeze, func(part string) bool { return slices.Contains(parts, part) })
	}
	if t.LoRA != nil {
		set(map[string]any{"lora_rank": t.LoRA.Rank, "target_modules": "[" + strings.Join(megatron.AdapterTargets(job), ",") + "]", "share_expert_adapters": !t.LoRA.PerExpert})
	} else if job.Model.Vision != nil {
		set(map[string]any{"freeze_language_model": frozen("language"), "freeze_vision_model": frozen("vision", "encoder"), "freeze_vision_projection": frozen("vision", "projector")})
	}
}
