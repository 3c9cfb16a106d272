// Package bridge is the driver of Megatron-Bridge 067f987, whose config holds Megatron Core's fields in sections.
package bridge

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/drivers/launch"
	"github.com/pipec-dev/pipec/internal/drivers/megatron"
	"github.com/pipec-dev/pipec/internal/drivers/shell"
)

// Driver is Megatron-Bridge's.
var Driver = launch.Driver{Name: "bridge", Rules: "megatron", Detect: detect, Import: translate, Export: export}

// sections hold the fields that a job reads. A later one wins, as it does when Bridge sets up a run.
var sections = []string{"dataset.", "train.", "optimizer.", "ddp.", "dist.", "model.", "mixed_precision.", "comm_overlap."}

func detect(l *launch.Launch) bool {
	if l.Doc != nil {
		return slices.ContainsFunc([]string{"train", "dataset", "ddp", "comm_overlap", "mixed_precision"}, func(key string) bool { return l.Doc.Get(key) != nil }) ||
			l.Doc.Get("model", "seq_length") != nil || l.Doc.Get("model", "tensor_model_parallel_size") != nil
	}
	for _, a := range l.Args {
		key := strings.TrimLeft(a.Flag, "+")
		if (strings.HasPrefix(key, "model.") || strings.HasPrefix(key, "train.")) && !l.Has("trainer.num_nodes") {
			return true
		}
	}
	return l.Has("recipe") || slices.ContainsFunc(l.Entry, func(w string) bool { return strings.HasSuffix(w, "run_recipe.py") })
}

// defaults are those of GPTModelProvider and of the recipes' common settings that differ from Megatron's flags.
const defaults = `transformer_impl=transformer_engine gradient_accumulation_fusion=true cross_entropy_loss_fusion=true use_distributed_optimizer=true
	overlap_p2p_comm=true bf16=true fp8_recipe=tensorwise`

// shortFlags are those of scripts/training/run_recipe.py.
const shortFlags = `-gb=global_batch_size -mb=micro_batch_size -sl=seq_length -tp=tensor_model_parallel_size -pp=pipeline_model_parallel_size
	-cp=context_parallel_size -vp=virtual_pipeline_model_parallel_size -ep=expert_model_parallel_size -etp=expert_tensor_parallel_size`

func translate(l *launch.Launch) {
	if name := l.Find("config_file").Text(); name != "" && l.Doc == nil {
		l.Underneath(l.ConfigBeside(name))
	}
	if l.Doc != nil {
		l.Flatten("", l.Doc)
		l.ReadVariables(l.Doc.Get("env_vars"))
		l.Dump = l.Doc.Get("_target_") != nil || l.Doc.Get("model", "_target_") != nil
	}
	l.Unfold()
	l.DropNulls()
	var marks []string
	if slices.ContainsFunc(l.Names(), func(name string) bool { return strings.HasPrefix(name, "comm_overlap.") }) {
		marks = []string{overlapSection + fmt.Sprint(l.On("comm_overlap.tp_comm_overlap"))}
	}
	l.Rename("nodes=nnodes gpus_per_node=nproc_per_node dataset.sequence_length=dataset.seq_length tokenizer.vocab_size=vocab_size tokenizer.tokenizer_model=tokenizer_model")
	l.ShortFlags(shortFlags)
	if l.On("dataset.inter_document_masking", "dataset.enable_offline_packing",
		"dataset.enable_in_batch_packing", "dataset.pack_sequences_in_batch", "dataset.packed_sequence_specs.packed_sequence_size") {
		l.Assume("packing", true)
	}
	l.Ignore(regexp.MustCompile(`^dataset\.`))
	l.Lift("model.transformer.")                   // where the newer model configs keep Megatron Core's fields
	l.Rename("dataset.seq_length=data_seq_length") // the model's may be its limit, and the data's is what runs
	l.Lift(sections...)
	if limit := l.Find("seq_length"); limit != nil { // which is also the size of a table of learned positions
		l.Args["max_position_embeddings"] = limit
	}
	l.Rename("data_seq_length=seq_length")
	precision(l)
	if l.On("grad_reduce_in_fp32") {
		l.Assume("accumulate_allreduce_grads_in_fp32", true)
	}
	l.Rename(megatron.FieldNames)
	l.Defaults(defaults)
	decode(l)
	adapters(l)
	l.Ignore(regexp.MustCompile(`\.|^(recipe|mode|step_func|max_steps|warmup_iters|_target_|should_pad_vocab|activation_func|deallocate_pipeline_outputs)$`))
	switch {
	case l.Has("hidden_size"):
		sizes(l)
		megatron.Translate(l, false)
	case l.GivesModel():
		l.Warnf("the recipe is not read, so what the overrides leave out has Megatron's default, not the recipe's")
		l.Defaults("moe_grouped_gemm=true moe_token_dispatcher_type=alltoall")
		megatron.TranslateNamed(l, l.NamedModel())
	default:
		recipe := "its recipe"
		if a := l.Find("recipe", "model"); a != nil {
			recipe = "the recipe " + text.Quote(shell.Plain(a.Text()))
		}
		l.Fail(launch.DumpBridge+"\nOr give the model with --set model=NAME, and the overrides are read over Megatron's defaults.",
			"this only overrides %s, which exists only as Python", recipe)
	}
	l.Keep("bridge", func(name string, a *launch.Arg) bool {
		section, field, _ := strings.Cut(name, ".")
		if l.Dump { // of its hundreds of defaults, only those that change what is trained
			return section == "model" && modelField.MatchString(field) && field != "activation_func" && a.Text() != "null" ||
				section == "mixed_precision" && numerics.MatchString(field) && a.IsTrue()
		}
		return !strings.HasPrefix(a.Flag, "--") && !inPlan(name)
	}, append(marks, precisionFields(l)...)...)
}

