package spec

import (
	"cmp"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/base/tree"
)

func isHuggingFace(n *tree.Node) bool {
	return n.Kind == tree.Map && slices.ContainsFunc(n.Items, func(entry *tree.Node) bool {
		return slices.Contains([]string{"model_type", "architectures", "num_hidden_layers", "n_layer"}, strings.ToLower(entry.Key))
	})
}

// families gives the structure that a model_type implies and its config does not state.
var families = map[string]func(c *config){
	"llama": (*config).biasEverywhere, "mistral": (*config).slidingEverywhere, "mixtral": (*config).slidingEverywhere,
	"qwen2": (*config).qwen2, "qwen2_moe": (*config).qwen2, "qwen3": (*config).qwen3, "qwen3_moe": (*config).qwen3,
	"deepseek": (*config).biasEverywhere, "deepseek_v2": (*config).biasEverywhere, "deepseek_v3": (*config).biasEverywhere,
	"kimi_k2": (*config).biasEverywhere, "pangu_ultra_moe": (*config).biasEverywhere,
	"glm4_moe": (*config).glm4, "gpt_oss": (*config).gptOSS, "llama4": (*config).llama4, "llama4_text": (*config).llama4,
	"gpt2": (*config).gpt2,
}

// unmodelled names the layer types that a key gives away.
var unmodelled = [][2]string{
	{"linear_conv_kernel_dim", "linear attention (Gated DeltaNet)"}, {"linear_attn_config", "linear attention"},
	{"attn_type_list", "linear (lightning) attention"}, {"index_topk", "sparse attention with an indexer"},
	{"mamba_d_state", "Mamba"}, {"ssm_state_size", "Mamba"}, {"state_size", "Mamba"}, {"ssm_cfg", "Mamba"},
	{"cross_attention_layers", "cross-attention"}, {"num_decoder_layers", "cross-attention"}, {"zero_expert_num", "zero-computation expert"},
}

// config translates a Hugging Face config.json into the model section of a job. The
// values keep their positions, so that errors point into the config.
type config struct {
	d       *decoder
	key     string
	in, out *tree.Node
	read    map[string]bool // the keys that were asked for
}

// fromHuggingFace returns the model section that a config means, or nil after an error.
func (d *decoder) fromHuggingFace(key string, root *tree.Node) *tree.Node {
	if cached, ok := d.job.origin.files.Load(root); ok {
		return cached.(*tree.Node)
	}
	errs, warnings := len(d.errs), len(d.job.Warnings)
	c := &config{d: d, key: key, in: cmp.Or(root.Get("text_config"), root), out: &tree.Node{Kind: tree.Map, Pos: root.Pos}, read: map[string]bool{}}
	if c.in != root && root.Get("vision_config") != nil {
		d.warnf("not-modelled", "the config's vision encoder is left out: only the text model is compiled")
	}
	family := c.family(cmp.Or(c.in.Get("model_type"), root.Get("model_type")))
	if family == nil {
		return nil
	}
	c.sizes()
	c.copyFrom(root, "tied_embeddings", "tie_word_embeddings")
	c.experts()
	family(c)
	c.layerTypes()
	if len(d.errs) > errs {
		return nil
	}
	if len(d.job.Warnings) == warnings {
		d.job.origin.files.Store(root, c.out)
	}
	return c.out
}

func (c *config) family(modelType *tree.Node) func(*config) {
	for _, u := range unmodelled {
		if n := c.in.Get(u[0]); n != nil {
			name := cmp.Or(modelType, tree.String("the model")).Text
			c.d.add(c.key, func() *Diagnostic {
				return n.KeyErrorf("The layer types that are modelled are MHA, GQA, sliding-window and MLA attention, with dense or MoE MLPs.", "%s has %s layers, which are not modelled", name, u[1])
			})
			return nil
		}
	}
	seen := map[string]*tree.Node{}
	for _, entry := range c.in.Items {
		if first := seen[entry.Key]; first != nil {
			c.d.repeated(entry.Key, first, entry)
		}
		seen[entry.Key] = entry
	}
	name := ""
	if modelType != nil {
		name = strings.ToLower(modelType.Text)
	}
	if family := families[name]; family != nil {
		return family
	}
	if c.get("kv_lora_rank", "attention_kv_lora_dim") == nil {
		c.d.warnf("unknown-family", "model_type %q is not a known family, so the config is read as a Llama-style model; compare the parameter count with the model's card", name)
	}
	return (*config).unknownFamily
}

// structural matches the keys by which other families state experts, shared key heads or a window.
var structural = regexp.MustCompile(`(^|_)(experts|kv_heads|multi_query|multi_query_group_num|moe_k|moe_topk|moe_layer_start_index|sliding_window)$`)

