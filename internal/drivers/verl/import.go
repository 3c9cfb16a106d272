// Package verl is the driver of verl b178a3c. It reads the training of the actor, and
// supervised fine-tuning, on Megatron or FSDP. The defaults are those of verl/trainer/config.
package verl

import (
	"cmp"
	"path"
	"regexp"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/tree"
	"github.com/pipec-dev/pipec/internal/drivers/launch"
	"github.com/pipec-dev/pipec/internal/drivers/megatron"
	"github.com/pipec-dev/pipec/internal/drivers/shell"
)

// Driver is verl's.
var Driver = launch.Driver{Name: "verl", Rules: "megatron", Detect: detect, Import: translate, Patch: patch}

// The sections of the config, as prefixes of its keys.
const (
	root  = "actor_rollout_ref."
	actor = root + "actor."
	model = root + "model."
)

func detect(l *launch.Launch) bool {
	return l.Doc.Get("actor_rollout_ref") != nil || strings.HasPrefix(strings.Join(l.Entry, " "), "verl.") || l.Has(model+"path")
}

// others are the settings of the rollout, the reward, the data and the other models.
var others = regexp.MustCompile(`\.|^(config_(path|name)|(param|grad|optimizer)_offload|(use|vanilla)_mbridge|use_remove_padding|use_dist_checkpointing|` +
	`dist_checkpointing_path|deallocate_pipeline_outputs|model_dtype|forward_prefetch|strategy|use_torch_compile|use_orig_params|entropy_\w+)$`)

func translate(l *launch.Launch) {
	if l.Doc != nil {
		l.Flatten("", l.Doc)
	}
	readNamedConfig(l)
	l.DropNulls()
	supervised := strings.Contains(strings.Join(l.Entry, " "), "sft_trainer")
	if supervised {
		asActor(l)
	}
	if strings.Contains(strings.Join(l.Entry, " "), "generation") {
		l.Fail("pipec decode times a decode step of a job's model.", "this launch runs inference, not training")
		return
	}
	if !l.Has(model+"path") && !l.GivesModel() {
		l.Fail("Import a launch of verl.trainer.main_ppo, or its config, that sets it.", "this verl launch has no %spath, the actor's model", model)
		return
	}
	onMegatron := strings.Contains(l.Find("config_name").Text()+l.Find(actor+"strategy").Text()+l.Find("model_engine", "engine").Text(), "megatron")
	l.Rename("trainer.nnodes=nnodes trainer.n_gpus_per_node=nproc_per_node trainer.balance_batch=balance_data " + actor + "ppo_micro_batch_size_per_gpu=micro_batch_size")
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
	if l.On(model + "use_fused_kernels") {
		l.Assume("loss_compute_mode", "chunk")
	}
	batch(l, supervised)
	l.Rename(actor + "freeze_vision_tower=freeze_vision_tower")
	l.Rename(model + "lora_rank=lora_rank " + model + "lora.rank=lora_rank " + model + "target_modules=lora_target_modules " + model + "lora.target_modules=lora_target_modules")
	if l.On("lora_rank") {
		l.Assume("tuner_type", "lora")
	} else {
		l.Assume("tuner_type", "full")
	}
	l.Ignore(others)
	megatron.TranslateNamed(l, l.NamedModel(model+"path"))
	if !onMegatron {
		l.Set("framework", "any")
		l.Set("software.from", "pytorch")
	}
}

// readNamedConfig reads the config that a launch has Hydra load in place of verl's own.
func readNamedConfig(l *launch.Launch) {
	name := strings.TrimSuffix(l.Find("config_name").Text(), ".yaml")
	if name == "" || name == "ppo_trainer" || name == "ppo_megatron_trainer" {
		return
	}
	file := path.Join(l.Find("config_path").Text(), name+".yaml")
	if shell.Near(l.Source.Name, file, shell.IsFile) == "" {
		l.Warnf("the config %s is not near the script, so verl's defaults stand in for it", file)
		return
	}
	config := l.ConfigBeside(file)
	l.Underneath(config)
	if strings.Contains(cmp.Or(config.Get("defaults"), &tree.Node{}).Flow(), "megatron") {
		l.Defaults("model_engine=megatron")
	}
}

// asActor gives the keys of the two supervised trainers the names that the actor's have.
func asActor(l *launch.Launch) {
	engine := actor + "fsdp_config."
	if l.Word("engine") == "megatron" {
		engine = actor + "megatron."
	}
	l.Rename("model.partial_pretrain=model.path engine.ulysses_sequence_parallel_size=ulysses_sequence_parallel_size")
	for _, name := range l.Names() {
		if rest, ok := strings.CutPrefix(name, "engine."); ok {
			l.Rename(name + "=" + engine + rest)
		} else if strings.HasPrefix(name, "model.") {
			l.Rename(name + "=" + root + name)
		}
	}
	for old, name := range map[string]string{
		"data.train_batch_size": "ppo_mini_batch_size", "data.micro_batch_size_per_gpu": "ppo_micro_batch_size_per_gpu", "data.use_dynamic_bsz": "use_dynamic_bsz",
		"data.max_token_len_per_gpu": "ppo_max_token_len_per_gpu", "ulysses_sequence_parallel_size": "ulysses_sequence_parallel_size",
	} {
		l.Rename(old + "=" + actor + name)
	}
	l.Defaults(actor + "ppo_micro_batch_size_per_gpu=4 " + actor + "ppo_max_token_len_per_gpu=8192")
	if !strings.Contains(strings.Join(l.Entry, " "), "fsdp_sft_trainer") {
		l.Defaults(actor + "use_dynamic_bsz=true")
	}
}

func batch(l *launch.Launch, supervised bool) {
	samples := launch.Samples{Count: l.Size(256, actor+"ppo_mini_batch_size"), Length: l.Size(1024, "data.max_length")}
	if !supervised {
		samples.Count *= min(l.Size(1, root+"rollout.n"), 1<<12)
		samples.Length = l.Size(512, "data.max_prompt_length") + l.Size(512, "data.max_response_length")
		l.Defaults("balance_data=true")
		l.WarnOfRollout()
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
	l.Rename("reshard_after_forward=torch_fsdp2_reshard_after_forward " + actor + "ulysses_sequence_parallel_size=context_parallel_size")
	l.Defaults("use_torch_fsdp2=true cp_comm_type=a2a moe_grouped_gemm=true gradient_accumulation_fusion=false attention_backend=flash " + model + "enable_gradient_checkpointing=true")
	if l.On(model + "enable_gradient_checkpointing") {
		l.Defaults("recompute_granularity=full recompute_method=uniform")
	}
	if shards := l.Size(0, "fsdp_size"); shards > 0 && shards < l.World() { // HSDP
		l.Assume("num_distributed_optimizer_instances", l.World()/shards)
	}
	if l.On("offload_policy") {
		l.Assume("optimizer_cpu_offload", true)
		l.Warnf("offload_policy also keeps weights and gradients on the host, and only the optimizer's offload is modelled")
	}
}
