package spec

import "slices"

// Model is a decoder, with a vision encoder if it has one.
type Model struct {
	Layers         int    `key:"layers,required" min:"1" max:"4096" doc:"Real decoder layers: no empty ones, no MTP."`
	Hidden         int    `key:"hidden,required" min:"1" max:"1M" doc:"Width of the residual stream."`
	Heads          int    `key:"heads,required" min:"1" max:"16k" doc:"Query heads."`
	KVHeads        int    `key:"kv_heads" min:"1" max:"16k" doc:"Key and value heads. The default is heads."`
	HeadDim        int    `key:"head_dim" min:"1" max:"64k" doc:"Width of a head. The default is hidden / heads."`
	FFN            int    `key:"ffn" min:"1" max:"4M" doc:"Width of a dense MLP. Required unless every layer is MoE."`
	MLP            string `key:"mlp,always" enum:"swiglu,gelu" default:"swiglu" doc:"swiglu is any gated MLP, and gelu any two-matrix one."`
	Vocab          int    `key:"vocab,required" min:"1" max:"16M" doc:"Tokens in the vocabulary, before padding."`
	TiedEmbeddings bool   `key:"tied_embeddings,always" doc:"The head shares the embedding's matrix."`
	SandwichNorm   bool   `key:"sandwich_norm" doc:"A norm after attention and the MLP as well as before."`
	MLA            *MLA   `key:"mla" doc:"Multi-head latent attention."`
	MoE            *MoE   `key:"moe" doc:"Mixture of experts."`
	MTPLayers      int    `key:"mtp_layers" max:"64" doc:"Multi-token-prediction layers, each of mtp_type."`

	VocabMultiple  int      `key:"vocab_multiple" default:"128" min:"1" max:"1M" doc:"The vocabulary is padded to a multiple of this × tp."`
	Norm           string   `key:"norm" enum:"rms,layer" default:"rms" doc:"A layer norm has a bias."`
	Positions      int      `key:"positions" max:"64M" doc:"Rows of a learned position table; 0 for rotary positions."`
	TiedPositions  bool     `key:"tied_positions" doc:"The head's stage holds a copy of the position table too, as Megatron-DeepSpeed ties the whole embedding."`
	QKVBias        bool     `key:"qkv_bias" doc:"Biases on the query, key and value projections."`
	OutputBias     bool     `key:"output_bias" doc:"A bias on attention's output projection."`
	MLPBias        bool     `key:"mlp_bias" doc:"Biases on the matrices of MLPs and experts."`
	QKNorm         bool     `key:"qk_norm" doc:"A norm over each query and key head."`
	AttentionSinks bool     `key:"attention_sinks" doc:"One learned logit a head."`
	Window         int      `key:"window" max:"64M" doc:"Keys that a query of a windowed layer sees; 0 for full attention."`
	WindowChunked  bool     `key:"window_chunked" doc:"The window is a fixed chunk of the sequence and does not slide."`
	WindowLayers   LayerSet `key:"window_layers" doc:"The windowed layers. The default is all."`

	Pattern       Pattern        `key:"pattern" doc:"The layers' types, repeated to fill them: 3*delta_net + attention, or Megatron's letters. The default is attention."`
	MTPType       Pattern        `key:"mtp_type" doc:"The MTP layers' type. The default is the last layer's."`
	VDim          int            `key:"v_dim" min:"1" max:"64k" doc:"Width of a value head. The default is head_dim."`
	AttentionGate string         `key:"attention_gate" enum:"none,head,element" default:"none" doc:"A sigmoid gate on attention's output."`
	QKNormWhole   bool           `key:"qk_norm_whole" doc:"qk_norm is over all heads together."`
	NormAfter     bool           `key:"norm_after" doc:"The norm follows each sublayer, and none precedes it."`
	NoRope        bool           `key:"no_rope" doc:"Attention has no rotary positions."`
	KeysAsValues  bool           `key:"keys_as_values" doc:"In layers with no window, the keys are the values too."`
	WindowedHeads *WindowedHeads `key:"windowed" doc:"What differs in the windowed layers."`
	KVReuse       *KVReuse       `key:"kv_reuse" doc:"The last layers reuse earlier keys and values."`
	Indexer       *Indexer       `key:"indexer" doc:"Picks the keys of sparse and csa layers."`
	Compressed    *Compressed    `key:"compressed" doc:"DeepSeek-V4's attention, for attention, csa and hca layers."`
	DeltaNet      *DeltaNet      `key:"delta_net" doc:"Gated delta net."`
	KDA           *KDA           `key:"kda" doc:"Kimi delta attention."`
	Lightning     *Lightning     `key:"lightning" doc:"Lightning attention."`
	Mamba         *Mamba         `key:"mamba" doc:"Mamba-2."`
	Residual      *Residual      `key:"residual" doc:"A wide residual stream."`
	Lookup        *Lookup        `key:"lookup" doc:"More embedding tables."`
	Vision        *Vision        `key:"vision" doc:"A vision encoder and its projector."`
}

