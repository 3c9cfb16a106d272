// Package mindformers is the driver of MindFormers 167a50d, whose whole run is one YAML file.
package mindformers

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/tree"
	"github.com/pipec-dev/pipec/internal/drivers/launch"
	"github.com/pipec-dev/pipec/ir/spec"
)

// Driver is MindFormers'.
var Driver = launch.Driver{Name: "mindformers", Detect: detect, Import: translate, Export: export}

func detect(l *launch.Launch) bool {
	return l.Doc.Get("parallel_config") != nil || l.Doc.Get("model", "model_config") != nil || isPyNative(l.Doc) ||
		slices.ContainsFunc(l.Entry, func(w string) bool { return strings.HasSuffix(w, "run_mindformer.py") })
}

// The sections of the file, as prefixes of its keys.
const (
	model    = "model.model_config."
	sizes    = "parallel_config."
	pipeline = "parallel.pipeline_config."
	sharding = "parallel.parallel_optimizer_config."
)

func translate(l *launch.Launch) {
	if l.Doc == nil {
		l.Doc = l.ConfigBeside(l.Find("config").Text())
		if l.Doc == nil {
			return
		}
	}
	l.Underneath(l.Doc) // the command may override it, as with --parallel_config.data_parallel 8
	l.DropNulls()
	if isPyNative(l.Doc) {
		asGraphConfig(l)
	}
	if mode := l.Word("run_mode"); mode == "predict" || mode == "eval" {
		l.Refuse(l.Find("run_mode"), "pipec decode times a decode step of a job's model.", "this config runs inference, not training")
		return
	}
	m := readModel(l)
	if m == nil {
		return
	}
	l.Positive(sizes+"data_parallel", sizes+"model_parallel", sizes+"pipeline_stage", sizes+"micro_batch_num", "runner_config.batch_size")
	training(l, m)
	parallel(l, m)
	l.Set("cluster", &tree.Node{Kind: tree.Map})
	l.Set("framework", "mindformers")
	if isPyNative(l.Doc) {
		pyNative(l, m)
	} else {
		passes(l, m)
	}
	if m.MoE != nil {
		l.Set("passes.dispatch", dispatcher(l), model+"moe_token_dispatcher_type")
	}
	l.Set("passes.swap", launch.Words("none"))
	l.Set("passes.host_order", false)
	l.SetVariables()
	l.Keep("mindformers", func(name string, a *launch.Arg) bool {
		return describesModel.MatchString(name) && !slices.Contains(planKeys, name) && !strings.HasPrefix(a.Flag, "--")
	})
	for _, key := range unmodelled {
		if a := l.Find(key); a != nil && a.IsTrue() && a.Text() != "1" {
			l.Warnf("not modelled, though speed or memory depends on it: %s", key)
		}
	}
}

var describesModel = regexp.MustCompile(`^(model\.(model_config|arch)\.|moe_config\.|pretrained_model_dir$|use_legacy$)`)

var unmodelled = []string{
	"swap_config.swap", "recompute_config.select_comm_recompute", "recompute_config.select_recompute_exclude", sizes + "seq_split_num",
	model + "fp32_residual_connection", model + "moe_shared_expert_overlap", model + "window_size", model + "nope_layer_interval",
	eager + "cpu_offload", eager + "dense_fsdp_shard_size",
}

func dispatcher(l *launch.Launch) string {
	if strings.HasPrefix(l.Word(model+"moe_token_dispatcher_type"), "alltoall_dered") || l.On("moe_config.enable_deredundency") {
		return "hierarchical"
	}
	return "alltoall"
}

