package megatron

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/drivers/shell"
)

// unmodelled lists the arguments that change speed or memory, and that a job has no key for.
var unmodelled = strings.Fields(`
	rampup_batch_size distribute_saved_activations distribute_checkpointed_activations partition_activations checkpoint_in_cpu
	cpu_offloading cpu_offloading_num_layers first_last_layers_bf16 fp32_residual_connection
	defer_embedding_wgrad_compute decoder_num_layers
	moe_shared_expert_overlap moe_alltoall_overlap_comm moe_allgather_overlap_comm moe_router_padding_for_fp8
	moe_router_group_topk topk_group moe_zerc moe_unperm2_mem_optim use_pipe_experts mla_up_proj_tp_overlap mtp_mem_efficient_logits
	recompute_mtp_layer recompute_mtp_norm recompute_in_bubble recompute_in_advance adaptive_recompute_device_swap smart_swap
	virtual_optimizer optimize_send_recv_comm optimize_vpp_send_recv_comm use_nanopipe tp_2d
	interleave_sliding_window swap_modules vision_model_type
	mtp_use_repeated_layer mtp_spec step_batch_size_schedule hybrid_context_parallel moe_paged_stash sliding_window_size o2_optimizer o2_gradient
	overlap_param_gather_with_optimizer_step delta_offload_bytes_across_pp_ranks empty_unused_memory_level
	freeze_parameters_ratio freeze_parameters_regex trainable_parameters optimizer_cuda_graph use_transformer_engine_op_fuser`)

// alwaysDumped are those of them that have a default, and so stand in the dump of a run that makes no use of them.
var alwaysDumped = strings.Fields(`swap_modules sliding_window_size`)

// modelledValues lists what a job can follow, for arguments whose other values change speed or memory.
var modelledValues = map[string]string{
	"recompute_granularity": "full selective none", "recompute_method": "uniform block none", "normalization": "layernorm rmsnorm",
	"moe_zero_memory": "disable level0 level1", "schedules_method": "dualpipev", "stage": "pt pretrain sft",
	"exp_avg_dtype": "fp32 bf16 fp16 fp8 uint8", "exp_avg_sq_dtype": "fp32 bf16 fp16 fp8 uint8", "main_params_dtype": "fp32",
	"ds_sequence_parallel_size":  "1",
	"outer_dp_sharding_strategy": "no_shard",
}

// prerequisites pairs an argument with those of which it needs one to do anything.
var prerequisites = [][2]string{
	{"num_query_groups", "group_query_attention"}, {"kv_lora_rank", "multi_latent_attention multi_head_latent_attention"},
	{"recompute_method", "recompute_granularity"}, {"recompute_modules", "recompute_granularity recompute_activations"},
	{"offload_modules", "fine_grained_activation_offloading"}, {"data_parallel_sharding_strategy", "use_megatron_fsdp use_custom_fsdp"},
	{"expert_model_parallel_size", "num_experts num_moe_experts"}, {"moe_ffn_hidden_size", "num_experts num_moe_experts"},
}

func (t *translation) hasSharedExperts() bool {
	return t.Job.Get("model", "moe", "shared_experts") != nil || t.Job.Get("model", "moe", "shared_ffn") != nil
}

func flagOf(name string) string { return "--" + strings.ReplaceAll(name, "_", "-") }

// harmless matches the arguments that leave a step's time and memory as a job models
// them: data, schedules of the learning rate, logging, checkpoints, and the usual fusions.
var harmless = regexp.MustCompile(`(^|_)(` + strings.Join(strings.Fields(`
	lr adam decay clip init seed eps epsilon loss aux coeff hysteresis data dataset dataloader tokenizer vocab merge split workers mmap eod
	log logging timing timers tensorboard wandb logger profile profiler straggler eval train exit save load ckpt checkpoint finetune pretrained
	rope rotary mscale beta scaling score prob softmax master rdzv node rank port join restarts standalone backend timeout storage gc check
	fusion fused mcore legacy experimental balancing expert_bias bias_update num_groups router_dtype shape_order async_comm
	max_position_embeddings position_ids persist 1p fp8 precision_aware sq_dtype deepspeed squared_relu openai_gelu
	handler model_type hf2mg ai_framework time_out bind_core freq_factor longrope rmsnorm_offset tiktoken without_pad
	grpo rl langrl inference rerun verify async_strategy fim test_mode refit override gloo rng drop_policy d2h wd mup average oom softmax warmup_flush
	thinking in_fp32 scalar factor limit jitter multiplier mg2hf hf_cfg redirects use_te muon lora_alpha offload_fraction freeze_vit
	reset_attention_mask attention_mask_type pack padded_samples main_params_dtype grad_comm_dtype num_sms overlap_cfg
	launcher container mounts image output error tee role model_name prompt stage shuffle bucket_size`), "|") + `)(_|$)`)

// warnUnused names what may change the run and did not reach the job. A log lists
// hundreds of defaults, so there only the arguments known to matter are named.
func (t *translation) warnUnused() {
	var ignored, unknown []string
	for _, name := range slices.Sorted(maps.Keys(t.Args)) {
		switch a := t.Args[name]; {
		case modelledValues[name] != "":
			if value := strings.ToLower(a.Text()); !slices.Contains(strings.Fields(modelledValues[name]), dtype(strings.TrimPrefix(value, "torch."))) && !strings.Contains(value, shell.UnknownOpen) {
				ignored = append(ignored, flagOf(name)+" "+a.Text())
			}
		case name == "moe_shared_expert_overlap" && !t.hasSharedExperts():
		case a.Used || name == "moe_router_group_topk" && a.Text() == "1" && t.Args["moe_router_num_groups"].Text() == "1":
		case slices.Contains(unmodelled, name):
			if a.IsTrue() && (!t.Dump || !slices.Contains(alwaysDumped, name)) {
				ignored = append(ignored, flagOf(name))
			}
		case t.Dump || harmless.MatchString(name) || !t.moe && (strings.HasPrefix(name, "moe_") || strings.HasPrefix(name, "expert_")):
		case a.IsTrue() || strings.HasPrefix(a.Flag, "--no"):
			unknown = append(unknown, a.Flag)
		}
	}
	if ignored != nil {
		t.Warnf("not modelled, though speed or memory depends on it: %s", strings.Join(ignored, ", "))
	}
	if unknown != nil {
		t.Warnf("not known to pipec, and taken to change nothing: %s", strings.Join(unknown[:min(len(unknown), 100)], ", "))
	}
	for _, p := range prerequisites {
		needs := strings.Fields(p[1])
		if a := t.Args[p[0]]; a != nil && !t.Dump && a.IsTrue() && a.Text() != "1" && !t.On(needs...) && (t.named == nil || needs[0] != "num_experts" || !t.moe) {
			t.Warnf("%s does nothing without %s", flagOf(p[0]), flagOf(needs[0]))
		}
	}
	slices.Sort(t.Unread)
	for _, name := range slices.Compact(t.Unread) {
		t.Warnf("some flags depend on %s, which the file does not resolve, and are left out. %s", text.Printable(shell.Shown(name)), shell.SetHint(name))
	}
}
