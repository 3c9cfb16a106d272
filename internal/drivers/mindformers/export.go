package mindformers

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/framework"
	"github.com/pipec-dev/pipec/internal/base/tree"
	"github.com/pipec-dev/pipec/internal/drivers/launch"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/schedule"
)

// config is the part of a MindFormers file that an export writes.
type config struct {
	*spec.Job
	root *tree.Node
}

// set gives a dotted key a value, which is YAML or a Go value that prints as YAML.
func (c *config) set(key string, value any) {
	n, err := tree.Parse("", fmt.Append(nil, value))
	if err != nil || n.Kind == tree.Map {
		n = tree.String(fmt.Sprint(value))
	}
	n.Inline = true
	c.root = c.root.Set(strings.Split(key, "."), n)
}

// modelKeys are the keys of model_config that an export takes from the job. Import keeps the others as they are.
var modelKeys = strings.Fields(`num_hidden_layers hidden_size intermediate_size num_attention_heads num_key_value_heads head_dim vocab_size tie_word_embeddings
	gated_linear_unit add_bias_linear add_qkv_bias qk_layernorm num_nextn_predict_layers multi_latent_attention q_lora_rank kv_lora_rank qk_nope_head_dim
	qk_rope_head_dim v_head_dim n_routed_experts num_experts num_experts_per_tok moe_intermediate_size n_shared_experts first_k_dense_replace
	moe_shared_expert_intermediate_size moe_expert_capacity_factor moe_token_dispatcher_type seq_length compute_dtype params_dtype use_flash_attention
	attention_dropout hidden_dropout offset pp_interleave_num pet_config.lora_rank`)

func writes(name string) bool { return slices.Contains(modelKeys, strings.TrimPrefix(name, model)) }

func export(p launch.Plan) (*launch.Exported, error) {
	c := &config{Job: p.Job, root: &tree.Node{Kind: tree.Map}}
	c.batch()
	c.parallel()
	c.stages()
	c.model()
	out := &launch.Exported{Launch: fmt.Sprintf("Lay these keys over your MindFormers config, and start it with msrun on %d devices.", c.Cluster.Devices)}
	kept := launch.Kept(p.Job, "mindformers")
	for _, words := range kept {
		key, value, _ := strings.Cut(words[0], "=")
		c.set(key, value)
	}
	if kept == nil {
		out.Warnings = append(out.Warnings, "The model's class, rotary embedding, norms' epsilon and router are left for you: check model_type, and add those.")
	}
	body := string(c.root.YAML())
	out.Text = body
	if err := out.Complete(p.Job, translate); err != nil {
		return nil, err
	}
	out.Text = ""
	out.Text = out.String() + body
	return out, nil
}

func (c *config) batch() {
	t, parts := &c.Training, 1
	if c.Passes.Overlap.Value.TP && c.Parallel.TP > 1 {
		parts = 2
	}
	c.set("runner_config.batch_size", t.MicroBatch/parts)
	c.set("micro_batch_interleave_num", parts)
	rounds, steps := c.Microbatches(), 1
	if c.Parallel.PP == 1 {
		rounds, steps = 1, rounds
	}
	c.set("runner_config.gradient_accumulation_steps", steps)
	c.set(sizes+"micro_batch_num", rounds)
	c.set("optimizer.swap", t.Optimizer.Offloaded() > 0)
	if t.Optimizer.Kind == "muon" {
		c.set("optimizer.type", "Muon")
	}
}

func (c *config) parallel() {
	p := &c.Parallel
	c.set(sizes+"data_parallel", p.DP)
	c.set(sizes+"model_parallel", p.TP)
	c.set(sizes+"pipeline_stage", p.PP)
	c.set(sizes+"context_parallel", p.CP)
	if p.CP > 1 {
		c.set(sizes+"context_parallel_algo", map[string]string{"ring": "colossalai_cp", "alltoall": "ulysses_cp"}[p.CPExchange])
	}
	c.set(sizes+"use_seq_parallel", p.SequenceParallel)
	if c.Model.MoE != nil {
		c.set(sizes+"expert_parallel", p.ExpertRanks())
		c.set(sizes+"expert_model_parallel", p.ETP)
	}
	c.set("parallel.enable_parallel_optimizer", p.ZeRO > 0)
	c.set(sharding+"gradient_accumulation_shard", p.ZeRO > 1)
	if p.ZeRO > 0 && p.Replicas() > 1 {
		c.set(sharding+"optimizer_weight_shard_size", p.Shard)
	}
}

