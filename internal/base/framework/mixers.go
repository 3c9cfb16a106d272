package framework

import (
	"slices"

	"github.com/pipec-dev/pipec/ir/spec"
)

// Hybrid reports whether each layer is a mixer or an MLP alone, as in Megatron's hybrid model.
func Hybrid(m *spec.Model) bool {
	for _, t := range m.Pattern {
		if t.Mixer != "none" && t.MLP != "none" {
			return false
		}
	}
	return len(m.Pattern) > 0
}

// AttentionInterval reports whether the layers are delta nets but for the last of each period, which is attention.
func AttentionInterval(m *spec.Model) (period int, ok bool) {
	for period = 1; period <= m.Layers && m.TypeOf(period-1).Mixer == "delta_net"; {
		period++
	}
	return period, follows(m, "delta_net", "attention", func(layer int) bool { return (layer+1)%period != 0 })
}

// IndexerPeriod reports whether the layers are all sparse, with an indexer in the first offset of them and then in one of each period.
func IndexerPeriod(m *spec.Model) (period, offset int, ok bool) {
	for offset < m.Layers && m.TypeOf(offset).Mixer == "sparse" {
		offset++
	}
	for period = 1; offset+period <= m.Layers && m.TypeOf(offset+period-1).Mixer == "sparse_reuse"; {
		period++
	}
	return period, offset, follows(m, "sparse_reuse", "sparse", func(layer int) bool { return max(layer+1-offset, 0)%period != 0 })
}

// follows reports whether the layers that pass a test have one mixer, and all others another.
func follows(m *spec.Model, passing, other string, test func(layer int) bool) bool {
	for layer := range m.Layers {
		if mixer := m.TypeOf(layer).Mixer; test(layer) && mixer != passing || !test(layer) && mixer != other {
			return false
		}
	}
	return true
}

// part is a feature of the model's layers. PyTorch has them all.
func part(key, value string, has set, lack string, used func(*spec.Model) bool) feature {
	return feature{key: "model." + key, value: value, has: has | torch, effect: OtherModel, lack: lack, usedBy: func(v *view) bool { return used(&v.Model) }}
}

func mixer(word string, has set, lack string) feature {
	return part("pattern", word, has, lack, func(m *spec.Model) bool { return m.Uses(word) })
}

func residual(kind string, has set) feature {
	return part("residual.kind", kind, has, "has no residual of the kind "+kind, func(m *spec.Model) bool { return m.Residual != nil && m.Residual.Kind == kind })
}

func expertPart(key string, has set, lack string, used func(*spec.MoE) bool) feature {
	return part("moe."+key, "", has, lack, func(m *spec.Model) bool { return m.MoE != nil && used(m.MoE) })
}

// otherMixer returns a mixer of the model that no row here names, and that therefore only PyTorch has, or "".
func otherMixer(m *spec.Model) string {
	for _, t := range slices.Concat(m.Pattern, m.MTPType) {
		if !slices.Contains(namedMixers, t.Mixer) && m.Uses(t.Mixer) {
			return t.Mixer
		}
	}
	return ""
}

var namedMixers = []string{"none", "attention", "delta_net", "mamba", "sparse", "sparse_reuse", "csa", "hca"}

