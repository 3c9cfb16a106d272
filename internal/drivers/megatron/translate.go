package megatron

import (
	"cmp"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/pipec-dev/pipec/internal/base/tree"
	"github.com/pipec-dev/pipec/internal/base/units"
)

// translation builds the job file of a launch. Defaults are those of Megatron-LM d98e8a6.
type translation struct {
	*launch
	job     *tree.Node
	origins map[string]*arg // the argument behind each key

	mindspeed bool
	moe       bool
	mla       bool
	mtp       int
	tp, pp    int
	pipeline  pipeline
}

func translate(l *launch) *translation {
	t := &translation{launch: l, job: &tree.Node{Kind: tree.Map}, origins: map[string]*arg{}}
	t.mindspeed = slices.ContainsFunc(pick(l.dump, mindspeedDumps, mindspeedOnly), func(name string) bool { return l.args[name] != nil }) || strings.Contains(l.value("spec"), "mindspeed")
	l.positive("tensor_model_parallel_size", "pipeline_model_parallel_size", "context_parallel_size", "micro_batch_size", "global_batch_size")
	t.tp, t.pp = l.size(1, "tensor_model_parallel_size"), l.size(1, "pipeline_model_parallel_size")
	t.mtp = l.size(0, "mtp_num_layers", "num_nextn_predict_layers")
	t.pipeline = t.place()
	name := filepath.Base(l.source.Name)
	t.set("name", strings.TrimSuffix(strings.TrimSuffix(name, filepath.Ext(name)), ".model_config"))
	t.model()
	t.training()
	t.parallel()
	t.cluster()
	t.set("framework", pick(t.mindspeed, "mindspeed", "megatron"))
	t.passes()
	t.results()
	t.warnUnused()
	return t
}

var mindspeedOnly = strings.Fields(`noop_layers num_layer_list use_fused_rmsnorm use_fused_swiglu use_fused_rotary_pos_emb moe_fb_overlap
	schedules_method context_parallel_algo moe_permutation_async_comm use_ascend_coc use_ascend_mc2 swap_attention moe_tp_extend_ep
	recompute_activation_function recompute_norm recompute_mla_up_proj moe_zero_memory swap_optimizer pipeline_num_transformer_layers
	moe_alltoall_overlap_comm enable_expert_placement`)

// mindspeedDumps tell its argument dump from those of GPU forks, which have taken over some of its flags.
var mindspeedDumps = []string{"use_ascend_coc", "use_fused_rotary_pos_emb", "noop_layers"}

// set gives a key a value that comes from the first of some arguments.
func (t *translation) set(key string, value any, from ...string) {
	n, ok := value.(*tree.Node)
	if s, isText := value.(string); isText {
		n = tree.String(s)
	} else if !ok {
		n = tree.Plain(value)
	}
	t.job, t.origins[key] = t.job.Set(strings.Split(key, "."), n), t.find(from...)
}

// copy gives a key the size that an argument has, or fallback, unless that is 0.
func (t *translation) copy(key string, fallback int, from ...string) int {
	n := t.size(fallback, from...)
	if n != 0 {
		t.set(key, n, from...)
	}
	return n
}

// flag sets a key that is false by default.
func (t *translation) flag(key string, on bool) {
	if on {
		t.set(key, true)
	}
}

func (t *translation) model() {
	if n := len(t.pipeline.layers); n > 0 {
		t.set("model.layers", n, layerCount...)
	}
	hidden, heads := t.copy("model.hidden", 0, "hidden_size"), t.copy("model.heads", 0, "num_attention_heads")
	t.attention(hidden, heads)
	gated, ffn := t.on("swiglu", "geglu", "quick_geglu", "gated_linear_unit", "glu_activation"), 4*hidden
	if t.on("swiglu") {
		ffn = ffn * 2 / 3 / 64 * 64
	}
	ffn = t.copy("model.ffn", ffn, "ffn_hidden_size")
	t.set("model.mlp", pick(gated, "swiglu", "gelu"))
	t.vocabulary()
	t.set("model.tied_embeddings", !t.on("untie_embeddings_and_output_weights"))
	if t.word("normalization") != "rmsnorm" {
		t.set("model.norm", "layer")
	}
	t.flag("model.sandwich_norm", t.on("post_norm", "sandwich_norm"))
	learned := cmp.Or(t.word("position_embedding_type"), "learned_absolute")
	if strings.HasSuffix(learned, "absolute") && !t.on("use_rotary_position_embeddings") && (t.args["add_position_embedding"] == nil || t.on("add_position_embedding")) {
		t.copy("model.positions", 0, "max_position_embeddings")
		piped := t.on("deepspeed") && (t.args["pipeline_parallel"] == nil || t.on("pipeline_parallel")) && t.pp > 1
		t.flag("model.tied_positions", piped && !t.on("untie_embeddings_and_output_weights"))
	}
	bias := t.args["add_bias_linear"] == nil || t.on("add_bias_linear")
	t.flag("model.qkv_bias", t.on("add_qkv_bias") || bias)
	t.flag("model.output_bias", t.on("add_dense_bias") || bias)
	t.flag("model.mlp_bias", bias)
	t.experts(ffn, bias)
	t.copy("model.mtp_layers", 0, "mtp_num_layers", "num_nextn_predict_layers")
}

