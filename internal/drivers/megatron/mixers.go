package megatron

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/drivers/shell"
	"github.com/pipec-dev/pipec/ir/spec"
)

// This file reads the flags of layers other than plain attention. mixersout.go writes Megatron's, and the mindspeed package its own.

const (
	hybridSpec     = "megatron.core.models.hybrid.hybrid_layer_specs"
	mindspeedSpecs = "mindspeed_llm.tasks.models.spec."
)

// knownSpecs are the modules named by --spec whose layers the other flags describe, with the keys that they imply.
var knownSpecs = map[string][]string{
	hybridSpec: nil, "megatron.core.models.mamba.mamba_layer_specs": nil, "local": nil,
	"megatron.core.models.gpt.experimental_attention_variant_module_specs": nil,
	"slime_plugins.models.glm4":       nil,
	"slime_plugins.models.minimax_m2": {"model.qk_norm_whole=true"},

	mindspeedSpecs + "bailing_spec": nil, mindspeedSpecs + "deepseek_spec": nil, mindspeedSpecs + "deepseek4_spec": nil,
	mindspeedSpecs + "gemma2_spec": nil, mindspeedSpecs + "grok_spec": nil, mindspeedSpecs + "mamba_spec": nil,
	mindspeedSpecs + "minicpm_spec": nil, mindspeedSpecs + "phi35_moe_spec": nil, mindspeedSpecs + "plm_spec": nil,
	mindspeedSpecs + "qwen2_moe_spec": nil, mindspeedSpecs + "qwen3_spec": nil,
	mindspeedSpecs + "qwen3_next_spec": {"model.attention_gate=element"},
	mindspeedSpecs + "longcat_spec":    {"model.moe.shortcut=true"},
	mindspeedSpecs + "minimax_spec":    {"model.qk_norm_whole=true"},
}

// specModule returns the Python module that the value of --spec names, or "".
func specModule(value string) string {
	words := strings.FieldsFunc(value, func(r rune) bool { return strings.ContainsRune(`[], '"`, r) })
	if len(words) == 0 || words[0] == "None" {
		return ""
	}
	return words[0]
}

// isOpaque reports whether the value of --spec names code that pipec knows nothing of.
func isOpaque(value string) bool {
	_, known := knownSpecs[specModule(value)]
	return !known && specModule(value) != ""
}

// opaqueSpec handles a --spec that may build any layers at all. The model must then come from elsewhere.
func (t *translation) opaqueSpec() {
	a := t.Find("spec")
	t.spec = specModule(a.Text())
	if t.named != nil || !isOpaque(a.Text()) {
		return
	}
	name := text.Printable(shell.Plain(t.spec))
	describes := func(set string) bool { return strings.HasPrefix(set, "model.pattern=") }
	switch {
	case t.Given["model.pattern"] != "" || slices.ContainsFunc(t.Sets, describes):
		t.Warnf("--spec %s is code that pipec cannot read, so the layers are taken as the flags and model.pattern give them", name)
	case t.GivesModel() || t.Has("hf_checkpoint"):
		t.Warnf("--spec %s is code that pipec cannot read, so the model's config stands in for the flags' sizes", name)
		t.named = t.NamedModel("hf_checkpoint")
	default:
		t.Refuse(a, "Give the model's config.json or preset with --set model=PATH. If the spec builds just what the flags say, add --set model.pattern=attention.",
			"%s is code that pipec cannot read, and it decides what the layers are", name)
	}
}

// hybrid is a pattern of Megatron's hybrid model, whose layers are each a mixer or an MLP alone.
type hybrid struct {
	flag   string
	stages []string // the letters between each | and the next
	mtp    []string // those after each /
}

// hybridLetters are a pattern's letters in the words of model.pattern. C, H and W are of Megatron's dev branch.
var hybridLetters = map[rune]spec.LayerType{
	'M': {Mixer: "mamba"}, 'G': {Mixer: "delta_net"}, '*': {Mixer: "attention"}, '+': {Mixer: "attention"}, 'D': {Mixer: "sparse"},
	'C': {Mixer: "csa"}, 'H': {Mixer: "hca"}, 'W': {Mixer: "attention"}, '-': {MLP: "dense"}, 'E': {MLP: "moe"},
}

func (h *hybrid) letters() string { return strings.Join(h.stages, "") }

func (h *hybrid) has(letters string) bool {
	return h != nil && strings.ContainsAny(h.letters()+strings.Join(h.mtp, ""), letters)
}

