package huggingface

import (
	"cmp"
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/base/tree"
)

// rules holds what a row cannot say as data. They run before the config's lists of layer types are read.
var rules = map[string]func(*reader){
	"moe_layer_freq": moeLayerFreq, "qwen_moe": qwenMoE, "llama4_moe": llama4MoE, "ernie_moe": ernieMoE, "step_moe": stepMoE,
	"qwen_window": qwenWindow, "index_reuse": indexReuse, "kda_layers": kdaLayers, "ling_mixer": lingMixer, "mamba_head_dim": mambaHeadDim,
	"attention_residuals": attentionResiduals, "qwen_ngrams": qwenNgrams, "longcat_ngrams": longcatNgrams,
	"nemotron": nemotron, "gemma4": gemma4, "openpangu": openPangu,
	"deepstack": deepstack, "qwen_vision_window": qwenVisionWindow, "siglip": siglip, "llama4_positions": llama4Positions, "no_grouped_heads": noGroupedHeads,
}

func (r *reader) runRules() {
	for _, name := range words(r.row.Get("rules")) {
		rules[name](r)
	}
}

// moeLayerFreq is a flag for each layer, or a period that starts with the MoE layer.
func moeLayerFreq(r *reader) {
	if flags := r.get("moe_layer_freq"); flags != nil && flags.Kind == tree.List {
		r.editWhere("/dense", func(i int) bool { return i < len(flags.Items) && r.integer(flags.Items[i]) == 0 })
		return
	}
	period := max(1, r.number("moe_layer_freq"))
	r.editWhere("/dense", func(i int) bool { return i%period != 0 })
}

func qwenMoE(r *reader) {
	r.every(r.number("decoder_sparse_step"), "/dense", "/moe")
	r.editWhere("/dense", r.listed("mlp_only_layers", 0))
	width, each := r.number("shared_expert_intermediate_size"), r.outNumber("moe.ffn")
	if width <= 0 {
		return
	}
	r.set("moe.shared_gate", true)
	if each > 0 && width%each == 0 {
		r.set("moe.shared_experts", width/each)
	} else {
		r.set("moe.shared_ffn", width)
	}
}

func llama4MoE(r *reader) {
	r.every(r.number("interleave_moe_layer_step"), "/dense", "/moe")
	if r.get("moe_layers") != nil {
		r.every(1, "", "/dense")
		r.editWhere("/moe", r.listed("moe_layers", 0))
	}
}

func ernieMoE(r *reader) {
	r.every(r.number("moe_layer_interval"), "/dense", "/moe")
	first, last := r.number("moe_layer_start_index"), r.number("moe_layer_end_index")
	r.editWhere("/dense", func(i int) bool { return i < first || last >= 0 && i > last })
}

func stepMoE(r *reader) {
	r.every(1, "", "/dense")
	r.editWhere("/moe", r.listed("moe_layers_enum", 0))
	// transformers writes the windowed layers' heads here a second time.
	for _, override := range items(r.get("per_layer_config")) {
		if len(override.Items) != 1 || r.integer(override.Get("num_attention_heads")) != r.outNumber("windowed.heads") {
			r.fail(override.KeyErrorf(ownKeys, "per_layer_config gives a layer shapes of its own, which is not modelled"))
		}
	}
}

func qwenWindow(r *reader) {
	first := r.number("max_window_layers")
	if r.get("use_sliding_window").Is("true") {
		r.editWhere("windowed", func(i int) bool { return i >= first })
	}
}

// indexReuse leaves an indexer in the first layers, and then in one of each period.
func indexReuse(r *reader) {
	period, offset := max(1, r.number("index_topk_freq")), r.number("index_skip_topk_offset", "2")
	if r.get("indexer_types", "index_topk_pattern") == nil {
		r.editWhere("reuse", func(i int) bool { return max(i-offset+1, 0)%period != 0 })
	}
}

// kdaLayers reads lists that count from 1 in Kimi and from 0 in GLM.
func kdaLayers(r *reader) {
	const linear, full = "linear_attn_config.kda_layers", "linear_attn_config.full_attn_layers"
	if r.get(linear, full) == nil {
		return
	}
	first := 1
	if r.listed(linear, 0)(0) || r.listed(full, 0)(0) {
		first = 0
	}
	r.every(1, "", cmp.Or(r.row.Get("all"), tree.String("attention")).Text)
	r.editWhere("kda", r.listed(linear, first))
}

