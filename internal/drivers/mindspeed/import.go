// Package mindspeed is the driver of MindSpeed and MindSpeed-LLM, which run Megatron-LM on Ascend devices.
package mindspeed

import (
	"slices"
	"strings"

	"github.com/pipec-dev/pipec/internal/drivers/launch"
	"github.com/pipec-dev/pipec/internal/drivers/megatron"
)

// Driver is MindSpeed's.
var Driver = launch.Driver{Name: "mindspeed", Detect: detect, Import: translate, Export: export}

var ownFlags = strings.Fields(`noop_layers num_layer_list use_fused_rmsnorm use_fused_swiglu use_fused_rotary_pos_emb moe_fb_overlap
	schedules_method context_parallel_algo moe_permutation_async_comm use_ascend_coc use_ascend_mc2 swap_attention moe_tp_extend_ep
	recompute_activation_function recompute_norm recompute_mla_up_proj moe_zero_memory swap_optimizer pipeline_num_transformer_layers
	moe_alltoall_overlap_comm enable_expert_placement`)

// ownDefaults tell its argument dump from those of GPU forks, which have taken over some of its flags.
var ownDefaults = []string{"use_ascend_coc", "use_fused_rotary_pos_emb", "noop_layers"}

func detect(l *launch.Launch) bool {
	names := ownFlags
	if l.Dump {
		names = ownDefaults
	}
	return slices.ContainsFunc(names, func(name string) bool { return l.Args[name] != nil }) || strings.Contains(l.Value("spec"), "mindspeed")
}

func translate(l *launch.Launch) { megatron.Translate(l, true) }