// readHybrid reads the pattern, which also gives the number of layers and of MTP layers.
func (t *translation) readHybrid() {
	h := &hybrid{flag: pick(t.On("hybrid_layer_pattern"), "hybrid_layer_pattern", "hybrid_override_pattern")}
	written := unquoted(t.Value(h.flag))
	attention, mlp := t.Number(0, "hybrid_attention_ratio"), t.Number(0, "hybrid_mlp_ratio")
	if written == "" && (strings.Contains(t.spec, "mamba") || t.spec == hybridSpec) {
		written = byRatios(min(t.Size(0, layerCount...), maxSlots), attention, mlp)
	}
	if written == "" {
		return
	}
	parts := strings.Split(written, "/")
	h.stages, h.mtp = strings.Split(parts[0], "|"), parts[1:]
	if legacy := unquoted(t.Value("mtp_hybrid_override_pattern")); legacy != "" && len(h.mtp) == 0 {
		h.mtp = slices.Repeat([]string{legacy}, min(t.mtp, maxSlots))
	}
	for _, letter := range h.letters() + strings.Join(h.mtp, "") {
		if hybridLetters[letter] == (spec.LayerType{}) {
			t.Refuse(t.Find(h.flag), "pipec knows M, G, *, +, D, C, H, W, - and E.", "the layer type %s is not modelled", text.Quote(string(letter)))
			return
		}
	}
	if len(h.stages) > 1 && len(h.stages)%t.pp != 0 {
		t.Refuse(t.Find(h.flag), "", "its %d stages do not divide among %d ranks", len(h.stages), t.pp)
		return
	}
	t.hybrid, t.mtp = h, len(h.mtp)
	t.Find("is_hybrid_model", "mtp_num_layers")
	t.Assume("num_layers", len(h.letters()))
	if h.has("+D") {
		t.Assume("multi_latent_attention", true)
	}
}

