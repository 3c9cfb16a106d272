package megatron

import (
	"cmp"
	"slices"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/tree"
	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/internal/drivers/launch"
)

// translation builds the job file of a launch. Defaults are those of Megatron-LM d98e8a6.
type translation struct {
	*launch.Launch

	mindspeed bool
	moe       bool
	mla       bool
	mtp       int
	tp, pp    int
	pipeline  pipeline
}

// Translate fills in the job of a launch whose arguments are Megatron's, or those of its fork MindSpeed.
func Translate(l *launch.Launch, mindspeed bool) {
	t := &translation{Launch: l, mindspeed: mindspeed}
	l.Positive("tensor_model_parallel_size", "pipeline_model_parallel_size", "context_parallel_size", "micro_batch_size", "global_batch_size")
	t.tp, t.pp = l.Size(1, "tensor_model_parallel_size"), l.Size(1, "pipeline_model_parallel_size")
	t.mtp = l.Size(0, "mtp_num_layers", "num_nextn_predict_layers")
	t.pipeline = t.place()
	t.model()
	t.training()
	t.parallel()
	t.cluster()
	t.Set("framework", pick(t.mindspeed, "mindspeed", "megatron"))
	t.passes()
	t.SetMeasured()
	t.warnUnused()
}

func (t *translation) model() {
	if n := len(t.pipeline.layers); n > 0 {
		t.Set("model.layers", n, layerCount...)
	}
	hidden, heads := t.Copy("model.hidden", 0, "hidden_size"), t.Copy("model.heads", 0, "num_attention_heads")
	t.attention(hidden, heads)
	gated, ffn := t.On("swiglu", "geglu", "quick_geglu", "gated_linear_unit", "glu_activation"), 4*hidden
	if t.On("swiglu") {
		ffn = ffn * 2 / 3 / 64 * 64
	}
	ffn = t.Copy("model.ffn", ffn, "ffn_hidden_size")
	t.Set("model.mlp", pick(gated, "swiglu", "gelu"))
	t.vocabulary()
	t.Set("model.tied_embeddings", !t.On("untie_embeddings_and_output_weights"))
	if t.Word("normalization") != "rmsnorm" {
		t.Set("model.norm", "layer")
	}
	t.Flag("model.sandwich_norm", t.On("post_norm", "sandwich_norm"))
	learned := cmp.Or(t.Word("position_embedding_type"), "learned_absolute")
	if strings.HasSuffix(learned, "absolute") && !t.On("use_rotary_position_embeddings") && (t.Args["add_position_embedding"] == nil || t.On("add_position_embedding")) {
		t.Copy("model.positions", 0, "max_position_embeddings")
		piped := t.On("deepspeed") && (t.Args["pipeline_parallel"] == nil || t.On("pipeline_parallel")) && t.pp > 1
		t.Flag("model.tied_positions", piped && !t.On("untie_embeddings_and_output_weights"))
	}
	bias := t.Args["add_bias_linear"] == nil || t.On("add_bias_linear")
	t.Flag("model.qkv_bias", t.On("add_qkv_bias") || bias)
	t.Flag("model.output_bias", t.On("add_dense_bias") || bias)
	t.Flag("model.mlp_bias", bias)
	t.experts(ffn, bias)
	t.Copy("model.mtp_layers", 0, "mtp_num_layers", "num_nextn_predict_layers")
}

func pick[T any](cond bool, yes, no T) T {
	if cond {
		return yes
	}
	return no
}

func (t *translation) attention(hidden, heads int) {
	normed, groups, dim := t.On("qk_layernorm"), t.Size(1, "num_query_groups"), t.Size(0, "kv_channels")
	if t.mla = t.On("multi_latent_attention", "multi_head_latent_attention"); t.mla {
		t.Copy("model.mla.q_rank", 0, "q_lora_rank")
		t.Copy("model.mla.kv_rank", 32, "kv_lora_rank")
		t.Copy("model.mla.nope_dim", 128, "qk_nope_head_dim", "qk_head_dim")
		t.Copy("model.mla.rope_dim", 64, "qk_rope_head_dim", "qk_pos_emb_head_dim")
		t.Copy("model.mla.v_dim", 128, "v_head_dim")
		t.Find("group_query_attention")
	} else {
		if t.On("group_query_attention") {
			t.Set("model.kv_heads", groups, "num_query_groups")
		} else if groups = t.Size(heads, "num_key_value_heads"); groups != heads { // Megatron-DeepSpeed's
			t.Set("model.kv_heads", groups, "num_key_value_heads")
		}
		if dim > 0 && dim*heads != hidden {
			t.Set("model.head_dim", dim, "kv_channels")
		}
		t.Flag("model.qk_norm", normed)
	}
	t.Flag("model.attention_sinks", t.Word("softmax_type") == "learnable")
	window := t.Size(0, "sliding_window")
	if sides := t.List("window_size"); len(sides) > 0 { // the keys to the left of the query's own
		left, _ := units.ParseInt(sides[0])
		window = int(left) + 1
	}
	if window > 1 {
		t.Set("model.window", window, "sliding_window", "window_size")
		if windowed := t.layerPattern("window_attn_skip_freq", func(slot, n int) bool { return (slot+1)%n != 0 }); windowed != nil {
			t.Set("model.window_layers", t.pipeline.ranges(func(l layer) bool { return windowed[l.slot] }), "window_attn_skip_freq")
		}
	}
}