func pick[T any](cond bool, yes, no T) T {
	if cond {
		return yes
	}
	return no
}

func (t *translation) attention(hidden, heads int) {
	normed, groups, dim := t.on("qk_layernorm"), t.size(1, "num_query_groups"), t.size(0, "kv_channels")
	if t.mla = t.on("multi_latent_attention", "multi_head_latent_attention"); t.mla {
		t.copy("model.mla.q_rank", 0, "q_lora_rank")
		t.copy("model.mla.kv_rank", 32, "kv_lora_rank")
		t.copy("model.mla.nope_dim", 128, "qk_nope_head_dim", "qk_head_dim")
		t.copy("model.mla.rope_dim", 64, "qk_rope_head_dim", "qk_pos_emb_head_dim")
		t.copy("model.mla.v_dim", 128, "v_head_dim")
		t.find("group_query_attention")
	} else {
		if t.on("group_query_attention") {
			t.set("model.kv_heads", groups, "num_query_groups")
		} else if groups = t.size(heads, "num_key_value_heads"); groups != heads { // Megatron-DeepSpeed's
			t.set("model.kv_heads", groups, "num_key_value_heads")
		}
		if dim > 0 && dim*heads != hidden {
			t.set("model.head_dim", dim, "kv_channels")
		}
		t.flag("model.qk_norm", normed)
	}
	t.flag("model.attention_sinks", t.word("softmax_type") == "learnable")
	window := t.size(0, "sliding_window")
	if sides := t.list("window_size"); len(sides) > 0 { // the keys to the left of the query's own
		left, _ := units.ParseInt(sides[0])
		window = int(left) + 1
	}
	if window > 1 {
		t.set("model.window", window, "sliding_window", "window_size")
		if windowed := t.layerPattern("window_attn_skip_freq", func(slot, n int) bool { return (slot+1)%n != 0 }); windowed != nil {
			t.set("model.window_layers", t.pipeline.ranges(func(l layer) bool { return windowed[l.slot] }), "window_attn_skip_freq")
		}
	}
}

func (t *translation) vocabulary() {
	multiple, size, padded := t.size(128, "make_vocab_size_divisible_by"), t.size(0, "vocab_size"), t.size(0, "padded_vocab_size")
	if size == 0 && padded == 0 && t.word("tokenizer_type") == "gpt2bpetokenizer" {
		size = 50257
	}
	if step := min(multiple, 1<<20) * min(t.tp, 1<<20); padded > 0 && (size+step-1)/step*step != padded {
		if size = padded; padded%step != 0 {
			multiple = 1
		}
	}
	if size > 0 {
		t.set("model.vocab", size, "vocab_size", "padded_vocab_size")
	}
	if multiple != 128 {
		t.set("model.vocab_multiple", multiple, "make_vocab_size_divisible_by")
	}
}

func (t *translation) experts(ffn int, bias bool) {
	if a := t.find("num_experts"); a != nil && a.text() == "[1]" { // how Megatron-DeepSpeed logs a dense model
		return
	}
	if t.moe = t.copy("model.moe.experts", 0, "num_experts", "num_moe_experts") > 0; !t.moe {
		return
	}
	t.copy("model.moe.top_k", 2, "moe_router_topk")
	width := max(1, t.copy("model.moe.ffn", ffn, "moe_intermediate_size", "moe_ffn_hidden_size"))
	if shared := t.size(width*t.size(0, "n_shared_experts"), "moe_shared_expert_intermediate_size"); shared%width != 0 {
		t.set("model.moe.shared_ffn", shared, "moe_shared_expert_intermediate_size")
	} else if shared > 0 {
		t.set("model.moe.shared_experts", shared/width, "moe_shared_expert_intermediate_size", "n_shared_experts")
	}
	t.flag("model.moe.shared_gate", t.on("moe_shared_expert_gate", "shared_expert_gate"))
	t.flag("model.moe.router_bias", bias)
	first, sparse := t.size(0, "first_k_dense_replace"), t.layerPattern("moe_layer_freq", func(slot, n int) bool { return slot%n == 0 })
	dense := func(l layer) bool { return l.slot < first || sparse != nil && !sparse[l.slot] }
	layers, leading := t.pipeline.layers, 0
	for leading < len(layers) && dense(layers[leading]) {
		leading++
	}
	if leading > 0 {
		t.set("model.moe.dense_layers", leading, "first_k_dense_replace", "moe_layer_freq")
	}
	if slices.ContainsFunc(layers[leading:], dense) {
		t.set("model.moe.also_dense", t.pipeline.ranges(func(l layer) bool { return dense(l) && l.slot > layers[leading].slot }), "moe_layer_freq")
	}
	if !t.on("moe_grouped_gemm") {
		t.warnf("without --moe-grouped-gemm the experts run one by one, which is slower than the grouped matmul that is modelled")
	}
}

