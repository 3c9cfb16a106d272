package spec

import (
	"cmp"

	"github.com/pipec-dev/pipec/internal/model/layers"
)

// mixer returns the value of a layer's mixer. It is nil for none, and where the model lacks the section that it needs.
func (m *Model) mixer(key layerKey) layers.Sublayer {
	switch word := key.Mixer; {
	case word == "none" || m.lacks(word) != "":
		return nil
	case word == "delta_net":
		return layers.DeltaNet(*m.DeltaNet)
	case word == "kda":
		return layers.KDA(*m.KDA)
	case word == "lightning":
		return layers.Lightning(*m.Lightning)
	case word == "mamba":
		return layers.Mamba(*m.Mamba)
	case word == "mamba_attention":
		return layers.Both{First: layers.Mamba(*m.Mamba), Second: m.attention(key)}
	}
	return m.attention(key)
}

// mixerSections gives the sections of model that each mixer needs.
var mixerSections = map[string][]string{
	"sparse": {"indexer"}, "sparse_reuse": {"indexer"}, "csa": {"compressed", "indexer"}, "hca": {"compressed"},
	"delta_net": {"delta_net"}, "kda": {"kda"}, "lightning": {"lightning"}, "mamba": {"mamba"}, "mamba_attention": {"mamba"},
}

func (m *Model) has(section string) bool {
	switch section {
	case "indexer":
		return m.Indexer != nil
	case "compressed":
		return m.Compressed != nil
	case "delta_net":
		return m.DeltaNet != nil
	case "kda":
		return m.KDA != nil
	case "lightning":
		return m.Lightning != nil
	}
	return m.Mamba != nil
}

// lacks returns the first section that a mixer needs and the model does not have.
func (m *Model) lacks(mixer string) string {
	for _, section := range mixerSections[mixer] {
		if !m.has(section) {
			return section
		}
	}
	return ""
}

var gates = map[string]layers.Gate{"head": layers.HeadGate, "element": layers.ElementGate}

func (m *Model) attention(key layerKey) layers.Sublayer {
	core := layers.Core{Heads: m.Heads, Sinks: m.AttentionSinks, Gate: gates[m.AttentionGate]}
	var own WindowedHeads
	if key.windowed {
		core.Window, core.Chunked = m.Window, m.WindowChunked
		own = *cmp.Or(m.WindowedHeads, &own)
		core.Heads, core.Sinks = cmp.Or(own.Heads, m.Heads), core.Sinks || own.AttentionSinks
	}
	if own.Heads > 0 || own.KVHeads > 0 {
		core.Keys = "model.windowed"
	}
	if ix := m.Indexer; key.Mixer == "sparse" || key.Mixer == "sparse_reuse" || key.Mixer == "csa" {
		core.Indexer = layers.Indexer{Heads: ix.Heads, HeadDim: ix.HeadDim, TopK: ix.TopK, Pool: max(ix.Pool, 1), Reuses: key.Mixer == "sparse_reuse"}
	}
	if c := m.Compressed; c != nil {
		ratio := map[string]int{"csa": c.CSARatio, "hca": c.HCARatio}[key.Mixer]
		if key.Mixer == "csa" {
			core.Indexer.Pool = max(ratio, 1)
		}
		return layers.Compressed{Core: core, HeadDim: m.HeadDim, QRank: c.QRank, OutRank: c.OutRank, OutGroups: max(c.OutGroups, 1), Ratio: ratio}
	}
	if a := m.MLA; a != nil {
		return layers.MLA{
			Core: core, QRank: a.QRank, KVRank: a.KVRank, NopeDim: a.NopeDim, RopeDim: a.RopeDim, VDim: a.VDim,
			Norm: m.norm(), DownBias: m.QKVBias, OutputBias: m.OutputBias, Conv: a.Conv,
		}
	}
	return layers.Attention{
		Core: core, KVHeads: cmp.Or(own.KVHeads, m.KVHeads), HeadDim: cmp.Or(own.HeadDim, m.HeadDim), VDim: cmp.Or(own.VDim, m.VDim),
		QKNorm: m.QKNorm, NormWhole: m.QKNormWhole, Norm: m.norm(), Rotary: m.Positions == 0 && !m.NoRope,
		QKVBias: m.QKVBias, OutputBias: m.OutputBias, KeysAsValues: m.KeysAsValues && !key.windowed,
		KeepsKV: m.KVReuse != nil && !key.reusesKV, ReusesKV: key.reusesKV && key.Mixer == "attention",
	}
}

func (r *Residual) value() layers.Residual {
	switch streams := max(r.Streams, 1); r.Kind {
	case "attention":
		return layers.Snapshots{}
	case "low_rank":
		return layers.LowRank{Streams: streams, Rank: r.Rank}
	default:
		return layers.Hyper{Streams: streams, Remix: r.Kind == "mhc", Mean: r.Mean}
	}
}

// streams is how many times wider than Hidden the hidden state is between layers.
func (m *Model) streams() int {
	if m.Residual == nil || m.Residual.Kind == "attention" {
		return 1
	}
	return max(m.Residual.Streams, 1)
}

// carried is how many more tensors of width Hidden a layer is given.
func (m *Model) carried(layer int) int {
	if r := m.Residual; r != nil && r.Kind == "attention" {
		block := max(r.Block, 1)
		return (layer + block - 1) / block
	}
	if m.Lookup != nil && m.Lookup.Kind == "per_layer" {
		return 1
	}
	return 0
}

func (m *Model) table() layers.Table {
	l := m.Lookup
	return layers.Table{Rows: l.Rows, Width: l.Width, Reads: max(l.Reads, 1), Conv: l.Conv, PerLayer: l.Kind == "per_layer"}
}

func (v *Vision) value() layers.Vision {
	norm := layers.Norm{Bias: v.Norm != "rms"}
	attention := layers.Attention{
		Core: layers.Core{Heads: v.Heads, Bidirectional: true}, KVHeads: v.Heads, HeadDim: v.HeadDim,
		QKNorm: v.QKNorm, Norm: norm, Rotary: true, QKVBias: v.Bias, OutputBias: v.Bias,
	}
	return layers.Vision{
		Layers: v.Layers, Hidden: v.Hidden, Window: v.Window, FullLayers: v.FullLayers,
		Layer: layers.Layer{Mixer: attention, MLP: layers.MLP{Width: v.FFN, Gated: v.MLP == "swiglu", Bias: v.Bias}, Norm: norm, Sandwich: v.SandwichNorm},
		Patch: v.Patch, Positions: v.Positions, PatchBias: v.PatchBias, InputNorm: v.InputNorm,
		Merge: max(v.Merge, 1), Projector: cmp.Or(string(v.Projector), "merge,hidden"), Deepstack: v.Deepstack,
	}
}