// lingMixer tells Ling 3's KDA from Ling 2's lightning attention, which share a model_type.
func lingMixer(r *reader) {
	mixer, heads := "lightning", r.number("num_attention_heads")
	if conv := r.get("short_conv_kernel_size"); conv != nil {
		mixer = "kda"
		full := r.get("no_kda_lora").Is("true")
		r.get("use_kda_lora")
		r.put("kda.conv", conv)
		r.set("kda.full_gate", full)
		r.set("kda.full_decay", full)
	}
	r.set("lightning.qk_norm", r.get("use_qk_norm").Is("true"))
	r.set(mixer+".heads", heads)
	r.set(mixer+".head_dim", r.number("head_dim", "hidden_size/num_attention_heads"))
	if n := r.get("num_kv_heads_for_linear_attn"); !isOff(n) && r.integer(n) != heads {
		r.fail(n.Errorf(ownKeys, "linear attention with fewer key heads than query heads is not modelled"))
	}
	group := max(1, r.number("layer_group_size"))
	r.every(group, mixer, "attention")
	r.editWhere("attention", func(i int) bool { return i >= len(r.layers)/group*group })
}

// mambaHeadDim works out a head's width where the config leaves it to the inner width.
func mambaHeadDim(r *reader) {
	inner := r.number("mamba_d_ssm", "mamba_expand*hidden_size")
	if n := r.get("mamba_d_head"); n == nil || n.Is("auto") {
		r.set("mamba.head_dim", inner/max(1, r.number("mamba_n_heads")))
	}
}

func attentionResiduals(r *reader) {
	if r.outNumber("residual.block") == 0 {
		r.drop("residual")
		return
	}
	r.set("residual.kind", "attention")
}

// qwenNgrams sizes Qwen3.8's table: each head has the next prime number of rows.
func qwenNgrams(r *reader) {
	const maxHeads = 1024
	heads := times(r.number("ngram_size")-1, r.number("heads_per_ngram"))
	width, conv := r.number("ple_embed_dim", "hidden_size"), r.number("ple_conv_kernel_size")
	size, multiple := r.number("ngram_vocab_size_base"), max(1, r.number("make_ngram_vocab_size_divisible_by"))
	layers := r.get("ple_layer_ids")
	if isOff(layers) {
		return
	}
	if len(items(layers)) > 1 || heads < 1 || heads > maxHeads {
		r.fail(layers.KeyErrorf(ownKeys, "n-gram tables are read for one layer with 1 to %d heads", maxHeads))
		return
	}
	rows := 0
	for found := 0; found < heads; size++ {
		if big.NewInt(int64(size)).ProbablyPrime(0) {
			rows, found = rows+size, found+1
		}
	}
	r.set("lookup.kind", "gated")
	r.set("lookup.rows", (rows+multiple-1)/multiple*multiple)
	r.set("lookup.width", width/heads)
	r.set("lookup.reads", heads)
	r.set("lookup.conv", conv)
	r.set("lookup.layers", r.integer(items(layers)[0])-1)
}

// longcatNgrams sizes LongCat's tables: table i has ratio × vocab + 2i + 1 rows.
func longcatNgrams(r *reader) {
	tables, rows := times(r.number("emb_split_num"), r.number("emb_neighbor_num")-1), r.number("ngram_vocab_size_ratio*vocab_size")
	if tables > 0 {
		r.set("lookup.kind", "input")
		r.set("lookup.rows", times(tables, rows+tables))
		r.set("lookup.width", r.number("hidden_size")/tables)
		r.set("lookup.reads", tables)
	}
}

// nemotron reads the MTP module, whose attention and MLP make one layer here.
func nemotron(r *reader) {
	n := r.get("mtp_hybrid_override_pattern", "mtp_layers_block_type")
	switch written := strings.TrimPrefix(strings.Join(words(n), " "), "full_"); {
	case r.outNumber("mtp_layers") == 0:
	case n == nil, written == "*E", written == "attention moe":
		r.set("mtp_type", "attention/moe")
	case written == "*-", written == "attention mlp":
		r.set("mtp_type", "attention/dense")
	default:
		r.fail(n.Errorf(ownKeys, "an MTP module of %s is not modelled, only attention and then an MLP", text.Quote(written)))
	}
}