func (t *translation) training() {
	seq := t.copy("training.seq", 0, "seq_length", "encoder_seq_length")
	micro, replica := t.size(1, "micro_batch_size"), t.tp*t.pp*t.size(1, "context_parallel_size")
	batch := t.copy("training.global_batch", micro*(t.world()/max(1, replica)), "global_batch_size")
	t.set("training.micro_batch", micro, "micro_batch_size")
	t.precision()
	backend, engine := t.word("attention_backend"), cmp.Or(t.word("transformer_impl"), pick(t.dump || t.mindspeed, "local", "transformer_engine"))
	t.set("training.flash_attention", t.on("use_flash_attn", "use_flash_attn_v2") || engine != "local" && backend != "unfused" && backend != "local" && !t.mindspeed)
	accumulate, permute := t.onUnlessOff("gradient_accumulation_fusion"), t.on("moe_permute_fusion", "use_fused_moe_token_permute_and_unpermute")
	t.set("training.fused_kernels", pick(t.moe, permute, accumulate))
	if t.moe && permute != accumulate {
		t.warnf("the launch fuses only one of permute and gradient accumulation; fused_kernels covers both, and follows permute")
	}
	t.set("training.dropout", max(t.number(0.1, "attention_dropout"), t.number(0.1, "hidden_dropout")) > 0)
	if kind := t.word("optimizer"); kind != "" && !strings.Contains(kind, "adam") {
		t.warnf("the %s optimizer is not modelled; Adam's state and time stand in for it", kind)
	}
	if state := dtype(t.word("exp_avg_dtype")); state == "bf16" || state == "fp16" {
		t.set("training.optimizer.state_dtype", state)
	}
	t.flag("training.optimizer.offload", t.on("optimizer_cpu_offload", "swap_optimizer", "cpu_optimizer"))
	if samples := cmp.Or(t.loose("train_samples"), t.loose("train_iters")*float64(batch)); samples*float64(seq) >= 1e9 && samples*float64(seq) < 1e18 {
		t.set("training.tokens", int64(samples)*int64(seq))
	}
	if capacity := t.number(0, "moe_expert_capacity_factor"); capacity > 0 && t.moe {
		t.set("training.routing.capacity", capacity, "moe_expert_capacity_factor")
		if !t.on("moe_pad_expert_input_to_capacity") {
			t.warnf("a capacity factor without padding is modelled as drop-and-pad, which is its worst case")
		}
	}
	if t.on("enable_expert_placement") {
		t.set("training.routing.placement", "balanced")
	}
}

// loose returns a number that the job can do without, or 0.
func (t *translation) loose(name string) float64 {
	if a := t.find(name); a != nil {
		v, _ := units.ParseCount(a.text())
		return v
	}
	return 0
}

func dtype(torch string) string {
	return strings.NewReplacer("bfloat", "bf", "float", "fp").Replace(torch)
}

func (t *translation) precision() {
	half := pick(t.on("fp16"), "fp16", "bf16")
	if !t.on("fp16", "bf16") {
		t.warnf("with neither --bf16 nor --fp16 the run is in fp32, which is not modelled; bf16 stands in for it")
	}
	t.set("training.dtype", pick(t.on("fp8", "fp8_format", "fp8_hybrid", "fp8_e4m3"), "fp8", half))
	wide := t.on("accumulate_allreduce_grads_in_fp32") || half == "bf16" && (!t.dump || t.args["accumulate_allreduce_grads_in_fp32"] == nil)
	if t.on("grad_reduce_in_bf16") || dtype(t.word("main_grads_dtype")) == "bf16" {
		wide = false
	}
	t.set("training.grad_dtype", pick(wide, "fp32", half))
}

