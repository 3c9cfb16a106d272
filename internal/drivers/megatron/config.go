package megatron

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/base/tree"
	"github.com/pipec-dev/pipec/ir/spec"
)

// ConfigFormat is the launch.format of a job whose model came from a Hugging Face config.
const ConfigFormat = "huggingface"

// architectureField matches the fields of a config that change the model, and neither time nor memory.
var architectureField = regexp.MustCompile(`^(model_type|max_position_embeddings|(rms_|layer_)?norm_eps(ilon)?|layernorm_epsilon|rope_(theta|scaling|parameters|interleave|local_base_freq)|` +
	`partial_rotary_factor|rotary_(pct|dim)|no_rope_layer_interval|(mlp_)?hidden_act(ivation)?|activation_function|swiglu_limit|` +
	`scoring_func|score_function|topk_method|n_group|topk_group|norm_topk_prob|routed_scaling_factor|router_aux_loss_coef|aux_loss_alpha|seq_aux|` +
	`\w+_softcapping|query_pre_attn_scalar|(attention|embedding|residual)_multiplier|logits_scaling|clip_qkv)$`)

// KeepConfig returns the fields of a Hugging Face config that an export needs and no key holds, or nil if root is no such config.
func KeepConfig(root *tree.Node) *spec.Launch {
	if root.Get("model_type") == nil {
		return nil
	}
	if inner := root.Get("text_config"); inner != nil {
		root = inner
	}
	kept := &spec.Launch{Format: ConfigFormat}
	for _, field := range root.Items {
		if !architectureField.MatchString(field.Key) || field.Kind == tree.Null {
			continue
		}
		for _, part := range pick(field.Kind == tree.Map, field.Items, []*tree.Node{field}) {
			name := pick(part == field || part.Key == "rope_theta" || part.Key == "partial_rotary_factor", part.Key, "rope."+part.Key)
			if part.Kind != tree.Null {
				kept.Flags = append(kept.Flags, name+"="+part.Flow())
			}
		}
	}
	return kept
}

// Config is those fields. Reading one crosses it off.
type Config map[string]string

func parseConfig(fields []string) Config {
	c := Config{}
	for _, field := range fields {
		name, value, _ := strings.Cut(field, "=")
		c[name] = strings.Trim(value, `"`)
	}
	return c
}

// Take returns the first of some fields, or "".
func (c Config) Take(names ...string) (value string) {
	for _, name := range slices.Backward(names) {
		if v, ok := c[name]; ok {
			value = v
			delete(c, name)
		}
	}
	return value
}

// Number is Take for a number, which is 0 if the fields are absent.
func (c Config) Number(names ...string) float64 {
	n, _ := text.Number(c.Take(names...))
	return n
}

// Copy writes a field's value as a flag's, if the config has it.
func (c Config) Copy(w *Writer, flag string, names ...string) {
	if value := c.Take(names...); value != "" {
		w.Flag(flag, strings.TrimSuffix(value, ".0")) // some flags take only whole numbers
	}
}

// Drop crosses off a field that has a value which needs no flag.
func (c Config) Drop(name string, values ...string) {
	if slices.Contains(values, strings.TrimSuffix(c[name], ".0")) {
		delete(c, name)
	}
}

// RopeKind is the kind of RoPE scaling, or "".
func (c Config) RopeKind() string {
	return strings.TrimPrefix(pick(c["rope.rope_type"] != "", c["rope.rope_type"], c["rope.type"]), "default")
}

func (c Config) unread() (fields []string) {
	for _, name := range slices.Sorted(maps.Keys(c)) {
		fields = append(fields, "the config's "+name+" "+c[name])
	}
	return fields
}