func (c *config) unknownFamily() {
	c.biasEverywhere()
	if c.out.Get("tied_embeddings") == nil { // transformers leaves the key out when it is true
		c.set(true, "tied_embeddings")
	}
	if c.get("layer_types") != nil || c.get("use_sliding_window").Is("false") {
		c.read["sliding_window"] = true
	}
	var unread []string
	for _, n := range c.in.Items {
		if structural.MatchString(n.Key) && !c.read[n.Key] && n.Kind != tree.Null && !n.Is("false") && !n.Is("0") {
			unread = append(unread, text.Printable(n.Key))
		}
	}
	if unread != nil {
		c.d.warnf("not-modelled", "the model leaves out the config's %s; keys such as model.moe, model.kv_heads and model.window say the same", text.List(unread, "and"))
	}
}

func (c *config) get(names ...string) *tree.Node {
	for _, name := range names {
		c.read[name] = true
		if n := c.in.Get(name); n != nil {
			return n
		}
	}
	return nil
}

// number returns a whole number of the config, or 0 if it is absent or refused.
func (c *config) number(names ...string) (v int) {
	if n := c.get(names...); n != nil {
		c.d.scalar(reflect.ValueOf(&v).Elem(), n.Key, &field{max: 1 << 30}, n)
	}
	return v
}

func (c *config) put(key string, n *tree.Node) {
	if n.Source == nil {
		n.Source = c.in.Source
	}
	c.out = c.out.Set(strings.Split(key, "."), n)
}

func (c *config) set(value any, keys ...string) {
	for _, key := range keys {
		c.put(key, tree.Plain(value))
	}
}

func (c *config) copy(key string, names ...string) { c.copyFrom(c.in, key, names...) }

func (c *config) copyFrom(in *tree.Node, key string, names ...string) {
	for _, name := range names {
		c.read[name] = true
		if n := in.Get(name); n != nil {
			c.put(key, n)
			return
		}
	}
}

func (c *config) layers() int { return min(c.number("num_hidden_layers", "n_layer"), maxStages) }

func (c *config) sizes() {
	c.copy("layers", "num_hidden_layers", "n_layer")
	c.copy("hidden", "hidden_size", "n_embd")
	c.copy("heads", "num_attention_heads", "n_head")
	c.copy("ffn", "intermediate_size_mlp", "intermediate_size", "n_inner")
	c.copy("vocab", "vocab_size")
	c.copy("tied_embeddings", "tie_word_embeddings")
	c.copy("sandwich_norm", "sandwich_norm")
	c.copy("mtp_layers", "num_nextn_predict_layers", "num_mtp_layers")
	if c.get("kv_lora_rank", "attention_kv_lora_dim") != nil {
		c.copy("mla.q_rank", "q_lora_rank", "attention_q_lora_dim")
		c.copy("mla.kv_rank", "kv_lora_rank", "attention_kv_lora_dim")
		c.copy("mla.nope_dim", "qk_nope_head_dim", "attention_qk_dim")
		c.copy("mla.rope_dim", "qk_rope_head_dim", "attention_qk_rope_dim")
		c.copy("mla.v_dim", "v_head_dim", "attention_v_dim")
		return
	}
	c.copy("head_dim", "head_dim")
	if c.number("num_key_value_heads") != c.number("num_attention_heads") {
		c.copy("kv_heads", "num_key_value_heads")
	}
}

func (c *config) experts() {
	counts := []string{"n_routed_experts", "num_routed_experts", "num_experts", "num_local_experts"}
	if c.number(counts...) == 0 {
		return
	}
	c.copy("moe.experts", counts...)
	c.copy("moe.top_k", "num_experts_per_tok", "experts_per_token")
	c.copy("moe.ffn", "moe_intermediate_size", "intermediate_size")
	c.copy("moe.shared_experts", "n_shared_experts", "num_shared_experts")
	c.copy("moe.dense_layers", "first_k_dense_replace", "num_dense_layers")
	if width, each := c.number("shared_expert_intermediate_size"), c.number("moe_intermediate_size"); each > 0 && width > 0 && width%each == 0 {
		c.set(width/each, "moe.shared_experts")
	} else {
		c.copy("moe.shared_ffn", "shared_expert_intermediate_size")
	}
	var dense []string
	if listed := c.in.Get("moe_layers"); listed != nil && listed.Kind == tree.List {
		sparse := c.layerList(listed)
		dense = c.pattern(func(layer int) bool { return !sparse.has(layer) })
	} else {
		// Qwen and Llama 4 end each period with the MoE layer, and DeepSeek starts it so.
		ends, starts := max(1, c.number("decoder_sparse_step", "interleave_moe_layer_step")), max(1, c.number("moe_layer_freq"))
		only := c.layerList(c.in.Get("mlp_only_layers"))
		dense = c.pattern(func(layer int) bool { return (layer+1)%ends != 0 || layer%starts != 0 || only.has(layer) })
	}
	if dense != nil {
		c.set(strings.Join(dense, ","), "moe.also_dense")
	}
}

