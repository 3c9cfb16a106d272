package framework

// modelFeatures are the parts of a model that a framework's own layers may lack. Under
// PyTorch the model is the user's code, so it has them all.
var modelFeatures = []feature{{
	key: "model.attention_sinks", value: "true", has: megatron | torch, since: "2025-09", effect: OtherModel,
	usedBy: func(v *view) bool { return v.Model.AttentionSinks && v.Model.Compressed == nil },
	lack:   "has no attention sinks",
}, {
	key: "model.sandwich_norm", value: "true", has: all &^ megatron, effect: OtherLayer,
	usedBy: func(v *view) bool { return v.Model.SandwichNorm },
	lack:   "has no layer with sandwich norms",
}, {
	key: "model.window_chunked", value: "true", has: torch, effect: OtherModel,
	usedBy: func(v *view) bool {
		return v.Model.WindowChunked && v.Model.Window > 0 && v.Model.Window < v.Training.Seq
	},
	lack: "has no chunked attention",
}}

const mindspeedSpecs = "mindspeed_llm/tasks/models/spec"

// modelLimits are the models, or shares of a model, that a framework refuses or builds otherwise.
var modelLimits = []limit{{
	of: megatronFamily, key: "model.mtp_layers", source: megatronArguments,
	when:   func(v *view) bool { return v.Model.MTPLayers > 0 && v.Model.Positions > 0 },
	reason: "has no MTP with learned positions",
}, {
	of: megatronFamily, key: "model.positions", source: megatronArguments, effect: OtherModel,
	when:   func(v *view) bool { return v.Model.Positions > 0 && v.Model.Positions < v.Training.Seq },
	reason: "needs a learned position for each token of a sequence, so its table would be longer",
}, {
	of: megatronFamily, key: "model.mlp_bias", source: "megatron/core/transformer/moe/shared_experts.py",
	when:   func(v *view) bool { return v.moe && v.Model.MLPBias && v.Model.MoE.SharedFFN > 0 },
	reason: "has no shared experts with biases",
}, {
	of: megatron, key: "model.mlp_bias", source: megatronArguments, effect: OtherLayer,
	when: func(v *view) bool {
		m := &v.Model
		return m.MLPBias != m.OutputBias || m.MLPBias && !m.QKVBias || v.moe && m.MoE.RouterBias != m.MLPBias
	},
	reason: "has biases on every matrix, the router's too, or only on the query, key and value",
}, {
	of: megatron, key: "model.mla.q_rank", source: "megatron/core/models/gpt/gpt_layer_specs.py", effect: OtherLayer,
	when:   func(v *view) bool { return v.Model.MLA != nil && v.Model.MLA.QRank == 0 },
	reason: "puts one more norm before MLA's query projection where the queries are not compressed",
}, {
	of: mindspeed, key: "model.mla.q_rank", source: "mindspeed_llm/tasks/models/transformer/multi_latent_attention.py:281", effect: OtherRun,
	when:   func(v *view) bool { return v.Model.MLA != nil && v.Model.MLA.QRank == 0 && v.Parallel.TP > 1 },
	reason: "keeps MLA's whole query projection on each tp device where the queries are not compressed",
}, {
	of: mindspeed, key: "model.moe.also_dense", source: mindspeedBlock, effect: OtherModel,
	when:   func(v *view) bool { return v.moe && len(v.Model.MoE.AlsoDense) > 0 },
	reason: "ignores a list in --moe-layer-freq, and so gives experts to the later dense layers",
}, {
	of: mindspeed, key: "model.sandwich_norm", source: mindspeedSpecs, effect: OtherLayer,
	when: func(v *view) bool {
		return v.Model.SandwichNorm && (v.Model.MLA != nil || v.moe && v.Model.MoE.SharedGate) && !v.passes("--spec")
	},
	reason: "has no layer spec with sandwich norms and MLA or a shared-expert gate",
}, {
	of: mindspeed, key: "model.moe.shared_gate", source: mindspeedSpecs, effect: OtherLayer,
	when: func(v *view) bool {
		return v.moe && v.Model.MoE.SharedGate && (v.Model.MLA != nil || v.Model.MoE.DenseLayers > 0) && !v.passes("--spec")
	},
	reason: "has no layer spec with a shared-expert gate and MLA or dense layers",
}, {
	of: mindspeed, key: "model.window_layers", source: "mindspeed_llm/features_manager/transformer/flash_attention", effect: OtherModel,
	when:   func(v *view) bool { return v.slides() && len(v.Model.WindowLayers) > 0 },
	reason: "has no flag that lists the layers with a window",
}, {
	of: mindspeed | mindformers, key: "parallel.tp", source: megatronConfig + ":575, core_v0.12.1",
	when: func(v *view) bool {
		return v.Model.MLA == nil && v.Model.Compressed == nil && v.Model.KVHeads%v.Parallel.TP != 0
	},
	reason: "needs the key heads to divide by tp",
}}