// mixerFeatures are the layers other than plain attention, and what lies round them.
var mixerFeatures = []feature{
	mixer("delta_net", megatronFamily, "has no gated delta net"),
	mixer("mamba", megatronFamily, "has no Mamba"),
	mixer("sparse", megatronFamily, "has no sparse attention"),
	part("pattern", "", 0, "has no {other mixer} layer", func(m *spec.Model) bool { return otherMixer(m) != "" }),
	part("compressed", "", mindspeed, "has no compressed attention on its main branch", func(m *spec.Model) bool { return m.Compressed != nil }),
	part("attention_gate", "element", megatronFamily, "has no gate on attention", func(m *spec.Model) bool { return m.AttentionGate == "element" }),
	part("attention_gate", "head", 0, "has no gate for each head on its main branch", func(m *spec.Model) bool { return m.AttentionGate == "head" }),
	part("qk_norm_whole", "true", mindspeed, "has no query and key norms over all heads", func(m *spec.Model) bool { return m.QKNormWhole }),
	part("norm_after", "true", 0, "has no layer whose norms only follow", func(m *spec.Model) bool { return m.NormAfter }),
	part("v_dim", "", 0, "has no values of another width than the keys", func(m *spec.Model) bool { return m.VDim > 0 && m.VDim != m.HeadDim }),
	part("keys_as_values", "true", 0, "has no keys that are values too", func(m *spec.Model) bool { return m.KeysAsValues }),
	part("windowed", "", 0, "gives all layers the same heads", func(m *spec.Model) bool { return m.WindowedHeads != nil }),
	part("kv_reuse", "", 0, "has no layers that reuse keys and values", func(m *spec.Model) bool { return m.KVReuse != nil }),
	part("mla.conv", "", 0, "has no convolutions in MLA", func(m *spec.Model) bool { return m.MLA != nil && m.MLA.Conv > 0 }),
	part("lookup", "", 0, "has no embedding tables beside the vocabulary's", func(m *spec.Model) bool { return m.Lookup != nil }),
	{ // Megatron-Bridge and ms-swift add it to Megatron
		key: "training.images", has: megatron | torch, effect: OtherModel, lack: "has no vision encoder",
		usedBy: func(v *view) bool { return v.Training.Images != nil },
	},
	residual("mhc", megatronFamily), residual("hyper", 0), residual("low_rank", 0), residual("attention", 0),
	expertPart("latent", megatron, "has no latent experts", func(e *spec.MoE) bool { return e.Latent > 0 }),
	expertPart("latent_norm", 0, "has no norm on latent experts", func(e *spec.MoE) bool { return e.LatentNorm }),
	expertPart("zero_experts", mindspeed, "has no experts that return their input", func(e *spec.MoE) bool { return e.ZeroExperts > 0 }),
	expertPart("shortcut", mindspeed, "has no shortcut experts", func(e *spec.MoE) bool { return e.Shortcut }),
	expertPart("branch_norms", 0, "has no norms for each branch of experts", func(e *spec.MoE) bool { return e.BranchNorms }),
}

const megatronHybrid = "megatron/core/models/hybrid"

func (v *view) mhc() bool { return v.Model.Residual != nil && v.Model.Residual.Kind == "mhc" }