// gemma4 reads the shapes of the layers with no window, and the switches round them.
func gemma4(r *reader) {
	if n := r.get("num_global_key_value_heads"); n != nil && r.get("attention_k_eq_v").Is("true") {
		r.put("kv_heads", n)
	}
	overrides := items(r.get("per_layer_config"))
	for _, override := range overrides {
		for _, n := range override.Items {
			key := map[string]string{"head_dim": "head_dim", "num_key_value_heads": "kv_heads"}[n.Key]
			if key == "" || !overrides[0].Get(n.Key).Is(n.Text) {
				r.fail(n.KeyErrorf(ownKeys, "per_layer_config gives a layer its own %s, which is not modelled", text.Printable(n.Key)))
				return
			}
			r.put(key, n)
		}
	}
	if !r.get("enable_moe_block").Is("true") {
		r.drop("moe")
	}
	if r.get("use_double_wide_mlp").Is("true") {
		r.set("kv_reuse.ffn", r.number("2*intermediate_size"))
	}
	r.editWhere("full", func(i int) bool { return i == len(r.layers)-1 })
}

// openPangu reads openPangu 2, for which no list of tensors is public.
func openPangu(r *reader) {
	r.editWhere("sparse", r.listed("dsa_layers", 0))
	r.editWhere("windowed", r.listed("swa_layers", 0))
	r.set("mtp_type", "attention")
	if taps := r.number("router_sliding_window", "3"); r.get("use_mome").Is("true") {
		r.set("mla.conv", taps)
	}
	left := slices.DeleteFunc([]string{"param_sink_number", "block_post_layernorm_idx", "mhc_use_gamma", "sliding_window_list"},
		func(key string) bool { return isOff(r.get(key)) })
	note := ""
	if len(left) > 0 {
		note = ", and leaves out " + text.List(left, "and")
	}
	r.warnf("count-unchecked", "the parameter count of %s is unchecked, since its tensors are not published%s", r.name, note)
}

var widthKey = regexp.MustCompile(`\$\^?\w+`)

// projectorWidths fills in the projector's $keys. The text model's width is written as hidden, so that it follows a change.
func (r *reader) projectorWidths() {
	r.set("vision.projector", widthKey.ReplaceAllStringFunc(r.out.Get("vision", "projector").Text, func(key string) string {
		width := r.number(key[1:])
		switch {
		case width <= 0:
			r.fail(r.scope.Errorf("It is a width of the projector.", "%s is missing", strings.TrimLeft(key, "$^")))
		case width == r.outNumber("hidden"):
			return "hidden"
		}
		return strconv.Itoa(width)
	}))
}

func deepstack(r *reader) { r.set("vision.deepstack", len(items(r.get("deepstack_visual_indexes")))) }

func qwenVisionWindow(r *reader) {
	side := r.number("window_size/patch_size")
	r.set("vision.window", times(side, side))
	r.set("vision.full_layers", len(items(r.get("fullatt_block_indexes"))))
}

func (r *reader) patchesInImage() int {
	side := r.number("image_size/patch_size")
	return times(side, side)
}

func siglip(r *reader) {
	r.set("vision.positions", r.patchesInImage())
	r.set("vision.merge", max(1, r.patchesInImage()/max(1, r.number("^mm_tokens_per_image"))))
}

// llama4Positions counts the class token's embedding and its position as two more rows.
// transformers takes the projector's inner widths from keys of their own, which must agree.
func llama4Positions(r *reader) {
	r.set("vision.positions", r.patchesInImage()+2)
	out := r.number("projector_output_dim")
	if r.number("intermediate_size") != r.number("4*hidden_size") || r.number("projector_input_dim") != out || r.number("vision_output_dim") != out {
		r.fail(r.scope.Errorf("intermediate_size must be 4 × hidden_size, and projector_input_dim, projector_output_dim and vision_output_dim equal.",
			"the widths of the vision projector do not follow on from each other"))
	}
}

func noGroupedHeads(r *reader) {
	if n := r.get("num_key_value_heads"); n != nil && r.integer(n) != r.outNumber("vision.heads") {
		r.fail(n.Errorf("", "a vision encoder with fewer key heads than query heads is not modelled"))
	}
}