func (t *translation) vocabulary() {
	multiple, size, padded := t.Size(128, "make_vocab_size_divisible_by"), t.Size(0, "vocab_size"), t.Size(0, "padded_vocab_size")
	if size == 0 && padded == 0 && t.Word("tokenizer_type") == "gpt2bpetokenizer" {
		size = 50257
	}
	if step := min(multiple, 1<<20) * min(t.tp, 1<<20); padded > 0 && (size+step-1)/step*step != padded {
		if size = padded; padded%step != 0 {
			multiple = 1
		}
	}
	if size > 0 {
		t.Set("model.vocab", size, "vocab_size", "padded_vocab_size")
	}
	if multiple != 128 {
		t.Set("model.vocab_multiple", multiple, "make_vocab_size_divisible_by")
	}
}

func (t *translation) experts(ffn int, bias bool) {
	if a := t.Find("num_experts"); a != nil && a.Text() == "[1]" { // how Megatron-DeepSpeed logs a dense model
		return
	}
	if t.moe = t.Copy("model.moe.experts", 0, "num_experts", "num_moe_experts") > 0; !t.moe {
		return
	}
	t.Copy("model.moe.top_k", 2, "moe_router_topk")
	width := max(1, t.Copy("model.moe.ffn", ffn, "moe_intermediate_size", "moe_ffn_hidden_size"))
	if shared := t.Size(width*t.Size(0, "n_shared_experts"), "moe_shared_expert_intermediate_size"); shared%width != 0 {
		t.Set("model.moe.shared_ffn", shared, "moe_shared_expert_intermediate_size")
	} else if shared > 0 {
		t.Set("model.moe.shared_experts", shared/width, "moe_shared_expert_intermediate_size", "n_shared_experts")
	}
	t.Flag("model.moe.shared_gate", t.On("moe_shared_expert_gate", "shared_expert_gate"))
	t.Flag("model.moe.router_bias", bias)
	first, sparse := t.Size(0, "first_k_dense_replace"), t.layerPattern("moe_layer_freq", func(slot, n int) bool { return slot%n == 0 })
	dense := func(l layer) bool { return l.slot < first || sparse != nil && !sparse[l.slot] }
	layers, leading := t.pipeline.layers, 0
	for leading < len(layers) && dense(layers[leading]) {
		leading++
	}
	if leading > 0 {
		t.Set("model.moe.dense_layers", leading, "first_k_dense_replace", "moe_layer_freq")
	}
	if slices.ContainsFunc(layers[leading:], dense) {
		t.Set("model.moe.also_dense", t.pipeline.ranges(func(l layer) bool { return dense(l) && l.slot > layers[leading].slot }), "moe_layer_freq")
	}
	if !t.On("moe_grouped_gemm") {
		t.Warnf("without --moe-grouped-gemm the experts run one by one, which is slower than the grouped matmul that is modelled")
	}
}

func (t *translation) training() {
	seq := t.Copy("training.seq", 0, "seq_length", "encoder_seq_length")
	micro, replica := t.Size(1, "micro_batch_size"), t.tp*t.pp*t.Size(1, "context_parallel_size")
	batch := t.Copy("training.global_batch", micro*(t.World()/max(1, replica)), "global_batch_size")
	t.Set("training.micro_batch", micro, "micro_batch_size")
	t.precision()
	backend, engine := t.Word("attention_backend"), cmp.Or(t.Word("transformer_impl"), pick(t.Dump || t.mindspeed, "local", "transformer_engine"))
	t.Set("training.flash_attention", t.On("use_flash_attn", "use_flash_attn_v2") || engine != "local" && backend != "unfused" && backend != "local" && !t.mindspeed)
	accumulate, permute := t.OnUnlessOff("gradient_accumulation_fusion"), t.On("moe_permute_fusion", "use_fused_moe_token_permute_and_unpermute")
	t.Set("training.fused_kernels", pick(t.moe, permute, accumulate))
	if t.moe && permute != accumulate {
		t.Warnf("the launch fuses only one of permute and gradient accumulation; fused_kernels covers both, and follows permute")
	}
	t.Set("training.dropout", max(t.Number(0.1, "attention_dropout"), t.Number(0.1, "hidden_dropout")) > 0)
	if kind := t.Word("optimizer"); kind != "" && !strings.Contains(kind, "adam") {
		t.Warnf("the %s optimizer is not modelled; Adam's state and time stand in for it", kind)
	}
	if state := dtype(t.Word("exp_avg_dtype")); state == "bf16" || state == "fp16" {
		t.Set("training.optimizer.state_dtype", state)
	}
	t.Flag("training.optimizer.offload", t.On("optimizer_cpu_offload", "swap_optimizer", "cpu_optimizer"))
	if samples := cmp.Or(t.Loose("train_samples"), t.Loose("train_iters")*float64(batch)); samples*float64(seq) >= 1e9 && samples*float64(seq) < 1e18 {
		t.Set("training.tokens", int64(samples)*int64(seq))
	}
	if capacity := t.Number(0, "moe_expert_capacity_factor"); capacity > 0 && t.moe {
		t.Set("training.routing.capacity", capacity, "moe_expert_capacity_factor")
		if !t.On("moe_pad_expert_input_to_capacity") {
			t.Warnf("a capacity factor without padding is modelled as drop-and-pad, which is its worst case")
		}
	}
	if t.On("enable_expert_placement") {
		t.Set("training.routing.placement", "balanced")
	}
}