// mixerLimits are the ways in which a framework that has a mixer cannot use it.
var mixerLimits = []limit{{
	of: all &^ torch, key: "model.pattern", source: megatronHybrid, effect: OtherModel,
	when: func(v *view) bool {
		m := &v.Model
		halves := m.Uses("none", "mamba")
		for _, t := range m.Pattern {
			halves = halves || t.MLP == "none"
		}
		return halves && (!Hybrid(m) || v.id != megatron && (v.moe || m.MTPLayers > 0 || !m.Uses("mamba") || m.Uses("delta_net", "sparse")))
	},
	reason: "has Mamba, and layers of one half, only in a hybrid model of its own, whose layers are each a mixer or an MLP alone",
}, {
	of: megatronFamily, key: "model.indexer", source: "megatron/core/transformer/experimental_attention_variant/dsa.py", effect: OtherModel,
	when: func(v *view) bool {
		m := &v.Model
		if !m.Uses("sparse") {
			return false
		}
		_, _, periodic := IndexerPeriod(m)
		return m.MLA == nil || m.Indexer.Pool > 1 || !periodic && (!Hybrid(m) || m.Uses("sparse_reuse"))
	},
	reason: "has sparse attention only on MLA, in every layer, with no pooling and with indexers at even distances",
}, {
	of: megatronFamily, key: "model.attention_gate", source: megatronConfig, effect: OtherModel,
	when:   func(v *view) bool { return v.Model.AttentionGate == "element" && v.Model.MLA != nil },
	reason: "has no gate on MLA",
}, {
	of: megatron, key: "model.mamba", source: "megatron/core/ssm/mamba_mixer.py", effect: OtherModel,
	when:   func(v *view) bool { return v.Model.Uses("mamba") && (v.Model.Mamba.Conv != 4 || v.Model.Mamba.NoNorm) },
	reason: "builds Mamba with a norm and a convolution of 4 taps",
}, {
	of: megatron, key: "passes.overlap", source: megatronHybrid,
	when:   func(v *view) bool { return v.overlap.FB && Hybrid(&v.Model) },
	reason: "does not overlap a hybrid model's forward with a backward",
}, {
	of: megatron, key: "passes.balance", source: megatronHybrid,
	when: func(v *view) bool {
		_, _, mtpLast := Slots(v.layout)
		return !mtpLast && Hybrid(&v.Model)
	},
	reason: "keeps a hybrid model's MTP layers on the last stage",
}, {
	of: megatron, key: "passes.recompute", source: megatronConfig + ":1975",
	when:   func(v *view) bool { return v.recomputes(spec.GatedNorm) && (v.Model.Uses("mamba") || Hybrid(&v.Model)) },
	reason: "recomputes gated_norm only in the delta nets of a GPT model",
}, {
	of: megatron, key: "model.residual", source: megatronConfig + ":2063",
	when:   func(v *view) bool { return v.mhc() && (v.Parallel.PP > 1 || v.Model.MTPLayers > 0) },
	reason: "has mHC with a pipeline or with MTP only on its dev branch",
}, {
	of: megatron, key: "passes.recompute", source: megatronConfig + ":2033",
	when: func(v *view) bool {
		return v.mhc() && (v.recompute.Full != 0 || v.recomputes(spec.Streams) && v.recomputes(spec.MLP))
	},
	reason: "recomputes neither whole layers with mHC, nor mlp together with streams",
}, {
	of: mindspeed, key: "model.pattern", source: mindspeedSpecs, effect: OtherModel,
	when: func(v *view) bool {
		m := &v.Model
		if !m.Uses("delta_net") {
			return m.AttentionGate == "element"
		}
		_, periodic := AttentionInterval(m)
		return !periodic || m.AttentionGate != "element" || !m.QKNorm
	},
	reason: "has delta nets and gated attention only together, at even distances, as in Qwen3-Next",
}, {
	of: mindspeed, key: "model.mamba", source: mindspeedSpecs, effect: OtherModel,
	when: func(v *view) bool {
		a := v.Model.Mamba
		return v.Model.Uses("mamba") && (a.Heads*a.HeadDim%v.Model.Hidden != 0 || a.NoNorm)
	},
	reason: "builds Mamba with a norm, and a whole number of times as wide as hidden",
}, {
	of: mindspeed, key: "passes.balance", source: megatronHybrid,
	when: func(v *view) bool {
		_, empty, _ := Slots(v.layout)
		return empty > 0 && Hybrid(&v.Model)
	},
	reason: "splits a hybrid model evenly",
}, {
	of: mindspeed, key: "model.residual", source: mindspeedSpecs, effect: OtherModel,
	when:   func(v *view) bool { return v.mhc() && v.Model.Compressed == nil },
	reason: "has mHC only round compressed attention",
}, {
	of: mindspeed, key: "model.moe.shortcut", source: mindspeedSpecs, effect: OtherModel,
	when: func(v *view) bool {
		e := v.Model.MoE
		return v.moe && (e.Shortcut && (v.Model.MLA == nil || e.DenseLayers > 0) || !e.Shortcut && e.ZeroExperts > 0)
	},
	reason: "has shortcut and zero experts only in LongCat's layer, which has MLA",
}}