func training(l *launch.Launch, m *spec.Model) {
	for _, handler := range cmp.Or(l.Doc.Get("train_dataset", "data_loader", "handler"), &tree.Node{}).Items { // fine-tuning pads or packs to its length
		if length := handler.Get("seq_length"); length != nil {
			l.Put("train_dataset.data_loader.seq_length", length.KeyPos, length.Text)
		}
	}
	l.Copy("training.seq", 0, model+"seq_length", "train_dataset.data_loader.config.seq_length", "train_dataset.data_loader.seq_length")
	micro, rounds := size(l, "runner_config.batch_size")*size(l, "micro_batch_interleave_num"), size(l, "runner_config.gradient_accumulation_steps")
	if size(l, sizes+"pipeline_stage") > 1 { // mindformers/trainer/base_trainer.py
		rounds = size(l, sizes+"micro_batch_num")
	}
	l.Set("training.global_batch", micro*rounds*size(l, sizes+"data_parallel"), sizes+"micro_batch_num", "runner_config.batch_size")
	l.Set("training.micro_batch", micro, "runner_config.batch_size")
	l.Set("training.dtype", cmp.Or(halves[l.Word(model+"compute_dtype")], "bf16"))
	l.Set("training.grad_dtype", cmp.Or(halves[l.Word(model+"params_dtype", model+"param_init_type")], "fp32"))
	l.Set("training.flash_attention", l.OnUnlessOff(model+"use_flash_attention"))
	if m.MoE != nil {
		l.Set("training.fused_kernels", l.On(model+"moe_permute_fusion", model+"use_fused_ops_permute", "moe_config.use_fused_ops_permute"))
	}
	if l.On(model + "use_eod_attn_mask_compression") {
		l.WarnOfPacking()
	}
	for scope, loss := range balancingLosses {
		if l.Word(model+"moe_router_load_balancing_type") == loss && m.MoE != nil {
			l.Set("training.routing.loss_scope", scope)
		}
	}
	usual := 0.0
	if l.Has(model+"model_type") && !l.Has(model+"type") { // TransformerConfig's, which the legacy models do not use
		usual = 0.1
	}
	l.Set("training.dropout", max(l.Number(0, model+"attention_dropout"), l.Number(usual, model+"hidden_dropout")) > 0)
	optimizer(l)
	if capacity := l.Number(0, model+"moe_expert_capacity_factor", "moe_config.capacity_factor"); capacity > 0 && m.MoE != nil && !l.On("moe_config.use_gmm") {
		l.Set("training.routing.capacity", capacity, model+"moe_expert_capacity_factor", "moe_config.capacity_factor")
	}
}

var halves = map[string]string{"bfloat16": "bf16", "bf16": "bf16", "float16": "fp16", "fp16": "fp16"}

// size is a count that is 1 unless given, and small enough to multiply.
func size(l *launch.Launch, key string) int { return min(l.Size(1, key), 1<<15) }

func optimizer(l *launch.Launch) {
	if kind := l.Word("optimizer.type"); kind == "muon" {
		l.Set("training.optimizer.kind", "muon", "optimizer.type")
	} else if kind != "" && !strings.Contains(kind, "adam") {
		l.Warnf("the %s optimizer is not modelled; Adam's state and time stand in for it", kind)
	}
	l.Flag("training.optimizer.offload", l.On("optimizer.swap"))
	if l.Has(model + "pet_config.lora_rank") {
		l.Copy("training.lora.rank", 0, model+"pet_config.lora_rank")
		l.Warnf("the adapters' targets are patterns, which are not read: every matmul is taken to have one")
	}
}

func parallel(l *launch.Launch, m *spec.Model) {
	l.Copy("parallel.tp", 1, sizes+"model_parallel")
	l.Copy("parallel.pp", 1, sizes+"pipeline_stage")
	if m.MoE != nil {
		l.Copy("parallel.ep", 1, sizes+"expert_parallel")
		l.Copy("parallel.etp", 1, sizes+"expert_model_parallel", "moe_config.expert_model_parallel")
	}
	if cp := size(l, sizes+"context_parallel"); cp > 1 {
		l.Set("parallel.cp", cp, sizes+"context_parallel")
		switch algorithm := l.Word(sizes + "context_parallel_algo"); algorithm {
		case "ulysses_cp":
			l.Set("parallel.cp_exchange", "alltoall")
		case "hybrid_cp":
			l.Warnf("the context-parallel exchange %s is not modelled; a ring stands in for it", algorithm)
		}
	}
	if l.Given["cluster.devices"] == "" {
		l.Copy("parallel.dp", 1, sizes+"data_parallel")
	}
	l.Set("parallel.sequence_parallel", l.On(sizes+"use_seq_parallel"))
	zero := 0
	if l.On("parallel.enable_parallel_optimizer") {
		zero = 1
		if l.On(sharding + "gradient_accumulation_shard") {
			zero = 2
		}
	}
	l.Set("parallel.zero", zero)
	if shard := l.Size(0, sharding+"optimizer_weight_shard_size"); zero > 0 && shard > 1 && shard < size(l, sizes+"data_parallel") {
		l.Set("parallel.shard", shard, sharding+"optimizer_weight_shard_size")
	}
}
