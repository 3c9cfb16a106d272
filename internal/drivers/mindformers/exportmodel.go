package mindformers

import (
	"cmp"
	"slices"
	"strings"

	"github.com/pipec-dev/pipec/internal/drivers/launch"
	"github.com/pipec-dev/pipec/internal/drivers/megatron"
	"github.com/pipec-dev/pipec/ir/spec"
)

// class is a model class that MindFormers can train. It refuses a field that is given under two names, and
// its defaults count as given, so an export must use the names that the class has.
type class struct {
	kind, architecture string
	moe                [4]string // the experts' count, how many a token visits, their width, and the shared ones
	mtp                string
	ties               bool
}

var (
	deepseek = class{"deepseek_v3", "DeepseekV3ForCausalLM", [4]string{"n_routed_experts", "num_experts_per_tok", "moe_intermediate_size", "n_shared_experts"}, "num_nextn_predict_layers", false}
	qwen     = class{kind: "qwen3", architecture: "Qwen3ForCausalLM", ties: true}
	qwenMoE  = class{"qwen3_moe", "Qwen3MoeForCausalLM", [4]string{"num_experts", "num_experts_per_tok", "moe_intermediate_size", "shared_expert_num"}, "", true}
	// general builds any decoder from Megatron's fields.
	general = class{"telechat3", "TeleChat3ForCausalLM", [4]string{"num_moe_experts", "moe_router_topk", "moe_ffn_hidden_size", "shared_expert_num"}, "mtp_num_layers", false}
)

func classOf(m *spec.Model) class {
	switch {
	case m.MLA != nil:
		return deepseek
	case !m.QKNorm || m.MTPLayers > 0 || m.MoE != nil && m.MoE.DenseLayers > 0:
		return general
	case m.MoE != nil:
		return qwenMoE
	}
	return qwen
}

// put sets keys of model_config, from names and values in turn.
func (c *config) put(pairs ...any) {
	for pair := range slices.Chunk(pairs, 2) {
		c.set(model+pair[0].(string), pair[1])
	}
}

func (c *config) model(out *launch.Exported) {
	m, class := &c.Model, classOf(&c.Model)
	c.set("use_legacy", false)
	c.put("model_type", class.kind, "architectures", "["+class.architecture+"]", "num_hidden_layers", m.Layers, "hidden_size", m.Hidden,
		"intermediate_size", cmp.Or(m.FFN, m.Hidden), "num_attention_heads", m.Heads, "vocab_size", m.Vocab, "tie_word_embeddings", m.TiedEmbeddings,
		"gated_linear_unit", m.MLP == "swiglu", "hidden_act", map[bool]string{true: "swiglu", false: "gelu"}[m.MLP == "swiglu"],
		"normalization", map[bool]string{true: "LayerNorm", false: "RMSNorm"}[m.Norm == "layer"],
		"add_bias_linear", m.MLPBias, "attention_bias", m.QKVBias, "qk_layernorm", m.QKNorm || m.MLA != nil)
	if m.TiedEmbeddings && !class.ties {
		out.Inexact, out.Warnings = true, append(out.Warnings, "MindFormers' "+class.kind+" class does not tie its embeddings in training: that takes a class of your own.")
	}
	if m.SandwichNorm {
		out.Inexact, out.Warnings = true, append(out.Warnings, "MindFormers' classes have no sandwich norms in training: that takes a layer spec of your own.")
		c.put("sandwich_norm", true)
	}
	if class == deepseek || m.MTPLayers > 0 {
		c.put(class.mtp, m.MTPLayers)
	}
	if a := m.MLA; a != nil {
		var rank any = a.QRank
		if a.QRank == 0 {
			rank = "null"
		}
		c.put("multi_latent_attention", true, "num_key_value_heads", m.Heads, "q_lora_rank", rank, "kv_lora_rank", a.KVRank,
			"qk_nope_head_dim", a.NopeDim, "qk_rope_head_dim", a.RopeDim, "v_head_dim", a.VDim)
	} else {
		c.put("num_key_value_heads", m.KVHeads, "head_dim", m.HeadDim)
	}
	e := m.MoE
	if e == nil {
		if class == deepseek { // it has experts unless every layer is dense
			c.put("first_k_dense_replace", m.Layers)
		}
		return
	}
	c.put(class.moe[0], e.Experts, class.moe[1], e.TopK, class.moe[2], e.FFN, class.moe[3], (e.SharedFFN+e.FFN-1)/e.FFN, "moe_grouped_gemm", true)
	if e.DenseLayers > 0 || class == deepseek {
		c.put("first_k_dense_replace", e.DenseLayers)
	}
	if class == deepseek && (e.TopK%4 != 0 || e.Experts%8 != 0) { // its default picks 4 of 8 groups
		c.put("n_group", 1, "topk_group", 1)
	}
	if e.SharedFFN%e.FFN != 0 {
		c.put("moe_shared_expert_intermediate_size", e.SharedFFN)
	}
	if e.SharedGate {
		c.put("use_shared_expert_gating", true)
	}
}

