package spec

import "slices"

// IsMoE reports whether a layer has experts. MTP layers are numbered after the
// decoder layers, and are of the last one's type.
func (m *Model) IsMoE(layer int) bool {
	layer = min(layer, m.Layers-1)
	return m.MoE != nil && layer >= m.MoE.DenseLayers && !m.MoE.AlsoDense.has(layer)
}

// Windowed reports whether a layer's attention sees only Window keys.
func (m *Model) Windowed(layer int) bool {
	return m.Window > 0 && (len(m.WindowLayers) == 0 || m.WindowLayers.has(min(layer, m.Layers-1)))
}

func (s LayerSet) has(layer int) bool {
	_, found := slices.BinarySearch(s, layer)
	return found
}

func (m *Model) moeLayers() int {
	if m.MoE == nil || m.MoE.DenseLayers >= m.Layers {
		return 0
	}
	from, _ := slices.BinarySearch(m.MoE.AlsoDense, m.MoE.DenseLayers)
	to, _ := slices.BinarySearch(m.MoE.AlsoDense, m.Layers)
	return m.Layers - m.MoE.DenseLayers - (to - from)
}

// Params counts a model's trained weights, with no padding of the vocabulary.
type Params struct {
	Total  int64 // with both embedding tables, and without MTP
	Active int64 // the same, less the experts that a token does not visit
	MTP    int64 // without the vocabulary matrices that it shares
}

// Params counts the model's parameters.
func (m *Model) Params() Params {
	total, active, mtp := m.count()
	return Params{int64(total), int64(active), int64(mtp)}
}

// count works in floats, which are exact up to maxParams and cannot overflow beyond it.
func (m *Model) count() (total, active, mtp float64) {
	h := float64(m.Hidden)
	norm := h * (1 + one(m.Norm == "layer"))
	common := m.attentionParams() + 2*norm*(1+one(m.SandwichNorm))
	dense := common + m.mlpParams(m.FFN)
	sparse, idle := 0.0, 0.0
	if e := m.MoE; e != nil {
		experts := float64(e.Experts)
		sparse = common + experts*(h+one(e.RouterBias)+m.mlpParams(e.FFN)) + m.mlpParams(e.SharedFFN) + h*one(e.SharedGate)
		idle = float64(e.Experts-e.TopK) * m.mlpParams(e.FFN)
	}
	n := float64(m.moeLayers())
	tables := h * (float64(m.Vocab)*(2-one(m.TiedEmbeddings)) + float64(m.Positions))
	total = tables + n*sparse + (float64(m.Layers)-n)*dense + norm
	last := dense
	if m.IsMoE(m.Layers) {
		last = sparse
	}
	// An MTP layer norms its two inputs, projects them to one, runs a decoder layer and norms again.
	return total, total - n*idle, float64(m.MTPLayers) * (2*norm + 2*h*h + last + norm)
}

func (m *Model) attentionParams() float64 {
	h, heads := float64(m.Hidden), float64(m.Heads)
	extras := h*one(m.OutputBias) + heads*one(m.AttentionSinks)
	if a := m.MLA; a != nil {
		q, kv, nope, rope, v := float64(a.QRank), float64(a.KVRank), float64(a.NopeDim), float64(a.RopeDim), float64(a.VDim)
		query := h * heads * (nope + rope)
		if a.QRank > 0 {
			query = h*q + q + q*heads*(nope+rope)
		}
		return extras + query + h*(kv+rope) + kv + kv*heads*(nope+v) + heads*v*h + (q+kv+rope)*one(m.QKVBias)
	}
	dim := float64(m.HeadDim)
	qkv := dim * (heads + 2*float64(m.KVHeads))
	return extras + qkv*(h+one(m.QKVBias)) + heads*dim*h + 2*dim*one(m.QKNorm)
}

func (m *Model) mlpParams(width int) float64 {
	h, w, ups := float64(m.Hidden), float64(width), 1+one(m.MLP == "swiglu")
	return (ups+1)*h*w + (ups*w+h)*one(m.MLPBias && width > 0)
}

func one(b bool) float64 {
	if b {
		return 1
	}
	return 0
}

// forgetDerived clears what loading would derive again, so that it follows a later change.
func (m *Model) forgetDerived() {
	if m.KVHeads == m.Heads {
		m.KVHeads = 0
	}
	if m.MLA != nil || m.HeadDim*m.Heads == m.Hidden {
		m.HeadDim = 0
	}
	if e := m.MoE; e != nil && e.SharedFFN == e.SharedExperts*e.FFN {
		e.SharedFFN = 0
	}
}