// stages writes the layout and the recompute as whole matrices, since shorter forms are checked before they are repeated.
func (c *config) stages() {
	kind, _ := framework.Kind(c.Job)
	layout := framework.Layout(c.Job)
	s := &stages{ranks: c.Parallel.PP, chunks: len(layout) / c.Parallel.PP, v: kind == schedule.ZBV}
	offsets := make([]int, len(layout))
	for i, stage := range layout {
		s.layers, offsets[i] = append(s.layers, stage.Layers), stage.Layers-c.Model.Layers/len(layout)
	}
	c.set(model+"offset", s.rows(offsets))
	c.set(model+"pp_interleave_num", s.chunks)
	c.set(pipeline+"pipeline_interleave", s.chunks > 1)
	c.set(pipeline+"pipeline_scheduler", cmp.Or(map[schedule.Kind]string{schedule.ZBV: "zero_bubble_v", schedule.GPipe: "gpipe"}[kind], "'1f1b'"))
	rules := c.Passes.Recompute.Value
	for _, choice := range []struct {
		key    string
		module spec.Modules
	}{{"recompute", spec.Full}, {"select_recompute", spec.Activation}} {
		counts, _ := framework.Counts(c.Job, rules, choice.module)
		var value any = s.rows(counts)
		if !slices.ContainsFunc(rules, func(m spec.Modules) bool { return m&choice.module != 0 }) {
			value = false
		} else if !slices.ContainsFunc(rules, func(m spec.Modules) bool { return m&(choice.module|spec.Full) == 0 }) && len(rules) > 0 && rules[len(rules)-1]&choice.module != 0 {
			value = true
		}
		c.set("recompute_config."+choice.key, value)
	}
}

// rows writes a number for each stage as rows by chunk.
func (s *stages) rows(values []int) string {
	rows := make([][]int, s.chunks)
	for chunk := range rows {
		rows[chunk] = make([]int, s.ranks)
	}
	for stage, v := range values {
		chunk, rank := s.cell(stage)
		rows[chunk][rank] = v
	}
	return strings.ReplaceAll(fmt.Sprint(rows), " ", ", ")
}

// family picks the class that can build a model.
func family(m *spec.Model) string {
	switch {
	case m.MLA != nil:
		return "deepseek_v3"
	case m.MoE != nil && (m.MoE.SharedFFN > 0 || m.MoE.DenseLayers > 0 || !m.QKNorm):
		return "glm4_moe"
	case m.MoE != nil:
		return "qwen3_moe"
	case m.QKNorm:
		return "qwen3"
	case m.QKVBias:
		return "qwen2"
	}
	return "telechat3"
}

func (c *config) model() {
	m, t := &c.Model, &c.Training
	put := func(pairs ...any) {
		for pair := range slices.Chunk(pairs, 2) {
			c.set(fmt.Sprint(model, pair[0]), pair[1])
		}
	}
	put("model_type", family(m), "num_hidden_layers", m.Layers, "hidden_size", m.Hidden, "intermediate_size", cmp.Or(m.FFN, m.Hidden),
		"num_attention_heads", m.Heads, "vocab_size", m.Vocab, "tie_word_embeddings", m.TiedEmbeddings, "gated_linear_unit", m.MLP == "swiglu",
		"add_bias_linear", m.MLPBias, "add_qkv_bias", m.QKVBias, "qk_layernorm", m.QKNorm || m.MLA != nil, "num_nextn_predict_layers", m.MTPLayers)
	if a := m.MLA; a != nil {
		put("multi_latent_attention", true, "q_lora_rank", orNull(a.QRank), "kv_lora_rank", a.KVRank, "qk_nope_head_dim", a.NopeDim, "qk_rope_head_dim", a.RopeDim, "v_head_dim", a.VDim)
	} else {
		put("num_key_value_heads", m.KVHeads, "head_dim", m.HeadDim)
	}
	if e := m.MoE; e != nil {
		experts, dispatcher := "n_routed_experts", "alltoall"
		if family(m) == "qwen3_moe" {
			experts = "num_experts"
		}
		if c.Passes.Dispatch.Value == "hierarchical" {
			dispatcher = "alltoall_deredundency"
		}
		put(experts, e.Experts, "num_experts_per_tok", e.TopK, "moe_intermediate_size", e.FFN, "n_shared_experts", e.SharedExperts,
			"first_k_dense_replace", e.DenseLayers, "moe_token_dispatcher_type", dispatcher)
		if e.SharedFFN > 0 {
			put("moe_shared_expert_intermediate_size", e.SharedFFN)
		}
		if t.Routing.Capacity > 0 {
			put("moe_expert_capacity_factor", t.Routing.Capacity)
		}
	} else if m.MLA != nil { // that class has experts unless every layer is dense
		put("first_k_dense_replace", m.Layers)
	}
	long := strings.NewReplacer("bf", "bfloat", "fp", "float").Replace
	dropout := map[bool]string{true: "0.1", false: "0.0"}[t.Dropout]
	put("seq_length", t.Seq, "compute_dtype", long(cmp.Or(halves[t.DType], "bf16")), "params_dtype", long(t.GradDType), "use_flash_attention", t.FlashAttention,
		"attention_dropout", dropout, "hidden_dropout", dropout)
	if t.LoRA != nil {
		put("pet_config.lora_rank", t.LoRA.Rank)
	}
}

func orNull(n int) any {
	if n == 0 {
		return "null"
	}
	return n
}
