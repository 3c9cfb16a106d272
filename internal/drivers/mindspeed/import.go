// Package mindspeed is the driver of MindSpeed and MindSpeed-LLM, which run Megatron-LM on Ascend devices.
package mindspeed

import (
	"slices"
	"strings"

	"github.com/pipec-dev/pipec/internal/drivers/launch"
	"github.com/pipec-dev/pipec/internal/drivers/megatron"
)

// Driver is MindSpeed's.
var Driver = launch.Driver{Name: "mindspeed", Detect: detect, Import: dialect.Import, Export: dialect.Export}

var ownFlags = strings.Fields(`noop_layers num_layer_list use_fused_rmsnorm use_fused_swiglu use_fused_rotary_pos_emb moe_fb_overlap
	schedules_method context_parallel_algo moe_permutation_async_comm use_ascend_coc use_ascend_mc2 swap_attention moe_tp_extend_ep
	recompute_activation_function recompute_norm recompute_mla_up_proj moe_zero_memory swap_optimizer pipeline_num_transformer_layers
	gelu_tanh mla_fa_without_pad use_deter_comp moe_alltoall_overlap_comm enable_expert_placement`)

// ownDefaults tell its argument dump from those of GPU forks, which have taken over some of its flags.
var ownDefaults = []string{"use_ascend_coc", "use_fused_rotary_pos_emb", "noop_layers"}

func detect(l *launch.Launch) bool {
	if l.Has("msrun", "ai_framework") || l.Doc == nil && strings.Contains(l.Given["cluster.device"], "ascend") { // Megatron-LM alone does not run there
		return true
	}
	names := ownFlags
	if l.Dump {
		names = ownDefaults
	}
	return slices.ContainsFunc(names, func(name string) bool { return l.Args[name] != nil }) || strings.Contains(l.Args["spec"].Text(), "mindspeed") ||
		strings.Contains(l.Args["tokenizer_type"].Text(), "PretrainedFromHF") && l.Has("use_mcore_models")
}

func translate(l *launch.Launch) {
	if l.On("mla_fa_without_pad") {
		l.Late = append(l.Late, "cluster.device.head_multiple=0")
	}
	megatron.Translate(l, true)
}
