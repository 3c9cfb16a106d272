package spec

import (
	"cmp"
	"reflect"
	"slices"
	"strings"

	"github.com/pipec-dev/pipec/internal/model/layers"
)

// mixerKind is a word of model.pattern.
type mixerKind struct {
	word     string
	sections []string // of model, which give its sizes
	modules  Modules  // that its ops have; Attention stands for all of attention's
	value    func(*Model, layerKey) layers.Sublayer
}

// mixerKinds has a row for each. A mixer with keys of its own also has a field in Model, and a file in internal/model/layers.
var mixerKinds = []mixerKind{
	{"attention", nil, Attention, (*Model).attention},
	{"sparse", []string{"indexer"}, Attention, (*Model).attention},
	{"sparse_reuse", []string{"indexer"}, Attention, (*Model).attention},
	{"csa", []string{"compressed", "indexer"}, Attention, (*Model).attention},
	{"hca", []string{"compressed"}, Attention, (*Model).attention},
	{"delta_net", []string{"delta_net"}, Recurrent | GatedNorm, func(m *Model, _ layerKey) layers.Sublayer { return layers.DeltaNet(*m.DeltaNet) }},
	{"kda", []string{"kda"}, Recurrent | GatedNorm, func(m *Model, _ layerKey) layers.Sublayer { return layers.KDA(*m.KDA) }},
	{"lightning", []string{"lightning"}, Recurrent | GatedNorm, func(m *Model, _ layerKey) layers.Sublayer { return layers.Lightning(*m.Lightning) }},
	{"mamba", []string{"mamba"}, Recurrent | GatedNorm, func(m *Model, _ layerKey) layers.Sublayer { return layers.Mamba(*m.Mamba) }},
	{"mamba_attention", []string{"mamba"}, Recurrent | GatedNorm | Attention, func(m *Model, key layerKey) layers.Sublayer {
		return layers.Both{First: layers.Mamba(*m.Mamba), Second: m.attention(key)}
	}},
	{word: "none"},
}

// kindOf returns the row of a word, or that of none.
func kindOf(word string) *mixerKind {
	for i := range mixerKinds {
		if mixerKinds[i].word == word {
			return &mixerKinds[i]
		}
	}
	return &mixerKinds[len(mixerKinds)-1]
}

// mixer returns the value of a layer's mixer. It is nil for none, and where the model lacks the section that it needs.
func (m *Model) mixer(key layerKey) layers.Sublayer {
	kind := kindOf(key.Mixer)
	if kind.value == nil || m.lacks(kind) != "" {
		return nil
	}
	return kind.value(m, key)
}

// sections maps the key of each of Model's sections to its field.
var sections = func() map[string]int {
	index := map[string]int{}
	for f := range reflect.TypeFor[Model]().Fields() {
		key, _, _ := strings.Cut(f.Tag.Get("key"), ",")
		if f.Type.Kind() == reflect.Pointer {
			index[key] = f.Index[0]
		}
	}
	return index
}()

func (m *Model) has(section string) bool {
	return !reflect.ValueOf(m).Elem().Field(sections[section]).IsNil()
}

// clone copies the model's sections, so that a change to one leaves the other alone.
func (m *Model) clone() Model {
	c := *m
	c.Pattern, c.MTPType = slices.Clone(m.Pattern), slices.Clone(m.MTPType)
	for _, i := range sections {
		if field := reflect.ValueOf(&c).Elem().Field(i); !field.IsNil() {
			own := reflect.New(field.Type().Elem())
			own.Elem().Set(field.Elem())
			field.Set(own)
		}
	}
	return c
}

// lacks returns the first section that a mixer needs and the model does not have.
func (m *Model) lacks(kind *mixerKind) string {
	for _, section := range kind.sections {
		if !m.has(section) {
			return section
		}
	}
	return ""
}

// ModulesOf returns those that a layer has, from its type alone: the planner asks too often to lower it.
// A test holds them to those of its ops.
func (m *Model) ModulesOf(layer int) Modules {
	t := m.TypeOf(layer)
	has := Norm | Full | ByOp | kindOf(t.Mixer).modules
	if has&Attention != 0 && (m.MLA != nil || m.Compressed != nil) {
		has |= MLAQKV
	}
	if has&Attention != 0 && m.MLA != nil && !slices.Contains(kindOf(t.Mixer).sections, "indexer") { // sparse attention makes no keys for each head
		has |= MLAKV
	}
	if t.MLP == "moe" {
		has |= Experts | Permute | Probs | Activation
	}
	if t.MLP == "dense" || t.MLP == "moe" && m.MoE.Shortcut {
		has |= MLP | Activation
	}
	if m.Vision != nil && layer == 0 {
		has |= Encoder
	}
	if m.Residual != nil {
		has |= Streams
	}
	return has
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
