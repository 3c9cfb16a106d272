package spec

import (
	"cmp"

	"github.com/pipec-dev/pipec/internal/model/layers"
	"github.com/pipec-dev/pipec/ir"
)

// Units lists the model's parts in forward order: the embedding, the layers, the MTP layers
// and the head. It is for pipec's own packages, and the fields of a unit may change.
func (m *Model) Units() []layers.Unit {
	norm := layers.Norm{Bias: m.Norm == "layer"}
	vocabulary := layers.Vocabulary{Size: m.Vocab, Hidden: m.Hidden, Multiple: cmp.Or(m.VocabMultiple, 128)}
	units := make([]layers.Unit, 0, m.Layers+m.MTPLayers+2)
	add := func(kind ir.UnitKind, number, rule int, body layers.Body) {
		units = append(units, layers.Unit{
			UnitID: ir.UnitID{Kind: kind, Number: uint16(number)}, Body: body, Rule: rule,
			In: layers.Stream{Tensors: 1 + m.MTPLayers, Width: m.Hidden, Embeddings: rule <= m.Layers && kind != ir.HeadUnit},
		})
	}
	add(ir.EmbeddingUnit, 0, -1, layers.Embedding{Vocabulary: vocabulary, Positions: m.Positions})
	mixers := map[bool]layers.Sublayer{false: m.mixer(0, norm), true: m.mixer(m.Window, norm)}
	mlps := map[bool]layers.Sublayer{false: m.mlp(m.FFN), true: m.moe()}
	var last layers.Body = layers.Layer{}
	for i := range m.Layers {
		// Equal neighbours share one value, which is quicker to make and to compare.
		if layer := (layers.Layer{Mixer: mixers[m.Windowed(i)], MLP: mlps[m.IsMoE(i)], Norm: norm, Sandwich: m.SandwichNorm}); layer != last {
			last = layer
		}
		add(ir.LayerUnit, i, i, last)
	}
	for i := range m.MTPLayers {
		add(ir.MTPUnit, i, m.Layers+i, layers.MTP{Layer: last.(layers.Layer), Table: vocabulary})
	}
	add(ir.HeadUnit, 0, -1, layers.Head{Vocabulary: vocabulary, Norm: norm})
	return units
}

func (m *Model) mixer(window int, norm layers.Norm) layers.Sublayer {
	core := layers.Core{Heads: m.Heads, Window: window, Chunked: m.WindowChunked && window > 0, Sinks: m.AttentionSinks}
	if a := m.MLA; a != nil {
		return layers.MLA{
			Core: core, QRank: a.QRank, KVRank: a.KVRank, NopeDim: a.NopeDim, RopeDim: a.RopeDim, VDim: a.VDim,
			Norm: norm, DownBias: m.QKVBias, OutputBias: m.OutputBias,
		}
	}
	return layers.Attention{
		Core: core, KVHeads: m.KVHeads, HeadDim: m.HeadDim, QKNorm: m.QKNorm, Norm: norm,
		Rotary: m.Positions == 0, QKVBias: m.QKVBias, OutputBias: m.OutputBias,
	}
}

func (m *Model) mlp(width int) layers.MLP {
	return layers.MLP{Width: width, Gated: m.MLP != "gelu", Bias: m.MLPBias}
}

func (m *Model) moe() layers.Sublayer {
	e := m.MoE
	if e == nil {
		return nil
	}
	return layers.MoE{Experts: e.Experts, TopK: e.TopK, Expert: m.mlp(e.FFN), Shared: m.mlp(e.SharedFFN), SharedGate: e.SharedGate, RouterBias: e.RouterBias}
}

// Params counts a model's trained weights, with no padding of the vocabulary.
type Params struct {
	Total  int64 // with both embedding tables, and without MTP
	Active int64 // the same, less the experts that a token does not visit
	MTP    int64 // without the vocabulary matrices that it shares
}

// Params counts the model's parameters.
func (m *Model) Params() Params {
	total, active, mtp := m.count(m.Units())
	return Params{int64(total), int64(active), int64(mtp)}
}

func (m *Model) count(units []layers.Unit) (total, active, mtp float64) {
	total = float64(m.Hidden) * float64(m.Vocab) * (2 - one(m.TiedEmbeddings))
	var f layers.Facts
	var unvisited float64
	for i, u := range units {
		if i == 0 || u.Body != units[i-1].Body {
			f = u.Facts()
		}
		switch u.Kind {
		case ir.MTPUnit:
			mtp += f.Params
		case ir.HeadUnit: // it has a final norm for the model's output and for each MTP layer's
			norm := f.Params / float64(u.In.Tensors)
			total, mtp = total+norm, mtp+f.Params-norm
		default:
			total, unvisited = total+f.Params, unvisited+f.Unvisited
		}
	}
	return total, total - unvisited, mtp
}

// limitsOf lists the sizes that bound tp and cp, for each run of equal units.
func limitsOf(units []layers.Unit) (limits []layers.Limit) {
	for i, u := range units {
		if i == 0 || u.Body != units[i-1].Body {
			limits = append(limits, u.Limits()...)
		}
	}
	return limits
}
