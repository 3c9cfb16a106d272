// Package verl is the driver of verl b178a3c. It reads the training of the actor, on Megatron or FSDP.
package verl

import (
	"regexp"
	"strings"

	"github.com/pipec-dev/pipec/internal/drivers/launch"
	"github.com/pipec-dev/pipec/internal/drivers/megatron"
)

// Driver is verl's.
var Driver = launch.Driver{Name: "verl", Detect: detect, Import: translate}

const (
	root  = "actor_rollout_ref."
	actor = root + "actor."
)

func detect(l *launch.Launch) bool {
	return l.Doc.Get("actor_rollout_ref") != nil || strings.HasPrefix(strings.Join(l.Entry, " "), "verl.") || l.Has(root+"model.path")
}

// others are the settings of the rollout, the reward, the data and the other models.
var others = regexp.MustCompile(`\.|^(config_(path|name)|(param|grad|optimizer)_offload|(use|vanilla)_mbridge|use_remove_padding|use_dist_checkpointing|dist_checkpointing_path|deallocate_pipeline_outputs)$`)

func translate(l *launch.Launch) {
	if l.Doc != nil {
		l.Flatten("", l.Doc)
	}
	l.DropNulls()
	if !l.Has(root+"model.path") && !l.GivesModel() {
		l.Fail("Import a launch of verl.trainer.main_ppo, or its config, that sets it.", "this verl launch has no %smodel.path, the actor's model", root)
		return
	}
	onMegatron := strings.Contains(l.Find("config_name").Text()+l.Find(actor+"strategy").Text()+l.Find("model_engine").Text(), "megatron")
	l.Rename("trainer.nnodes=nnodes trainer.n_gpus_per_node=nproc_per_node " + actor + "ppo_micro_batch_size_per_gpu=micro_batch_size")
	if l.Given["parallel.dp"] == "" {
		l.Defaults("nnodes=1 nproc_per_node=8")
	}
	if onMegatron {
		megatronActor(l)
	} else {
		fsdpActor(l)
	}
	l.Assume("bf16", !strings.HasPrefix(l.Word("dtype"), "float16"))
	l.Assume("fp16", !l.On("bf16"))
	if l.On(root + "model.use_fused_kernels") {
		l.Assume("loss_compute_mode", "chunk")
	}
	// The defaults are those of verl/trainer/config.
	samples := launch.Samples{
		Count:  l.Size(256, actor+"ppo_mini_batch_size") * min(l.Size(1, root+"rollout.n"), 1<<12),
		Length: l.Size(512, "data.max_prompt_length") + l.Size(512, "data.max_response_length"),
	}
	if l.On(actor + "use_dynamic_bsz") {
		samples.Budget = l.Size(16384, actor+"ppo_max_token_len_per_gpu")
	}
	l.SetSamples(samples)
	if l.On("param_offload", "grad_offload", "optimizer_offload") {
		l.Warnf("verl's moves to the host make room for the rollout, and are over before an update, so they are not modelled")
	}
	if l.Has("critic.model.path") {
		l.Warnf("the critic's training is not modelled")
	}
	l.Rename(root + "model.lora_rank=lora_rank " + root + "model.lora.rank=lora_rank " + root + "model.lora.target_modules=lora_target_modules")
	if l.On("lora_rank") {
		l.Assume("tuner_type", "lora")
	}
	l.Ignore(others)
	megatron.TranslateNamed(l, l.NamedModel(root+"model.path"))
	if !onMegatron {
		l.Set("framework", "any")
		l.Set("software.from", "pytorch")
	}
}

func megatronActor(l *launch.Launch) {
	const engine = actor + "megatron."
	l.Lift(engine, engine+"override_ddp_config.", actor+"optim.override_optimizer_config.", engine+"override_transformer_config.")
	l.Rename(megatron.FieldNames)
	// verl/trainer/config/engine/megatron.yaml, and what its bridge sets for every MoE model.
	l.Defaults("sequence_parallel=true use_distributed_optimizer=true attention_backend=flash moe_grouped_gemm=true moe_token_dispatcher_type=alltoall gradient_accumulation_fusion=false")
}

// fsdpActor states an FSDP run in Megatron's arguments.
func fsdpActor(l *launch.Launch) {
	l.Lift(actor + "fsdp_config.")
	l.Rename("reshard_after_forward=torch_fsdp2_reshard_after_forward")
	l.Rename(actor + "ulysses_sequence_parallel_size=context_parallel_size")
	l.Defaults("use_torch_fsdp2=true cp_comm_type=a2a moe_grouped_gemm=true gradient_accumulation_fusion=false attention_backend=flash " + root + "model.enable_gradient_checkpointing=true")
	if l.On(root + "model.enable_gradient_checkpointing") {
		l.Defaults("recompute_granularity=full recompute_method=uniform")
	}
}
