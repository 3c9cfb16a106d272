package mindformers

import (
	"maps"
	"slices"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/tree"
	"github.com/pipec-dev/pipec/internal/drivers/launch"
	"github.com/pipec-dev/pipec/ir/spec"
)

// olderNames gives the Hugging Face names of the keys that the legacy models use.
var olderNames = [][2]string{
	{model + "num_layers", "num_hidden_layers"}, {model + "num_heads", "num_attention_heads"}, {model + "n_kv_heads", "num_key_value_heads"},
	{model + "ffn_hidden_size", "intermediate_size"}, {model + "mtp_depth", "num_nextn_predict_layers"}, {model + "padded_vocab_size", "vocab_size"},
	{"moe_config.expert_num", "n_routed_experts"}, {"moe_config.num_experts_chosen", "num_experts_per_tok"}, {"moe_config.shared_expert_num", "n_shared_experts"},
	{"moe_config.moe_intermediate_size", "moe_intermediate_size"}, {"moe_config.first_k_dense_replace", "first_k_dense_replace"},
}

// classDefaults are the sizes that a model's config class has and its files leave out (mindformers/models).
var classDefaults = map[string]string{
	"deepseek_v3": `vocab_size=129280 hidden_size=7168 intermediate_size=18432 moe_intermediate_size=2048 num_hidden_layers=61 num_nextn_predict_layers=1
		num_attention_heads=128 n_shared_experts=1 n_routed_experts=256 kv_lora_rank=512 q_lora_rank=1536 qk_rope_head_dim=64 v_head_dim=128
		qk_nope_head_dim=128 num_experts_per_tok=8 first_k_dense_replace=3`,
}

// refinements gives the job's key for each size by which model_config may change a pretrained model.
var refinements = [][2]string{
	{"num_hidden_layers", "layers"}, {"hidden_size", "hidden"}, {"intermediate_size", "ffn"}, {"num_attention_heads", "heads"},
	{"num_key_value_heads", "kv_heads"}, {"vocab_size", "vocab"}, {"num_nextn_predict_layers", "mtp_layers"},
	{"n_routed_experts", "moe.experts"}, {"num_experts", "moe.experts"}, {"num_experts_per_tok", "moe.top_k"}, {"moe_intermediate_size", "moe.ffn"},
	{"n_shared_experts", "moe.shared_experts"}, {"first_k_dense_replace", "moe.dense_layers"}, {"q_lora_rank", "mla.q_rank"}, {"kv_lora_rank", "mla.kv_rank"},
}

// switches gives the job's key for each field of model_config that Hugging Face's configs lack.
var switches = [][2]string{
	{"add_qkv_bias", "qkv_bias"}, {"qkv_has_bias", "qkv_bias"}, {"qk_layernorm", "qk_norm"},
	{"add_bias_linear", "qkv_bias"}, {"add_bias_linear", "output_bias"}, {"add_bias_linear", "mlp_bias"},
}

// readModel reads model_config as the Hugging Face config that it extends. It returns nil after an error.
func readModel(l *launch.Launch) *spec.Model {
	family := l.Word(model + "model_type")
	whole := l.Has(model+"hidden_size") && l.Has(model+"vocab_size", model+"padded_vocab_size")
	if l.GivesModel() || !whole && (classDefaults[family] == "" || l.Value("pretrained_model_dir") != "") {
		for _, names := range refinements {
			if value := l.Value(model + names[0]); value != "" && !l.GivesModel() {
				l.Sets = append(l.Sets, "model."+names[1]+"="+value)
			}
		}
		return l.NamedModel("pretrained_model_dir")
	}
	for word := range strings.FieldsSeq(classDefaults[family]) {
		if name, _, _ := strings.Cut(word, "="); !hasNull(l.Doc.Get("model", "model_config"), name) {
			l.Defaults(model + word)
		}
	}
	l.Defaults(model + "tie_word_embeddings=false")
	for _, names := range olderNames {
		if !l.Has(model + names[1]) {
			l.Rename(names[0] + "=" + model + names[1])
		}
	}
	if !l.Has(model + "intermediate_size") { // as Llama derives it
		width, multiple := l.Number(1, model+"ffn_dim_multiplier")*float64(l.Size(0, model+"hidden_size"))*8/3, l.Size(256, model+"multiple_of")
		l.Assume(model+"intermediate_size", (int(width)+multiple-1)/multiple*multiple)
	}
	if family == "" || strings.HasPrefix(family, "telechat") { // plain Megatron Core models, which their fields describe
		l.Assume(model+"model_type", "llama")
	}
	config := &tree.Node{Kind: tree.Map}
	for _, name := range slices.Sorted(maps.Keys(l.Args)) {
		key, ok := strings.CutPrefix(name, model)
		if !ok || strings.Contains(key, ".") || key == "offset" || key == "architectures" {
			continue
		}
		if value, err := tree.Parse("", []byte(l.Args[name].Text())); err == nil && value.Kind != tree.Map {
			config.Items = append(config.Items, value.Named(key))
		}
	}
	var sets []string
	for _, s := range switches {
		if l.On(model+s[0]) && (s[1] != "qk_norm" || !l.Has(model+"kv_lora_rank")) {
			sets = append(sets, "model."+s[1]+"=true")
		}
	}
	if l.Has(model+"gated_linear_unit") && !l.On(model+"gated_linear_unit") {
		sets = append(sets, "model.mlp=gelu")
	}
	return l.UseModel(config, sets...)
}

// hasNull reports whether a mapping states that a key has no value, as q_lora_rank: null does.
func hasNull(n *tree.Node, key string) bool {
	return n != nil && slices.ContainsFunc(n.Items, func(entry *tree.Node) bool { return entry.Key == key && entry.Kind == tree.Null })
}