// sharedFields are the fields of a Hugging Face config that every class reads under the same name.
var sharedFields = []string{"rms_norm_eps", "rope_theta", "max_position_embeddings", "norm_topk_prob", "partial_rotary_factor"}

// architecture writes what the job knows of the parts that change neither time nor memory, and lists the rest.
func (c *config) architecture(out *launch.Exported) {
	if c.Launch == nil {
		out.Left = []string{"rms_norm_eps", "rope_theta and its scaling"}
		if c.Model.MoE != nil {
			out.Left = append(out.Left, "the router's scores, groups and balancing loss")
		}
		return
	}
	if c.Launch.Format == "mindformers" {
		return
	}
	known := sharedFields
	if classOf(&c.Model) == deepseek {
		known = append(slices.Clone(known), "n_group", "topk_group", "routed_scaling_factor", "topk_method")
	}
	var left []string
	for _, flag := range c.Launch.Flags {
		name, value, _ := strings.Cut(flag, "=")
		switch fromConfig := c.Launch.Format == megatron.ConfigFormat; {
		case fromConfig && slices.Contains(known, name):
			c.put(name, value)
		case !fromConfig || name != "model_type" && name != "hidden_act":
			left = append(left, flag)
		}
	}
	if left != nil {
		out.Inexact, out.Warnings = true, append(out.Warnings, "Left for you, since MindFormers has them under other keys or not at all: "+strings.Join(left, ", ")+".")
	}
}

// balancingLosses gives MindFormers' name for each scope of the loss but the usual one.
var balancingLosses = map[string]string{"sequence": "seq_aux_loss", "dp_group": "gbs_aux_loss"}

func (c *config) training() {
	t := &c.Training
	c.set("optimizer.swap", t.Optimizer.Offloaded() > 0)
	if t.Optimizer.Kind == "muon" {
		c.set("optimizer.type", "Muon")
	}
	long := strings.NewReplacer("bf", "bfloat", "fp", "float").Replace
	dropout := map[bool]string{true: "0.1", false: "0.0"}[t.Dropout]
	c.put("seq_length", t.Seq, "compute_dtype", long(cmp.Or(halves[t.DType], "bf16")), "use_flash_attention", t.FlashAttention)
	if !slices.ContainsFunc(launch.Kept(c.Job, "mindformers"), func(flag []string) bool { return launch.KeyOf(flag) == model+"type" }) { // a legacy class has other names
		c.put("params_dtype", long(t.GradDType), "attention_dropout", dropout, "hidden_dropout", dropout)
	}
	if t.LoRA != nil {
		c.put("pet_config.pet_type", "lora", "pet_config.lora_rank", t.LoRA.Rank)
	}
	if c.Model.MoE == nil {
		return
	}
	c.put("moe_permute_fusion", t.FusedKernels)
	if loss := balancingLosses[t.Routing.LossScope]; loss != "" {
		c.put("moe_router_load_balancing_type", loss)
	}
	if t.Routing.Capacity > 0 {
		c.put("moe_expert_capacity_factor", t.Routing.Capacity)
	}
}
