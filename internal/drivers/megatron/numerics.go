package megatron

import (
	"cmp"
	"slices"
	"strings"

	"github.com/pipec-dev/pipec/internal/drivers/launch"
)

func dtype(torch string) string {
	return strings.NewReplacer("bfloat", "bf", "float", "fp").Replace(torch)
}

func (t *translation) precision() {
	half := pick(t.On("fp16"), "fp16", "bf16")
	if !t.On("fp16", "bf16") {
		t.Warnf("with neither --bf16 nor --fp16 the run is in fp32, which is not modelled; bf16 stands in for it")
	}
	switch {
	case t.On("fp4", "fp4_format"):
		t.Find("fp4_recipe") // NVFP4 is the only one
		t.Set("training.dtype", "fp4", "fp4_format")
		t.Flag("training.quantized_params", t.On("fp4_param_gather", "fp4_param"))
	case t.On("fp8", "fp8_format", "fp8_hybrid", "fp8_e4m3"):
		t.Set("training.dtype", "fp8", "fp8_format")
		t.fp8()
	default:
		t.Set("training.dtype", half)
	}
	wide := t.On("accumulate_allreduce_grads_in_fp32") || half == "bf16" && (!t.Dump || t.Args["accumulate_allreduce_grads_in_fp32"] == nil)
	if main := dtype(t.Word("main_grads_dtype")); t.On("grad_reduce_in_bf16") || main == "bf16" {
		wide = false
	}
	if t.On("use_megatron_fsdp") && (!t.Dump || t.Has("megatron_fsdp_main_params_dtype")) { // by default it keeps them in the weights' type
		wide = dtype(t.Word("megatron_fsdp_main_grads_dtype")) == "fp32"
	}
	t.Set("training.grad_dtype", pick(wide, "fp32", half))
}

func (t *translation) fp8() {
	switch recipe := t.Word("fp8_recipe"); recipe {
	case "", "delayed":
	case "tensorwise", "blockwise", "mxfp8":
		t.Set("training.recipe", recipe, "fp8_recipe")
	default:
		t.Warnf("the FP8 recipe %s is not modelled; delayed scaling stands in for it", recipe)
	}
	t.Flag("training.quantized_params", t.On("fp8_param_gather", "fp8_param"))
	t.Flag("training.fp8_attention", t.On("fp8_dot_product_attention", "fp8_multi_head_attention"))
}

func (t *translation) optimizer() {
	switch kind := t.Word("optimizer"); {
	case strings.Contains(kind, "muon"):
		t.Set("training.optimizer.kind", "muon", "optimizer")
		if mode := cmp.Or(t.Word("muon_tp_mode"), "duplicated"); t.tp > 1 {
			t.Set("training.optimizer.muon_tp", mode, "muon_tp_mode")
		}
	case kind != "" && !strings.Contains(kind, "adam"):
		t.Warnf("the %s optimizer is not modelled; Adam's state and time stand in for it", kind)
	}
	state := strings.Replace(dtype(t.Word("exp_avg_dtype")), "uint8", "fp8", 1) // a log has the type that holds it
	if slices.Contains([]string{"bf16", "fp16", "fp8"}, state) {
		t.Set("training.optimizer.state_dtype", state, "exp_avg_dtype")
	}
	offload := t.On("optimizer_cpu_offload", "swap_optimizer", "cpu_optimizer")
	share := 1.0
	if t.On("optimizer_cpu_offload") {
		share = t.Number(1, "optimizer_offload_fraction")
	}
	if offload && share > 0 {
		t.Set("training.optimizer.offload", true)
		if share != 1 {
			t.Set("training.optimizer.offload_share", share, "optimizer_offload_fraction")
		}
		if t.mindspeed && t.On("optimizer_cpu_offload") {
			t.Set("training.optimizer.step_on", "cpu")
		}
	}
	// Transformer Engine's Adam keeps only the 16 bits that a bf16 weight lacks, and so does MindSpeed's reuse.
	remainder := t.On("use_precision_aware_optimizer") && !offload && !t.mindspeed && (!t.Has("store_param_remainders") || t.On("store_param_remainders"))
	if (remainder || t.On("reuse_fp32_param")) && !t.On("fp16") && t.Job.Get("training", "quantized_params") == nil {
		t.Set("training.optimizer.master", "remainder")
	}
}

