package mindformers

import (
	"slices"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/tree"
	"github.com/pipec-dev/pipec/internal/drivers/launch"
	"github.com/pipec-dev/pipec/ir/spec"
)

// field is a key of a job's model, with the names that MindFormers has for it: Hugging Face's,
// Megatron's, and those of the legacy models. All lie in model_config, but for those of moe_config.
type field struct{ key, names string }

var fields = []field{
	{"layers", "num_hidden_layers num_layers"}, {"hidden", "hidden_size"}, {"ffn", "intermediate_size ffn_hidden_size"},
	{"heads", "num_attention_heads num_heads"}, {"kv_heads", "num_key_value_heads num_query_groups n_kv_heads multi_query_group_num"},
	{"head_dim", "head_dim kv_channels"}, {"vocab", "vocab_size padded_vocab_size"}, {"tied_embeddings", "tie_word_embeddings"},
	{"qkv_bias", "attention_bias add_qkv_bias qkv_has_bias"}, {"output_bias", "add_bias_linear out_proj_has_bias"}, {"mlp_bias", "add_bias_linear"},
	{"qk_norm", "qk_layernorm use_qk_norm"}, {"sandwich_norm", "sandwich_norm"}, {"mtp_layers", "num_nextn_predict_layers mtp_num_layers mtp_depth"},
	{"mla.q_rank", "q_lora_rank"}, {"mla.kv_rank", "kv_lora_rank"}, {"mla.nope_dim", "qk_nope_head_dim qk_head_dim"},
	{"mla.rope_dim", "qk_rope_head_dim qk_pos_emb_head_dim"}, {"mla.v_dim", "v_head_dim"},
	{"moe.experts", "n_routed_experts num_experts num_moe_experts moe_config.expert_num"},
	{"moe.top_k", "num_experts_per_tok moe_router_topk moe_config.num_experts_chosen"},
	{"moe.ffn", "moe_intermediate_size moe_ffn_hidden_size moe_config.moe_intermediate_size"},
	{"moe.shared_experts", "n_shared_experts shared_expert_num moe_config.shared_expert_num"},
	{"moe.shared_ffn", "moe_shared_expert_intermediate_size"}, {"moe.shared_gate", "use_shared_expert_gating moe_config.use_shared_expert_gating"},
	{"moe.dense_layers", "first_k_dense_replace moe_config.first_k_dense_replace"},
}

// args returns the field's names as a launch has them.
func (f field) args() (names []string) {
	for name := range strings.FieldsSeq(f.names) {
		if !strings.Contains(name, ".") {
			name = model + name
		}
		names = append(names, name)
	}
	return names
}

// argsOf returns the names of one of the keys in fields.
func argsOf(key string) []string {
	return fields[slices.IndexFunc(fields, func(f field) bool { return f.key == key })].args()
}

const latentDefaults = ` n_shared_experts=1 kv_lora_rank=512 q_lora_rank=1536 qk_rope_head_dim=64 v_head_dim=128 qk_nope_head_dim=128 num_experts_per_tok=8
	first_k_dense_replace=3 num_nextn_predict_layers=1 hidden_dropout=0`

// classDefaults are the sizes that a model's config class has and its files may leave out (mindformers/models).
var classDefaults = map[string]string{
	"deepseek_v3": "vocab_size=129280 hidden_size=7168 intermediate_size=18432 moe_intermediate_size=2048 num_hidden_layers=61 num_attention_heads=128 n_routed_experts=256" + latentDefaults,
	"telechat3_moe": "vocab_size=131072 hidden_size=2560 intermediate_size=7680 moe_intermediate_size=1536 num_hidden_layers=4 num_attention_heads=32 n_routed_experts=192" +
		latentDefaults,
	"qwen3":     "head_dim=128 num_key_value_heads=32 qk_layernorm=true",
	"qwen3_moe": "num_key_value_heads=4 num_experts=128 num_experts_per_tok=8 moe_intermediate_size=768 qk_layernorm=true",
	"qwen2":     "attention_bias=true",
	"telechat3": "head_dim=128 num_key_value_heads=32",
}

