// Package swift is the driver of ms-swift 3602360, whose megatron command takes Megatron's
// names with underscores and explicit values, and a model by its name or folder.
package swift

import (
	"cmp"
	"regexp"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/tree"
	"github.com/pipec-dev/pipec/internal/drivers/launch"
	"github.com/pipec-dev/pipec/internal/drivers/megatron"
)

// Driver is ms-swift's.
var Driver = launch.Driver{Name: "swift", Rules: "megatron", Detect: detect, Import: translate, Export: export}

func detect(l *launch.Launch) bool {
	if doc := l.Doc; doc != nil {
		named := cmp.Or(doc.Get("model"), doc.Get("mcore_model"))
		return named != nil && named.Kind == tree.Scalar && doc.Get("parallel") == nil
	}
	return len(l.Entry) > 1 && (l.Entry[0] == "megatron" || l.Entry[0] == "swift") || strings.Contains(strings.Join(l.Entry, " "), "swift") && l.Has("micro_batch_size") ||
		l.Has("max_length") && l.Has("micro_batch_size") && !l.Has("seq_length")
}

// defaults are those of swift/megatron/arguments/megatron_args.py that differ from Megatron's.
const defaults = `micro_batch_size=1 global_batch_size=16 recompute_granularity=selective use_distributed_optimizer=true moe_grouped_gemm=true
	cross_entropy_loss_fusion=true moe_token_dispatcher_type=alltoall expert_tensor_parallel_size=1 attention_backend=flash bf16=true
	tuner_type=full freeze_vit=true freeze_aligner=true muon_tp_mode=blockwise`

// ownFlags concern data, outputs and the rollout.
var ownFlags = regexp.MustCompile(`^rollout\.|^(advantage|tau|colocate|vllm|use_vllm|sleep|offload|reward|num_generations|steps_per|generation|temperature|top_[pk]|beta|epsilon|dynamic_sample|overlong|` +
	`importance|rpo|lmbda|teacher|gkd|sft_alpha|(un)?desirable|center|multi_turn|max_turns|(use_)?gym|report_to|system|external_plugins|model_(author|name|type|kwargs)|` +
	`merge_lora|lora_(alpha|dropout)|add_non|enable_thinking|agent|template|truncation|streaming|use_hf|check_model|group_by|cached|remove_unused|new_special|` +
	`max_(completion|epochs)|num_(train|labels)|padding_free|use_ray|env|stream|attn_impl|linear_decoupled|adapters|ref|mcore|rlhf_type|vit|aligner|output_dir)(_|$)`)

// modelFlags name the model.
var modelFlags = []string{"model", "mcore_model", "load"}

func translate(l *launch.Launch) {
	if len(l.Entry) > 0 && l.Entry[0] == "swift" {
		l.Fail("Write a job with the model's config.json and software: pytorch.", "this launch uses ms-swift's Transformers trainer, and only its megatron command is read")
		return
	}
	readConfig(l)
	if extra, err := tree.Parse("", []byte(l.Find("megatron_extra_kwargs").Text())); err == nil { // fields of Megatron Core's config
		for _, field := range extra.Items {
			l.Assume(field.Key, cmp.Or(field.Text, field.Flow()))
		}
	}
	l.Lift("megatron_extra_kwargs.")
	l.DropNulls()
	l.Lift("train.") // a config for Ray has a section for each role
	l.Rename("gpus=world_size")
	for variable, name := range map[string]string{"NNODES": "nnodes", "NPROC_PER_NODE": "nproc_per_node"} {
		if value := cmp.Or(l.Given[variable], l.Env[variable]); value != "" && !l.Has(name) && l.Given["parallel.dp"] == "" {
			l.Assume(name, value)
		}
	}
	l.Rename("max_length=seq_length packing_length=seq_length train_type=tuner_type target_modules=lora_target_modules")
	if l.Word("torch_dtype") == "float16" {
		l.Defaults("fp16=true")
	}
	l.Defaults(defaults)
	if strings.Contains(l.Word("optimizer"), "muon") { // only dist_muon then shards the state
		l.Assume("use_distributed_optimizer", false)
	}
	if l.Has("adapters", "mcore_adapter") && l.Word("tuner_type") == "full" {
		l.Assume("tuner_type", "lora")
	}
	l.Env["CUDA_DEVICE_MAX_CONNECTIONS"] = cmp.Or(l.Env["CUDA_DEVICE_MAX_CONNECTIONS"], "1")
	l.Hint("training.seq", "ms-swift's name for it is --max_length.")
	describe(l)
	l.Ignore(ownFlags)
	model := l.NamedModel(modelFlags...)
	megatron.TranslateNamed(l, model)
	l.Keep("swift", func(name string, _ *launch.Arg) bool {
		if l.Dump {
			return name == "model"
		}
		return name == "megatron_extra_kwargs" || !inPlan(name) && !strings.Contains(name, ".") && name != "config"
	})
}

// readConfig reads the keys of a YAML or JSON file, given alone or to the command. The command's own flags win.
func readConfig(l *launch.Launch) {
	doc := l.Doc
	if name := cmp.Or(l.Find("config").Text(), strings.Join(l.Entry[min(2, len(l.Entry)):], " ")); doc == nil && name != "" {
		doc = l.ConfigBeside(name)
		if doc == nil {
			return
		}
	}
	if doc != nil {
		l.Underneath(doc)
		l.Dump = doc.Get("model_dir") != nil // the args.json of a run, which has every default
		l.ReadVariables(doc.Get("ENV"))
		l.Ignore(regexp.MustCompile(`^env\.`))
	}
}

// describe warns where a step is not that of plain training on full sequences.
func describe(l *launch.Launch) {
	switch kind := l.Word("rlhf_type"); kind {
	case "":
	case "grpo", "gkd":
		l.WarnOfRollout()
		if completion := l.Size(512, "max_completion_length"); l.Has("seq_length") { // max_length is then the prompt's
			multiple := 2 * l.Size(1, "tensor_model_parallel_size") * l.Size(1, "context_parallel_size")
			l.Assume("seq_length", (l.Size(0, "seq_length")+completion+multiple-1)/max(1, multiple)*multiple)
		}
	default:
		l.Warnf("%s is modelled as plain training: its reference model and the second answer of each pair are left out", kind)
	}
	if !l.On("packing") {
		l.WarnOfRagged()
	}
	if task := l.Word("task_type"); task != "" && task != "causal_lm" {
		l.Warnf("the head for %s is modelled as a language model's, whose logits take far more memory", task)
	}
}