func (c *config) layerList(n *tree.Node) (set LayerSet) {
	if n != nil {
		set = c.d.layers(n.Key, n, maxStages)
	}
	return set
}

// pattern writes the layers that pass a test as ranges. They are open if they repeat,
// so that a job which changes the depth keeps the pattern.
func (c *config) pattern(in func(layer int) bool) (ranges []string) {
	layers := c.layers()
	period := 1
	for layer := 1; layer < layers && period <= layers/2; layer++ {
		if in(layer) != in(layer%period) {
			period, layer = period+1, 0
		}
		if period > 16 {
			period = layers
		}
	}
	for layer := range layers {
		switch {
		case !in(layer):
		case period > layers/2:
			ranges = append(ranges, fmt.Sprint(layer))
		case layer < period:
			ranges = append(ranges, fmt.Sprintf("%d-/%d", layer, period))
		}
	}
	return ranges
}

// window sets the window from the config's key, on the layers that pass a test.
func (c *config) window(name string, in func(layer int) bool) {
	if ranges := c.pattern(in); ranges != nil && c.number(name) > 0 {
		c.copy("window", name)
		c.set(strings.Join(ranges, ","), "window_layers")
		c.set(name == "attention_chunk_size", "window_chunked")
	}
}

// layerTypes reads the list that newer configs have, which overrides a family's rule.
func (c *config) layerTypes() {
	types := c.in.Get("layer_types")
	if types == nil || len(types.Items) == 0 {
		return
	}
	name := "sliding_window"
	for _, t := range types.Items {
		if t.Is("chunked_attention") {
			name = "attention_chunk_size"
		} else if !t.Is("sliding_attention") && !t.Is("full_attention") {
			c.d.refuse(c.key, t, "The types that are modelled are full_attention, sliding_attention and chunked_attention.", "layers of type %s are not modelled", text.Quote(t.Text))
			return
		}
	}
	for _, key := range []string{"window", "window_layers", "window_chunked"} {
		c.put(key, &tree.Node{})
	}
	c.window(name, func(layer int) bool { return !types.Items[layer%len(types.Items)].Is("full_attention") })
}

func (c *config) biasEverywhere() {
	c.copy("qkv_bias", "attention_bias")
	c.copy("output_bias", "attention_bias")
	c.copy("mlp_bias", "mlp_bias")
}

func (c *config) slidingEverywhere() { c.window("sliding_window", func(int) bool { return true }) }

func (c *config) qwenWindow() {
	if first := c.number("max_window_layers"); c.in.Get("use_sliding_window").Is("true") {
		c.window("sliding_window", func(layer int) bool { return layer >= first })
	}
}

func (c *config) qwen2() {
	c.set(!c.in.Get("qkv_bias").Is("false"), "qkv_bias")
	if c.out.Get("moe") != nil && c.number("shared_expert_intermediate_size") > 0 {
		c.set(true, "moe.shared_gate")
	}
	c.qwenWindow()
}

func (c *config) qwen3() {
	c.biasEverywhere()
	c.set(true, "qk_norm")
	c.qwenWindow()
}

func (c *config) glm4() {
	c.copy("qkv_bias", "attention_bias")
	c.copy("qk_norm", "use_qk_norm")
}

func (c *config) gptOSS() {
	c.set(!c.in.Get("attention_bias").Is("false"), "qkv_bias", "output_bias")
	c.set(true, "mlp_bias", "moe.router_bias", "attention_sinks")
	c.window("sliding_window", func(layer int) bool { return layer%2 == 0 })
}

// llama4 chunks attention except in the layers without rotary positions, every fourth.
// Its query and key norm has no weights.
func (c *config) llama4() {
	c.biasEverywhere()
	if c.out.Get("moe") != nil {
		c.set(1, "moe.shared_experts")
	}
	every, rotary := cmp.Or(c.number("no_rope_layer_interval"), 4), c.in.Get("no_rope_layers")
	c.window("attention_chunk_size", func(layer int) bool {
		if rotary != nil && layer < len(rotary.Items) {
			return rotary.Items[layer].Is("1")
		}
		return (layer+1)%every != 0
	})
}

func (c *config) gpt2() {
	c.set("gelu", "mlp")
	c.set("layer", "norm")
	c.set(true, "qkv_bias", "output_bias", "mlp_bias")
	c.copy("positions", "n_positions", "max_position_embeddings")
	if c.out.Get("ffn") == nil {
		c.set(4*c.number("n_embd", "hidden_size"), "ffn")
	}
	if c.out.Get("tied_embeddings") == nil {
		c.set(true, "tied_embeddings")
	}
}