// unquoted takes off the quotes and escapes that a value had for a shell.
func unquoted(value string) string { return strings.Trim(strings.ReplaceAll(value, `\`, ""), `"' `) }

// byRatios is the pattern that Megatron core_v0.12.1 spreads evenly where none is given (ssm/mamba_hybrid_layer_allocation.py).
func byRatios(layers int, attention, mlp float64) string {
	pattern, mambas := []byte(strings.Repeat("M", layers)), float64(layers)
	spread := func(letter byte, share, moreRuns float64) {
		count := math.RoundToEven(float64(layers) * share)
		mambas -= count
		run := mambas / (count + moreRuns)
		for i, left := 0, run; i < layers && count > 0; i++ {
			switch {
			case pattern[i] != 'M':
			case left < 0.5:
				pattern[i], left = letter, left+run
			default:
				left--
			}
		}
	}
	spread('*', attention, 1)
	spread('-', mlp, 0)
	return string(pattern)
}

// mixers gives each layer its type, and each type that is used its sizes.
func (t *translation) mixers(hidden int) {
	types, from := t.layerTypes()
	mtp := t.mtpType()
	used := func(mixers ...string) bool {
		return slices.Contains(mixers, mtp.Mixer) || slices.ContainsFunc(types, func(l spec.LayerType) bool { return slices.Contains(mixers, l.Mixer) })
	}
	if slices.ContainsFunc(types, func(l spec.LayerType) bool { return l != spec.LayerType{Mixer: "attention"} }) {
		t.Set("model.pattern", types.String(), from)
	}
	if mtp.Mixer != "" && len(types) > 0 && mtp != types[len(types)-1] {
		t.Set("model.mtp_type", mtp.String(), from)
	}
	if used("delta_net") {
		t.Copy("model.delta_net.key_heads", 16, "linear_num_key_heads")
		t.Copy("model.delta_net.value_heads", 32, "linear_num_value_heads")
		t.Copy("model.delta_net.key_dim", 128, "linear_key_head_dim")
		t.Copy("model.delta_net.value_dim", 128, "linear_value_head_dim")
		t.Copy("model.delta_net.conv", 4, "linear_conv_kernel_dim", "mamba_d_conv")
		t.Find("mamba_expand", "mamba_chunk_size", "use_triton_gdn", "enable_linear_qkv")
	}
	if used("mamba") {
		inner := t.Size(hidden*t.Size(pick(t.mindspeed, 1, 2), "mamba_expand"), "mamba_d_ssm")
		t.Copy("model.mamba.heads", inner/max(1, t.Copy("model.mamba.head_dim", 64, "mamba_head_dim")), "mamba_num_heads")
		t.Copy("model.mamba.state", 128, "mamba_state_dim")
		t.Copy("model.mamba.groups", 8, "mamba_num_groups")
		t.Copy("model.mamba.conv", 4, "mamba_d_conv")
		t.Copy("model.mamba.chunk", pick(t.mindspeed, 256, 128), "mamba_chunk_size")
	}
	if used("sparse", "csa") {
		t.Copy("model.indexer.heads", pick(t.mindspeed, 64, 0), "dsa_indexer_n_heads", "index_n_heads")
		t.Copy("model.indexer.head_dim", pick(t.mindspeed, 128, 0), "dsa_indexer_head_dim", "index_head_dim")
		t.Copy("model.indexer.top_k", pick(t.mindspeed, 2048, 0), "dsa_indexer_topk", "index_topk")
		t.Find("enable_dsa_indexer", "use_sparse_flash_attn", "enable_mla_absorb", "dsa_kernel_backend", "use_sparse_c8_indexer")
	}
	if t.hybrid != nil {
		t.someDense = t.hybrid.has("-")
	}
	t.roundMixers()
}

// layerTypes returns the type of each real layer, and the argument that decides them.
func (t *translation) layerTypes() (types spec.Pattern, from string) {
	of := func(int) string { return "attention" }
	switch variant := t.Word("experimental_attention_variant"); {
	case variant != "" && !slices.Contains([]string{"gdn", "gated_delta_net", "dsa", "dsv4_hybrid"}, variant):
		t.Refuse(t.Find("experimental_attention_variant"), "pipec knows gdn, dsa and dsv4_hybrid.", "%s is not modelled", text.Quote(variant))
	case t.hybrid != nil:
		for _, letter := range t.hybrid.letters() {
			l := hybridLetters[letter]
			types = append(types, spec.LayerType{Mixer: cmp.Or(l.Mixer, "none"), MLP: cmp.Or(l.MLP, "none")})
		}
		return types, t.hybrid.flag
	case t.compressed():
		of, from = t.poolings(), pick(t.mindspeed, "compress_ratios", "csa_compress_ratios")
	case variant == "dsa" || t.On("enable_dsa_indexer"):
		of, from = t.indexers(), pick(t.mindspeed, "enable_dsa_indexer", "experimental_attention_variant")
	case variant != "" || t.On("full_attention_interval"):
		from = pick(variant == "", "full_attention_interval", "linear_attention_freq")
		linear := t.layerPattern(from, func(slot, n int) bool { return (slot+1)%n != 0 })
		if linear == nil && !t.Has(from) {
			t.Refuse(t.Find("experimental_attention_variant"), "", "it needs --linear-attention-freq, which says which layers are linear")
		}
		of = func(slot int) string { return pick(linear != nil && linear[slot], "delta_net", "attention") }
	}
	for _, l := range t.pipeline.layers {
		types = append(types, spec.LayerType{Mixer: of(l.slot)})
	}
	return types, from
}

// mtpType returns the type of the MTP layers, or the zero value where they are like the last layer.
func (t *translation) mtpType() (mtp spec.LayerType) {
	switch h := t.hybrid; {
	case t.mtp == 0:
	case h != nil:
		letters := h.mtp[0] + "  "
		first, second := hybridLetters[rune(letters[0])], hybridLetters[rune(letters[1])]
		if n := len(h.mtp[0]); n == 0 || n > 2 || n == 2 && (first.Mixer == "" || second.MLP == "") || len(slices.Compact(slices.Clone(h.mtp))) > 1 {
			t.Refuse(t.Find(h.flag), "", "MTP layers are modelled only as a mixer and then an MLP, the same at each depth")
		}
		return spec.LayerType{Mixer: cmp.Or(first.Mixer, "none"), MLP: cmp.Or(first.MLP, second.MLP, "none")}
	case t.compressed():
		mtp.Mixer = t.poolings()(t.pipeline.slots)
	case t.Word("experimental_attention_variant") == "dsa" || t.On("enable_dsa_indexer"):
		mtp.Mixer = "sparse"
	}
	return mtp
}

// indexers says which layers have an indexer of their own, by Megatron's is_dsa_skip_topk_layer, which MindSpeed copies.
func (t *translation) indexers() func(slot int) string {
	period := max(1, t.Size(1, "dsa_indexer_topk_freq", "index_topk_freq"))
	offset := max(1, t.Size(pick(t.mindspeed, 2, 0), "dsa_indexer_skip_topk_offset", "index_skip_topk_offset"))
	letters := t.Word("index_topk_pattern")
	return func(slot int) string {
		reuses := max(slot+1-offset, 0)%period != 0
		if slot < len(letters) {
			reuses = letters[slot] == 's'
		}
		return pick(reuses, "sparse_reuse", "sparse")
	}
}

func (t *translation) compressed() bool {
	return t.Word("experimental_attention_variant") == "dsv4_hybrid" || t.spec == mindspeedSpecs+"deepseek4_spec" || t.hybrid.has("CHW")
}

// poolings says how each layer of compressed attention pools its keys.
func (t *translation) poolings() func(slot int) string {
	names := []string{"csa_compress_ratios", "compress_ratios"}
	ratios, err := pythonList(unquoted(t.Value(names...)))
	words := map[int]string{0: "attention", 4: "csa", 128: "hca"}
	switch unknown := slices.IndexFunc(ratios, func(ratio int) bool { return words[ratio] == "" }); {
	case len(t.Errs) > 0:
	case t.Find(names...) == nil:
		t.Fail("", "compressed attention needs %s", flagOf(names[pick(t.mindspeed, 1, 0)]))
	case err != nil || len(ratios) < len(t.pipeline.layers):
		t.Refuse(t.Find(names...), "", "it must be a list with a ratio for each of the %d layers", len(t.pipeline.layers))
	case unknown >= 0:
		t.Refuse(t.Find(names...), "pipec knows 0, 4 and 128.", "a ratio of %d is not modelled", ratios[unknown])
	}
	return func(slot int) string {
		if slot >= len(ratios) {
			return "attention"
		}
		return cmp.Or(words[ratios[slot]], "attention")
	}
}

// compressedAttention reads DeepSeek-V4's attention, which both frameworks describe with MLA's flags.
func (t *translation) compressedAttention() {
	t.Set("model.kv_heads", 1)
	t.Copy("model.head_dim", 128, pick(t.mindspeed, "qk_head_dim", "v_head_dim"))
	t.Copy("model.window", 128, "csa_window_size", "sliding_window_size")
	t.Copy("model.compressed.q_rank", 0, "q_lora_rank")
	t.Copy("model.compressed.out_rank", 1024, "o_lora_rank")
	t.Copy("model.compressed.out_groups", 8, "o_groups")
	t.Set("model.attention_sinks", true)
	t.Find("multi_latent_attention", "qk_layernorm", "kv_lora_rank", "qk_head_dim", "qk_pos_emb_head_dim", "v_head_dim", "kv_compress", "n_hash_layers", "moe_n_hash_layers", "original_seq_len")
}

// roundMixers reads what lies round a mixer: gates, the residual and the experts' width.
func (t *translation) roundMixers() {
	if t.On("attention_output_gate", "use_gated_attention") {
		t.Set("model.attention_gate", "element", "attention_output_gate")
	} else if t.On("head_wise_attn_gate") {
		t.Set("model.attention_gate", "head", "head_wise_attn_gate")
	}
	if t.On("enable_mhc_connections", "enable_hyper_connections", "enable_mhc") {
		t.Set("model.residual.kind", "mhc", "enable_mhc_connections", "enable_hyper_connections", "enable_mhc")
		t.Copy("model.residual.streams", 4, "mhc_num_residual_streams", "num_residual_streams", "hc_mult")
		t.Find("use_triton_mhc", "mhc_sinkhorn_iterations", "hc_sinkhorn_iters")
	}
	if t.moe {
		t.Copy("model.moe.latent", 0, "moe_latent_size")
		t.Copy("model.moe.zero_experts", 0, "num_zero_experts")
	}
	t.Flag("model.no_rope", t.Word("position_embedding_type") == "none")
	if !isOpaque(t.Args["mtp_spec"].Text()) {
		t.Find("mtp_spec")
	}
	t.Find("enable_mla_scale_q_lora", "enable_mla_scale_kv_lora") // constants in a formula
	for _, implied := range knownSpecs[t.spec] {
		key, value, _ := strings.Cut(implied, "=")
		on, err := strconv.ParseBool(value)
		t.Set(key, pick[any](err == nil, on, value), "spec")
	}
}
