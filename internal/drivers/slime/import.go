// Package slime is the driver of slime 624b824, which trains a policy with Megatron-LM's own flags.
package slime

import (
	"cmp"
	"regexp"

	"github.com/pipec-dev/pipec/internal/drivers/launch"
	"github.com/pipec-dev/pipec/internal/drivers/megatron"
)

// Driver is slime's. Its plans go out as Megatron's flags.
var Driver = launch.Driver{
	Name: "slime", Rules: "megatron",
	Detect: func(l *launch.Launch) bool {
		return l.Has("rollout_batch_size", "actor_num_nodes", "actor_num_gpus_per_node")
	},
	Import: translate,
}

// ownFlags are slime's, which Megatron-LM does not take.
var ownFlags = regexp.MustCompile(`^(nnodes|nproc_per_node|rollout|sglang|router|ref|hf|eval|kl|entropy|eps_clip|advantage|rm|prompt|input|label|metadata|apply_chat|n_samples|num_rollout|` +
	`num_steps_per|num_epoch|over_sampling|dynamic_sampling|partial_rollout|balance_data|colocate|use_kl|use_tis|tis|use_wandb|wandb_(group|key|mode|team|host)|custom|loss_(type|mask)|` +
	`disable_compute|debug|update_weight|use_dynamic_batch|max_tokens|log_probs|use_(rollout_)?routing|num_gpus_per_node|offload_(train|rollout)|normalize|use_fault|use_slime|` +
	`use_opd|opd|critic|tool|reward|multimodal|use_rollout|allgather_cp|megatron_to_hf|data_pad|enable_mtp_training|prefill|dump)(_|$)`)

func translate(l *launch.Launch) {
	l.Rename("actor_num_nodes=nnodes actor_num_gpus_per_node=nproc_per_node")
	// slime/backends/megatron_utils/arguments.py sets these.
	l.Defaults("nnodes=1 nproc_per_node=8 micro_batch_size=1 use_distributed_optimizer=true")
	l.Assume("bf16", !l.On("fp16"))
	if cmp.Or(l.Word("moe_token_dispatcher_type"), "allgather") == "allgather" {
		l.Assume("moe_token_dispatcher_type", "alltoall")
	}
	if l.Word("train_backend") == "fsdp" {
		l.Refuse(l.Find("train_backend"), "", "only slime's Megatron backend is read")
	}
	samples := launch.Samples{
		Count:  l.Size(l.Size(0, "rollout_batch_size")*l.Size(1, "n_samples_per_prompt")/l.Size(1, "num_steps_per_rollout"), "global_batch_size"),
		Length: l.Size(l.Size(0, "rollout_max_response_len")+l.Size(0, "rollout_max_prompt_len"), "rollout_max_context_len"),
	}
	if l.On("use_dynamic_batch_size") {
		samples.Budget = l.Size(0, "max_tokens_per_gpu")
	}
	samples.Length = cmp.Or(samples.Length, samples.Budget) // fine-tuning states no other limit
	l.Hint("training.seq", "slime's samples have no fixed length, and this launch sets no limit on it.")
	if l.Word("loss_type") != "sft_loss" {
		l.WarnOfRollout()
	}
	l.SetSamples(samples)
	l.Disown(ownFlags)
	if l.Has("hidden_size") {
		megatron.Translate(l, false)
	} else {
		megatron.TranslateNamed(l, l.NamedModel("hf_checkpoint"))
	}
	megatron.Own.CarryKnown(l)
}