func (t *translation) parallel() {
	t.set("parallel.tp", t.tp, "tensor_model_parallel_size")
	t.set("parallel.pp", t.pp, "pipeline_model_parallel_size")
	if vpp := t.pipeline.vpp; vpp > 1 {
		t.set("parallel.vpp", vpp, chunkCount...)
	}
	if t.moe {
		t.copy("parallel.ep", 1, "expert_model_parallel_size")
		if t.on("moe_tp_extend_ep", "moe_extended_tp") {
			t.set("parallel.tp_extend_ep", true, "moe_tp_extend_ep", "expert_tensor_parallel_size")
		} else {
			t.copy("parallel.etp", 0, "expert_tensor_parallel_size")
		}
	}
	algorithm := cmp.Or(t.word("context_parallel_algo"), t.word("cp_comm_type"))
	if cp := t.size(1, "context_parallel_size"); cp > 1 {
		t.set("parallel.cp", cp, "context_parallel_size")
		t.set("parallel.cp_exchange", pick(algorithm == "ulysses_cp_algo" || algorithm == "a2a", "alltoall", "ring"))
		if !slices.Contains([]string{"", "p2p", "a2a", "ulysses_cp_algo", "megatron_cp_algo"}, algorithm) {
			t.warnf("the context-parallel exchange %s is not modelled; a ring stands in for it", algorithm)
		}
	}
	t.set("parallel.sequence_parallel", t.on("sequence_parallel"))
	zero := t.size(pick(t.on("use_distributed_optimizer"), 1, 0), "zero_stage")
	if strategy := t.word("data_parallel_sharding_strategy"); t.on("use_megatron_fsdp", "use_custom_fsdp") {
		if zero = max(0, slices.Index(shardingStrategies, strategy)); strategy == "" {
			zero = pick(t.on("use_megatron_fsdp"), 3, 0)
			t.warnf("FSDP has no --data-parallel-sharding-strategy, whose default differs between versions, so ZeRO is taken as stage %d; --set parallel.zero=N says otherwise", zero)
		}
	}
	if t.on("deepspeed_config") && t.find("zero_stage") == nil {
		t.warnf("the DeepSpeed config is not read, so ZeRO is taken as stage %d; --set parallel.zero=N says otherwise", zero)
	}
	t.set("parallel.zero", pick(t.on("use_torch_fsdp2"), 3, zero), "zero_stage")
}

// shardingStrategies are Megatron's names for the ZeRO stages.
var shardingStrategies = []string{"no_shard", "optim", "optim_grads", "optim_grads_params"}

var (
	nodeCount = []string{"nnodes", "num_nodes"}
	nodeSize  = []string{"nproc_per_node", "num_gpus", "local_worker_num"}
)

// world is the number of devices, or 0 if the launch does not say.
func (t *translation) world() int {
	if world := t.size(0, "world_size", "worker_num"); world > 0 {
		return world
	}
	if a := t.find(nodeSize...); a == nil || a.text() == "gpu" || a.text() == "auto" {
		return 0
	}
	if a := t.find(nodeCount...); a != nil && len(a.words) > 0 { // an elastic 2:4 runs on 4 if it can
		a.words = []string{a.words[0][strings.LastIndexByte(a.words[0], ':')+1:]}
	}
	return min(t.size(1, nodeCount...), 1<<24) * min(t.size(0, nodeSize...), 1<<24)
}

// pipelineFirst is the order of --use-tp-pp-dp-mapping.
const pipelineFirst = "tp-cp-ep-pp-dp"

func (t *translation) cluster() {
	t.set("cluster", &tree.Node{Kind: tree.Map})
	if t.on("use_tp_pp_dp_mapping") {
		t.set("cluster.placement.order", pipelineFirst, "use_tp_pp_dp_mapping")
	}
	world := t.world()
	if world == 0 {
		return
	}
	t.dropSetting("cluster.devices") // the launcher's count is the one that runs
	t.set("cluster.devices", world, append([]string{"world_size", "worker_num"}, slices.Concat(nodeCount, nodeSize)...)...)
	if node := int(t.loose("nproc_per_node")); node > 0 && (node < world || node > 8) { // one node may be only partly used
		t.set("cluster.devices_per_node", node, nodeSize...)
	}
}

func (t *translation) results() {
	m := &t.measured
	if len(m.stepsMS) > 0 {
		t.set("measured.step_time", tree.Plain(units.ExactDuration(time.Duration(math.Round(m.medianMS()*100))*10*time.Microsecond)))
	}
	if m.peakMiB > 0 {
		t.set("measured.peak_memory", tree.Plain(fmt.Sprintf("%.0fMiB", m.peakMiB)))
	}
	if t.job.Get("measured") != nil {
		t.set("measured.source", filepath.Base(m.from))
	}
}