// numerics matches the fields of mixed_precision that no key of a job holds.
var numerics = regexp.MustCompile(`^(fp8|fp8_margin|fp8_amax_\w+|first_last_layers_bf16|num_layers_at_\w+)$`)

// precisionFields returns those fields for a mixed_precision that is given by its name.
func precisionFields(l *launch.Launch) []string {
	name := launch.NameOf(l.Word("mixed_precision"))
	start, end := 1, 1
	switch {
	case strings.HasPrefix(name, "nemotron_3_super"):
		start, end = 0, 14
	case !strings.Contains(name, "current_scaling"):
		return nil
	case strings.HasPrefix(name, "n"): // Nemotron-H's and Nano's
		start, end = 2, 2
	}
	return strings.Fields(fmt.Sprintf("mixed_precision.first_last_layers_bf16=true mixed_precision.num_layers_at_start_in_bf16=%d mixed_precision.num_layers_at_end_in_bf16=%d", start, end))
}

// recipes gives the FP8 recipe that a word in a mixed_precision name stands for (training/mixed_precision.py).
var recipes = [][2]string{{"mxfp8", "mxfp8"}, {"nanov2", "blockwise"}, {"current_scaling", "tensorwise"}, {"subchannel", "blockwise"}, {"delayed", "delayed"}}

// precision expands a named mixed_precision.
func precision(l *launch.Launch) {
	name := launch.NameOf(l.Word("mixed_precision"))
	if name == "" {
		return
	}
	if !strings.Contains(name, "16") {
		l.Refuse(l.Find("mixed_precision"), "Its names are such as bf16_mixed and bf16_with_mxfp8_mixed.", "%s is not a known precision", text.Quote(name))
	}
	l.Defaults(fmt.Sprintf("fp16=%t grad_reduce_in_fp32=%t", strings.HasPrefix(name, "fp16"), !strings.HasPrefix(name, "fp16")))
	if i := slices.IndexFunc(recipes, func(r [2]string) bool { return strings.Contains(name, r[0]) }); i >= 0 {
		l.Defaults("fp8=hybrid fp8_recipe=" + recipes[i][1] + " fp8_param_gather=" + fmt.Sprint(recipes[i][0] != "subchannel"))
	}
	if precisionFields(l) != nil && !l.Has("first_last_layers_bf16") {
		l.Assume("first_last_layers_bf16", true)
		l.Args["first_last_layers_bf16"].Used = false // so that it is named as not modelled
	}
	if strings.Contains(name, "nvfp4") {
		l.Defaults("fp4=e2m1 fp4_recipe=nvfp4 fp4_param_gather=true")
	}
}

var layoutNames = strings.NewReplacer("embedding", "E", "decoder", "t", "mtp", "m", "loss", "L", "],", "|", "[", "", "]", "", ",", "", " ", "", `"`, "", "'", "")

// backends lists the members of AttnBackend from 1, since an older saved config has only the number.
var backends = []string{"flash", "fused", "unfused", "local", "auto"}

// decode turns the values that a config writes in its own way into the words of flags.
func decode(l *launch.Launch) {
	if n, err := strconv.Atoi(l.Args["attention_backend"].Text()); err == nil && n >= 1 && n <= len(backends) {
		l.Args["attention_backend"].Words = []string{backends[n-1]}
	}
	if a := l.Args["pipeline_model_parallel_layout"]; strings.HasPrefix(a.Text(), "[") {
		a.Words = []string{layoutNames.Replace(a.Text())}
	}
	if l.Has("pipeline_model_parallel_layout") { // a saved config has the count that follows from it
		delete(l.Args, "virtual_pipeline_model_parallel_size")
	}
	if dp := l.Size(0, "data_parallel_size"); dp > 0 && l.World() == 0 && l.Given["parallel.dp"] == "" {
		l.Assume("world_size", dp*l.Size(1, "tensor_model_parallel_size")*l.Size(1, "pipeline_model_parallel_size")*l.Size(1, "context_parallel_size"))
	}
}

// sizes states the fields of a model that the flags give in another way.
func sizes(l *launch.Launch) {
	if l.Has("num_query_groups") {
		l.Assume("group_query_attention", true)
	}
	if !l.On("should_pad_vocab") {
		l.Assume("make_vocab_size_divisible_by", 1)
	}
}

func adapters(l *launch.Launch) {
	if l.Has("peft.dim", "peft._target_", "peft.target_modules") || slices.Contains([]string{"lora", "dora"}, l.Word("mode")) {
		l.Rename("peft.share_expert_adapters=share_expert_adapters peft.dim=lora_rank peft.target_modules=lora_target_modules")
		l.Defaults("tuner_type=lora lora_rank=32 share_expert_adapters=true")
	}
}