// MLA is multi-head latent attention. QRank is 0 where queries are not compressed.
type MLA struct {
	QRank   int `key:"q_rank,always" max:"1M" doc:"Width of the compressed queries; 0 where they are not compressed."`
	KVRank  int `key:"kv_rank,required" min:"1" max:"1M" doc:"Width of the compressed keys and values."`
	NopeDim int `key:"nope_dim,required" min:"1" max:"64k" doc:"Width of a query or key head without its rotary part."`
	RopeDim int `key:"rope_dim,required" max:"64k" doc:"Width of the rotary part."`
	VDim    int `key:"v_dim,required" min:"1" max:"64k" doc:"Width of a value head."`
	Conv    int `key:"conv" max:"1k" doc:"Taps of a convolution on both latents and on the output."`
}

// MoE is a mixture of experts.
type MoE struct {
	Experts       int      `key:"experts,required" min:"1" max:"64k" doc:"Routed experts in a layer."`
	TopK          int      `key:"top_k,required" min:"1" max:"64k" doc:"Experts that a token visits."`
	FFN           int      `key:"ffn,required" min:"1" max:"4M" doc:"Width of an expert."`
	SharedExperts int      `key:"shared_experts" max:"1k" doc:"Experts that every token visits."`
	SharedFFN     int      `key:"shared_ffn" max:"4M" doc:"The shared experts' total width. The default is shared_experts × ffn."`
	SharedGate    bool     `key:"shared_gate" doc:"A learned scalar gate on the shared experts."`
	RouterBias    bool     `key:"router_bias" doc:"A trained bias on the router."`
	DenseLayers   int      `key:"dense_layers" max:"4096" doc:"How many of the first layers have a dense MLP."`
	AlsoDense     LayerSet `key:"also_dense" doc:"Later layers that have one too."`
	Latent        int      `key:"latent" max:"1M" doc:"Width at which tokens travel and experts work; 0 for hidden."`
	LatentNorm    bool     `key:"latent_norm" doc:"A norm on their result."`
	ZeroExperts   int      `key:"zero_experts" max:"64k" doc:"More experts, which return their input."`
	Shortcut      bool     `key:"shortcut" doc:"A layer is two mixers and two dense MLPs, with the experts beside them."`
	BranchNorms   bool     `key:"branch_norms" doc:"The router, the experts and the shared experts have norms of their own."`
}

// LayerSet is a sorted list of layer numbers.
type LayerSet []int

// IsMoE reports whether a layer has experts. MTP layers are numbered after the
// decoder layers.
func (m *Model) IsMoE(layer int) bool { return m.TypeOf(layer).MLP == "moe" }

// TypeOf returns a layer's mixer and MLP. MTP layers are numbered after the decoder layers.
func (m *Model) TypeOf(layer int) LayerType {
	like := layer
	if m.Layers > 0 {
		like = min(layer, m.Layers-1)
	}
	t := m.Pattern.at(like)
	if layer > like && len(m.MTPType) > 0 {
		t = m.MTPType.at(layer - m.Layers)
	}
	switch e := m.MoE; {
	case t.MLP != "":
	case e != nil && like >= e.DenseLayers && !e.AlsoDense.has(like):
		t.MLP = "moe"
	default:
		t.MLP = "dense"
	}
	return t
}

// Windowed reports whether a layer's attention sees only Window keys.
func (m *Model) Windowed(layer int) bool {
	return m.Window > 0 && (len(m.WindowLayers) == 0 || m.WindowLayers.has(min(layer, m.Layers-1)))
}

func (s LayerSet) has(layer int) bool {
	_, found := slices.BinarySearch(s, layer)
	return found
}

// Uses reports whether Pattern or, if there are MTP layers, MTPType has any of some mixers.
func (m *Model) Uses(mixers ...string) bool {
	is := func(t LayerType) bool { return slices.Contains(mixers, t.Mixer) }
	return slices.ContainsFunc(m.Pattern[:min(len(m.Pattern), m.Layers)], is) || m.MTPLayers > 0 && slices.ContainsFunc(m.MTPType, is)
}

// hasDense reports whether any layer has a dense MLP.
func (m *Model) hasDense() bool {
	return m.anyLayer(func(t LayerType) bool { return t.MLP == "dense" || t.MLP == "moe" && m.MoE != nil && m.MoE.Shortcut })
}

func (m *Model) anyLayer(holds func(LayerType) bool) bool {
	for layer := range m.Layers + m.MTPLayers {
		if holds(m.TypeOf(layer)) {
			return true
		}
	}
	return false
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
	if v := m.Vision; v != nil && v.HeadDim*v.Heads == v.Hidden {
		v.HeadDim = 0
	}
	if e := m.MoE; e != nil && e.SharedFFN == e.SharedExperts*e.FFN {
		e.SharedFFN = 0
	}
}
