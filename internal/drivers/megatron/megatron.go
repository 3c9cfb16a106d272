// Package megatron is the driver of Megatron-LM. The frameworks that are built on it
// rename their arguments to Megatron's, and share its translation.
package megatron

import "github.com/pipec-dev/pipec/internal/drivers/launch"

// Driver takes any script, log or config of flags, so it comes last in the table.
var Driver = launch.Driver{
	Name:   "megatron",
	Detect: func(l *launch.Launch) bool { return l.Doc == nil },
	Import: Own.Import,
	Export: Own.Export,
}

// FieldNames renames the fields of Megatron Core's configs to the arguments that set them, as launch.Rename takes it.
const FieldNames = `num_moe_experts=num_experts num_layers_in_first_pipeline_stage=decoder_first_pipeline_num_layers
	num_layers_in_last_pipeline_stage=decoder_last_pipeline_num_layers fp8=fp8_format fp4=fp4_format
	share_embeddings_and_output_weights=!untie_embeddings_and_output_weights grad_reduce_in_fp32=!grad_reduce_in_bf16
	microbatch_group_size_per_vp_stage=microbatch_group_size_per_virtual_pipeline_stage layernorm_epsilon=norm_epsilon`