// Common writes the fields that Megatron-LM and its forks have the same flags for.
func (c Config) Common(w *Writer) {
	family := c.Take("model_type")
	c.Copy(w, "norm-epsilon", "rms_norm_eps", "layer_norm_epsilon", "layer_norm_eps", "norm_eps", "norm_epsilon", "layernorm_epsilon")
	c.Copy(w, "rotary-base", "rope_theta")
	c.Copy(w, "rotary-percent", "partial_rotary_factor", "rotary_pct")
	if longest := int(c.Number("max_position_embeddings")); w.Model.Positions == 0 && longest > w.Training.Seq {
		w.Flag("max-position-embeddings", longest)
	}
	if c.RopeKind() == "" {
		c.Take("rope.rope_type", "rope.type")
	}
	c.Drop("rope_interleave", pick(w.Model.MLA != nil, "true", "false")) // as Megatron's layer has it
	for _, name := range []string{"hidden_act", "hidden_activation", "activation_function", "mlp_hidden_act"} {
		if w.Model.MLP == "swiglu" {
			c.Drop(name, "silu", "swiglu")
			continue
		}
		w.When(c[name] == "relu2", "squared-relu")
		c.Drop(name, "gelu", "gelu_new", "gelu_pytorch_tanh", "relu2")
	}
	w.When(strings.HasPrefix(family, "gemma") || strings.HasPrefix(family, "qwen3_next") || strings.HasPrefix(family, "qwen3_5"), "apply-layernorm-1p")
	if w.Model.MoE != nil {
		c.router(w, family)
	}
}

// sigmoidRouters are the families whose code scores experts by a sigmoid with a bias, whatever their configs say.
var sigmoidRouters = regexp.MustCompile(`^(deepseek_v3|glm4_moe|glm_moe|kimi|nemotron_h|dots1)`)

func (c Config) router(w *Writer, family string) {
	score, method := c.Take("scoring_func", "score_function"), c.Take("topk_method")
	biased := method == "noaux_tc" || sigmoidRouters.MatchString(family)
	if score == "" && (biased || strings.HasPrefix(family, "llama4") || strings.HasPrefix(family, "pangu")) {
		score = "sigmoid"
	}
	if score != "" && score != "softmax" {
		w.Flag("moe-router-score-function", score)
	}
	w.When(biased, "moe-router-enable-expert-bias")
	if score == "" || score == "softmax" { // a softmax before the choice leaves the chosen weights unnormalised
		w.When(c.Take("norm_topk_prob") == "false", "moe-router-pre-softmax")
	}
	c.Drop("norm_topk_prob", "true")
	if groups, chosen := int(c.Number("n_group")), int(c.Number("topk_group")); groups > 1 && method != "greedy" {
		w.Flag("moe-router-num-groups", groups)
		w.Flag("moe-router-group-topk", chosen)
	}
	c.Drop("routed_scaling_factor", "1")
	c.Copy(w, "moe-router-topk-scaling-factor", "routed_scaling_factor")
	c.Copy(w, "moe-aux-loss-coeff", "router_aux_loss_coef", "aux_loss_alpha")
	if c.Take("seq_aux") == "true" {
		w.Flag("moe-router-load-balancing-type", "seq_aux_loss")
	}
}

// configFlags adds Megatron-LM's own flags for the scaling of RoPE.
func configFlags(w *Writer, c Config) {
	c.Common(w)
	switch kind := c.RopeKind(); {
	case kind == "llama3":
		c.Take("rope.rope_type", "rope.type")
		w.Flag("use-rope-scaling")
		c.Copy(w, "rope-scaling-factor", "rope.factor")
		c.Drop("rope.low_freq_factor", "1") // these three are fixed in its RotaryEmbedding
		c.Drop("rope.high_freq_factor", "4")
		c.Drop("rope.original_max_position_embeddings", "8192")
	case kind == "yarn" && w.Model.MLA != nil:
		c.Take("rope.rope_type", "rope.type")
		w.Flag("rope-type", "yarn")
		c.Copy(w, "rotary-scaling-factor", "rope.factor")
		c.Copy(w, "mscale", "rope.mscale")
		c.Copy(w, "mscale-all-dim", "rope.mscale_all_dim")
		c.Drop("rope.beta_fast", "32") // the defaults of MLATransformerConfig
		c.Drop("rope.beta_slow", "1")
		c.Drop("rope.original_max_position_embeddings", "4096")
	case kind == "" && w.Model.MLA != nil: // MLA's default is yarn
		w.Flag("rope-type", "rope")
	}
}