// adapterTargets gives a job's word for the names by which Megatron and Hugging Face know a matmul.
var adapterTargets = [][2]string{
	{"linear_fc1", "up"}, {"gate_proj", "up"}, {"linear_fc2", "down"}, {"linear_q", "qkv"}, {"linear_kv", "qkv"},
	{"up_proj", "up"}, {"down_proj", "down"}, {"q_proj", "qkv"}, {"k_proj", "qkv"}, {"v_proj", "qkv"}, {"in_proj", "qkv"},
	{"linear_proj", "out"}, {"o_proj", "out"}, {"out_proj", "out"},
}

const everyMatmul = "all-linear"

// adapters reads LoRA, which MindSpeed turns on by naming targets, and the others by a tuner type.
func (t *translation) adapters() {
	names, rank := t.List("lora_target_modules"), t.Size(pick(t.mindspeed && t.named == nil, 16, 8), "lora_rank", "lora_r")
	if kind := t.Word("tuner_type"); !strings.HasPrefix(kind, "lora") && (kind != "" || len(names) == 0) {
		return
	}
	t.Set("training.lora.rank", rank, "lora_rank", "lora_r")
	var targets []string
	for _, name := range names {
		i := slices.IndexFunc(adapterTargets, func(pair [2]string) bool { return strings.Contains(name, pair[0]) })
		switch {
		case name == everyMatmul:
		case i < 0:
			t.Warnf("an adapter on %s is not modelled", name)
		case !slices.Contains(targets, adapterTargets[i][1]):
			targets = append(targets, adapterTargets[i][1])
		}
	}
	if targets != nil && len(targets) < 4 && !slices.Contains(names, everyMatmul) { // all four are a job's default
		t.Set("training.lora.targets", launch.Words(strings.Join(targets, ", ")), "lora_target_modules")
	}
	t.Flag("training.lora.per_expert", t.moe && !t.On("share_expert_adapters"))
	if t.On("modules_to_save") {
		t.Warnf("%s trains %s beside the adapters, which is not modelled", t.Find("modules_to_save").Flag, t.Value("modules_to_save"))
	}
}

// frozen reads the parts of the model that are not trained.
func (t *translation) frozen() {
	language := t.On("freeze_llm", "freeze_lm", "freeze_language_model", "freeze_all_layers")
	encoder, projector := t.On("freeze_vit", "freeze_vision_model", "freeze_vision_tower"), t.On("freeze_aligner", "freeze_vision_projection")
	names := t.List("freeze_parameters")
	if t.Job.Get("training", "lora") != nil { // they then only choose where adapters go
		return
	}
	var parts []string
	for _, name := range names {
		if strings.Contains(name, "embed") {
			parts = []string{"embedding"}
		} else {
			t.Warnf("%s is frozen, and is modelled as if it were trained", name)
		}
	}
	sees := t.Job.Get("model", "vision") != nil
	switch {
	case sees && encoder && projector:
		parts = append(parts, "vision")
	case sees && (encoder || projector):
		parts = append(parts, pick(encoder, "encoder", "projector"))
	}
	if language && sees && (!encoder || !projector) {
		parts = append(parts, "language")
	} else if language {
		t.Warnf("the language model is frozen, and is modelled as if it were trained, since nothing else that is modelled would be")
	}
	if parts != nil {
		t.Set("training.freeze", launch.Words(strings.Join(parts, ", ")), "freeze_parameters")
	}
}
