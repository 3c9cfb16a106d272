package torch

import (
	"cmp"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/tree"
	"github.com/pipec-dev/pipec/internal/drivers/launch"
	"github.com/pipec-dev/pipec/ir/spec"
)

// readModel reads the model of a saved config, and returns its last layer's config too. A file that
// has only a name and a flavour gives a known model. The model is nil after an error.
func readModel(l *launch.Launch) (*spec.Model, *tree.Node) {
	config := l.Doc.Get("model_spec", "model")
	layers := config.Get("layers")
	if layers == nil || len(layers.Items) == 0 || l.GivesModel() {
		if l.Has("model.flavor") {
			l.Args["model.flavor"].Words = []string{l.Value("model.name") + "-" + l.Value("model.flavor")}
		}
		return l.NamedModel("model.flavor"), nil
	}
	last := layers.Items[len(layers.Items)-1]
	m := &modelSection{Node: &tree.Node{Kind: tree.Map}}
	m.set("layers", tree.Plain(len(layers.Items)))
	m.set("hidden", config.Get("dim"))
	m.set("vocab", config.Get("vocab_size"))
	m.set("vocab_multiple", tree.Plain(1))
	m.set("tied_embeddings", config.Get("enable_weight_tying"))
	if mtp := config.Get("mtp_layers"); mtp != nil && len(mtp.Items) > 0 {
		m.set("mtp_layers", tree.Plain(len(mtp.Items)))
	}
	var dense, windowed spec.LayerSet
	for i, layer := range layers.Items {
		if layer.Get("attention", "n_heads") == nil {
			l.Fail("Give the model's config.json with --set model=PATH.", "layer %d of the model has no attention heads, and such layers are not read from a torchtitan config", i)
			return nil, nil
		}
		m.attention(layer.Get("attention"))
		if window := layer.Get("attention", "sliding_window_size"); window != nil {
			m.set("window", window)
			windowed = append(windowed, i)
		}
		if moe := layer.Get("moe"); moe != nil {
			m.experts(moe)
		} else {
			m.set("ffn", layer.Get("feed_forward", "w2", "in_features"))
			dense = append(dense, i)
		}
	}
	if windowed != nil {
		m.set("window_layers", tree.String(windowed.String()))
	}
	if m.Get("moe") != nil {
		leading := 0
		for leading < len(dense) && dense[leading] == leading {
			leading++
		}
		m.set("moe.dense_layers", tree.Plain(leading))
		if leading < len(dense) {
			m.set("moe.also_dense", tree.String(dense[leading:].String()))
		}
	}
	if l.Doc.Get("model_spec", "name").Is("gpt_oss") { // its sinks and its experts' biases are no fields
		m.set("attention_sinks", tree.Plain(true))
		m.set("mlp_bias", tree.Plain(true))
	}
	return l.UseModel(m.Node), last
}

// modelSection is a job's model as it is being written.
type modelSection struct{ *tree.Node }

func (m *modelSection) set(key string, value *tree.Node) {
	if value != nil {
		m.Node = m.Set(strings.Split(key, "."), value)
	}
}

func (m *modelSection) attention(a *tree.Node) {
	m.set("heads", a.Get("n_heads"))
	m.set("output_bias", a.Get("wo", "bias"))
	if a.Get("kv_lora_rank") != nil {
		for _, names := range [][2]string{{"q_rank", "q_lora_rank"}, {"kv_rank", "kv_lora_rank"}, {"nope_dim", "qk_nope_head_dim"}, {"rope_dim", "qk_rope_head_dim"}, {"v_dim", "v_head_dim"}} {
			m.set("mla."+names[0], a.Get(names[1]))
		}
		return
	}
	m.set("kv_heads", a.Get("n_kv_heads"))
	m.set("head_dim", cmp.Or(a.Get("head_dim"), a.Get("qkv_linear", "head_dim")))
	m.set("qkv_bias", cmp.Or(a.Get("qkv_linear", "wqkv", "bias"), a.Get("qkv_linear", "wq", "bias")))
	m.set("qk_norm", tree.Plain(a.Get("qk_norm") != nil))
}

func (m *modelSection) experts(moe *tree.Node) {
	m.set("moe.experts", moe.Get("num_experts"))
	m.set("moe.top_k", moe.Get("router", "top_k"))
	m.set("moe.router_bias", moe.Get("router", "gate", "bias"))
	m.set("moe.ffn", moe.Get("routed_experts", "inner_experts", "hidden_dim"))
	m.set("moe.shared_ffn", moe.Get("shared_experts", "w2", "in_features"))
	m.set("moe.shared_gate", tree.Plain(moe.Get("shared_experts", "gate") != nil))
}