func dtype(torch string) string {
	return strings.NewReplacer("bfloat", "bf", "float", "fp").Replace(torch)
}

func (t *translation) precision() {
	half := pick(t.On("fp16"), "fp16", "bf16")
	if !t.On("fp16", "bf16") {
		t.Warnf("with neither --bf16 nor --fp16 the run is in fp32, which is not modelled; bf16 stands in for it")
	}
	t.Set("training.dtype", pick(t.On("fp8", "fp8_format", "fp8_hybrid", "fp8_e4m3"), "fp8", half))
	wide := t.On("accumulate_allreduce_grads_in_fp32") || half == "bf16" && (!t.Dump || t.Args["accumulate_allreduce_grads_in_fp32"] == nil)
	if t.On("grad_reduce_in_bf16") || dtype(t.Word("main_grads_dtype")) == "bf16" {
		wide = false
	}
	t.Set("training.grad_dtype", pick(wide, "fp32", half))
}

func (t *translation) parallel() {
	t.Set("parallel.tp", t.tp, "tensor_model_parallel_size")
	t.Set("parallel.pp", t.pp, "pipeline_model_parallel_size")
	if vpp := t.pipeline.vpp; vpp > 1 {
		t.Set("parallel.vpp", vpp, chunkCount...)
	}
	if t.moe {
		t.Copy("parallel.ep", 1, "expert_model_parallel_size")
		if t.On("moe_tp_extend_ep", "moe_extended_tp") {
			t.Set("parallel.tp_extend_ep", true, "moe_tp_extend_ep", "expert_tensor_parallel_size")
		} else {
			t.Copy("parallel.etp", 0, "expert_tensor_parallel_size")
		}
	}
	algorithm := cmp.Or(t.Word("context_parallel_algo"), t.Word("cp_comm_type"))
	if cp := t.Size(1, "context_parallel_size"); cp > 1 {
		t.Set("parallel.cp", cp, "context_parallel_size")
		t.Set("parallel.cp_exchange", pick(algorithm == "ulysses_cp_algo" || algorithm == "a2a", "alltoall", "ring"))
		if !slices.Contains([]string{"", "p2p", "a2a", "ulysses_cp_algo", "megatron_cp_algo"}, algorithm) {
			t.Warnf("the context-parallel exchange %s is not modelled; a ring stands in for it", algorithm)
		}
	}
	t.Set("parallel.sequence_parallel", t.On("sequence_parallel"))
	zero := t.Size(pick(t.On("use_distributed_optimizer"), 1, 0), "zero_stage")
	if strategy := t.Word("data_parallel_sharding_strategy"); t.On("use_megatron_fsdp", "use_custom_fsdp") {
		if zero = max(0, slices.Index(shardingStrategies, strategy)); strategy == "" {
			zero = pick(t.On("use_megatron_fsdp"), 3, 0)
			t.Warnf("FSDP has no --data-parallel-sharding-strategy, whose default differs between versions, so ZeRO is taken as stage %d; --set parallel.zero=N says otherwise", zero)
		}
	}
	if t.On("deepspeed_config") && t.Find("zero_stage") == nil {
		t.Warnf("the DeepSpeed config is not read, so ZeRO is taken as stage %d; --set parallel.zero=N says otherwise", zero)
	}
	t.Set("parallel.zero", pick(t.On("use_torch_fsdp2"), 3, zero), "zero_stage")
}

// shardingStrategies are Megatron's names for the ZeRO stages.
var shardingStrategies = []string{"no_shard", "optim", "optim_grads", "optim_grads_params"}

// pipelineFirst is the order of --use-tp-pp-dp-mapping.
const pipelineFirst = "tp-cp-ep-pp-dp"

func (t *translation) cluster() {
	t.Set("cluster", &tree.Node{Kind: tree.Map})
	if t.On("use_tp_pp_dp_mapping") {
		t.Set("cluster.placement.order", pipelineFirst, "use_tp_pp_dp_mapping")
	}
	t.SetDevices()
}