// readModel reads model_config, over the pretrained model if it names one. It returns nil after an error.
func readModel(l *launch.Launch) *spec.Model {
	family := l.Word(model + "model_type")
	if l.GivesModel() {
		return l.NamedModel()
	}
	if l.Has(model+"experimental_attention_variant", model+"compress_ratios") {
		l.Fail("Give the model's config.json with --set model=PATH.", "the sparse or compressed attention of this %s model is not read from a MindFormers config", family)
		return nil
	}
	whole := l.Has(argsOf("hidden")...) && l.Has(argsOf("vocab")...)
	if !whole && (!strings.Contains(classDefaults[family], "hidden_size") || l.Value("pretrained_model_dir") != "") {
		for _, f := range fields {
			if value := l.Value(f.args()...); value != "" && l.Find(f.args()...).IsTrue() {
				l.Sets = append(l.Sets, "model."+f.key+"="+value)
			}
		}
		return l.NamedModel("pretrained_model_dir")
	}
	fillDefaults(l, family)
	latent := l.Has(model+"kv_lora_rank") && l.OnUnlessOff(model+"multi_latent_attention")
	sparse := l.Size(0, argsOf("moe.experts")...) > 1 && l.Size(0, argsOf("moe.dense_layers")...) < l.Size(0, argsOf("layers")...)
	l.Set("model.vocab_multiple", 1)
	l.Set("model.tied_embeddings", false)
	for _, f := range fields {
		plainAttention := f.key == "kv_heads" || f.key == "head_dim" || f.key == "qk_norm"
		unused := strings.HasPrefix(f.key, "mla.") && !latent || strings.HasPrefix(f.key, "moe.") && !sparse || plainAttention && latent
		if value := strings.ToLower(l.Value(f.args()...)); value != "" && !unused && l.Find(f.args()...).IsTrue() {
			l.Set("model."+f.key, tree.Plain(value), f.args()...)
		}
	}
	if l.Job.Get("model", "moe", "shared_ffn") != nil { // it wins over the count
		l.Set("model.moe.shared_experts", &tree.Node{})
	}
	l.Flag("model.qkv_bias", l.On(model+"add_bias_linear"))
	if !l.OnUnlessOff(model + "gated_linear_unit") {
		l.Set("model.mlp", "gelu")
	}
	if l.Word(model+"normalization") == "layernorm" {
		l.Set("model.norm", "layer")
	}
	return l.UseModel(l.Job.Get("model"))
}

func fillDefaults(l *launch.Launch, family string) {
	for word := range strings.FieldsSeq(classDefaults[family]) {
		name, _, _ := strings.Cut(word, "=")
		others := func(f field) bool { return slices.Contains(f.args(), model+name) && l.Has(f.args()...) }
		if !isNull(modelConfig(l), name) && !slices.ContainsFunc(fields, others) {
			l.Defaults(model + word)
		}
	}
	if !l.Has(argsOf("ffn")...) { // as Llama derives it
		width, multiple := l.Number(1, model+"ffn_dim_multiplier")*float64(l.Size(0, model+"hidden_size"))*8/3, l.Size(256, model+"multiple_of")
		l.Assume(model+"intermediate_size", (int(width)+multiple-1)/multiple*multiple)
	}
	if !l.Has(argsOf("moe.ffn")...) {
		l.Assume(model+"moe_intermediate_size", l.Value(argsOf("ffn")...))
	}
}

// isNull reports whether a mapping states that a key has no value, as q_lora_rank: null does.
func isNull(n *tree.Node, key string) bool {
	return n != nil && slices.ContainsFunc(n.Items, func(entry *tree.Node) bool { return entry.Key == key && (entry.Kind == tree.Null || entry.Is("null")) })
}
