package megatron

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/units"
)

// sizeFlags match the flags for which a named model stands in.
var sizeFlags = regexp.MustCompile(`hidden_size$|^(num_(attention_heads|query_groups|experts)|group_query_attention|kv_channels|position_embedding_type|qk_layernorm|swiglu|` +
	`multi_latent_attention|(qk|qk_pos_emb|v)_head_dim|(q|kv)_lora_rank|add_position_embedding|` +
	`use_gated_attention|attention_output_gate|moe_(layer_freq|router_topk|shared_expert_(gate|intermediate_size)))$`)

// namedModel applies what a launch can change in a model that it only names.
func (t *translation) namedModel() {
	m := t.named
	t.Ignore(sizeFlags)
	t.moe, t.mla = m.MoE != nil, m.MLA != nil
	t.someDense = !t.moe || m.MoE.DenseLayers > 0 || len(m.MoE.AlsoDense) > 0
	if layers := len(t.pipeline.layers); layers != m.Layers {
		t.Set("model.layers", layers, layerCount...)
	}
	if t.mtp != m.MTPLayers {
		t.Set("model.mtp_layers", t.mtp, "mtp_num_layers")
	}
}

func (t *translation) model() {
	if n := len(t.pipeline.layers); n > 0 {
		t.Set("model.layers", n, layerCount...)
	}
	hidden, heads := t.Copy("model.hidden", 0, "hidden_size"), t.Copy("model.heads", 0, "num_attention_heads")
	t.attention(hidden, heads)
	gated, ffn := t.On("swiglu", "geglu", "quick_geglu", "gelu_tanh", "gated_linear_unit", "glu_activation"), 4*hidden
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
	t.Flag("model.sandwich_norm", t.On("post_norm", "sandwich_norm", "post_self_attn_layernorm", "post_mlp_layernorm"))
	learned := cmp.Or(t.Word("position_embedding_type"), "learned_absolute")
	added := t.Args["add_position_embedding"] == nil || t.On("add_position_embedding")
	if !t.On("use_rotary_position_embeddings") && added && strings.HasSuffix(learned, "absolute") {
		t.Copy("model.positions", 0, "max_position_embeddings")
		piped := t.On("deepspeed") && (t.Args["pipeline_parallel"] == nil || t.On("pipeline_parallel")) && t.pp > 1
		t.Flag("model.tied_positions", piped && !t.On("untie_embeddings_and_output_weights"))
	}
	bias := t.Args["add_bias_linear"] == nil || t.On("add_bias_linear")
	t.Flag("model.qkv_bias", t.On("add_qkv_bias") || bias)
	t.Flag("model.output_bias", t.On("add_dense_bias") || bias)
	t.Flag("model.mlp_bias", bias)
	t.experts(ffn, bias)
	if t.mtp > 0 {
		t.Set("model.mtp_layers", t.mtp, "mtp_num_layers", "num_nextn_predict_layers")
	}
	t.mixers(hidden)
}

func (t *translation) attention(hidden, heads int) {
	if t.compressed() {
		t.compressedAttention()
		return
	}
	normed, groups, dim := t.On("qk_layernorm"), t.Size(1, "num_query_groups"), t.Size(0, "kv_channels")
	t.mla = t.On("multi_latent_attention", "multi_head_latent_attention")
	if t.mla {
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
	if size == 0 && padded == 0 {
		size = t.tokenizerSize()
	}
	if step := min(multiple, 1<<20) * min(t.tp, 1<<20); padded > 0 && (size+step-1)/step*step != padded {
		size = padded
		if padded%step != 0 {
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

var sizeInName = regexp.MustCompile(`[._-](\d{2,3})k\.model$`)

// tokenizerSize returns the size of a tokenizer that is known without its files, or 0.
func (t *translation) tokenizerSize() int {
	t.Hint("model.vocab", "It is the size of the tokenizer, whose files pipec does not read.")
	switch kind := strings.ToLower(t.Find("tokenizer_type").Text()); {
	case kind == "gpt2bpetokenizer", kind == "" && !t.mindspeed && t.Has("merge_file"): // the default of pretrain_gpt.py
		return 50257
	case kind == "llama2tokenizer" && t.Given["model.vocab"] == "":
		t.Warnf("the tokenizer is not read, so the vocabulary is taken as Llama 2's, 32000")
		return 32000
	case kind == "tiktokenizer": // its default size in megatron/training/tokenizer
		return 1 << 17
	}
	if m := sizeInName.FindStringSubmatch(t.Args["tokenizer_model"].Text()); m != nil && t.Given["model.vocab"] == "" {
		thousands, _ := strconv.Atoi(m[1]) // the pattern takes only digits
		t.Warnf("the tokenizer is not read, so the vocabulary is taken from its file's name as %d", 1000*thousands)
		return 1000 * thousands
	}
	return t.NamedVocabulary("tokenizer_name_or_path", "tokenizer_model")
}

func (t *translation) experts(ffn int, bias bool) {
	if a := t.Find("num_experts"); a != nil && a.Text() == "[1]" { // how Megatron-DeepSpeed logs a dense model
		return
	}
	t.moe = t.Copy("model.moe.experts", 0, "num_experts", "num_moe_experts") > 0
	if !t.moe {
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
	t.someDense = slices.ContainsFunc(layers, dense)
	if leading > 0 {
		t.Set("model.moe.dense_layers", leading, "first_k_dense_replace", "moe_layer_freq")
	}
	if slices.ContainsFunc(layers[leading:], dense) {
		t.Set("model.moe.also_dense", t.pipeline.ranges(func(l layer) bool { return dense(l) && l.slot > layers[leading].slot }), "moe_layer_freq")
	}
}
