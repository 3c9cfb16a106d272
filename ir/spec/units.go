package spec

import (
	"cmp"

	"github.com/pipec-dev/pipec/internal/model/layers"
	"github.com/pipec-dev/pipec/ir"
)

// Units lists the model's parts in forward order: the embedding, the layers, the MTP layers
// and the head. It is for pipec's own packages, and the fields of a unit may change.
func (m *Model) Units() []layers.Unit {
	units := make([]layers.Unit, 0, m.Layers+m.MTPLayers+2)
	for _, r := range m.runs() {
		units = append(units, r.Unit)
		for i := 1; i < r.count; i++ {
			units = append(units, m.unit(r.Kind, int(r.Number)+i, r.Rule+i, r.Body))
		}
	}
	m.join(units[1 : 1+m.Layers])
	return units
}

// run is the first of some neighbouring units that have one body. A search checks each
// candidate, so what needs only the bodies goes by runs.
type run struct {
	layers.Unit
	count int
}

func (m *Model) runs() (runs []run) {
	add := func(kind ir.UnitKind, number, rule int, body layers.Body) {
		runs = append(runs, run{m.unit(kind, number, rule, body), 1})
	}
	vocabulary := layers.Vocabulary{Size: m.Vocab, Hidden: m.Hidden, Multiple: cmp.Or(m.VocabMultiple, 128)}
	add(ir.EmbeddingUnit, 0, -1, m.input(vocabulary))
	if m.Vision != nil {
		runs[0].Rule = 0
	}
	// Equal layers share one value, which is quicker to make.
	bodies := map[layerKey]layers.Body{}
	var before layerKey
	for i := range m.Layers {
		key := m.keyOf(i)
		if i > 0 && key == before {
			runs[len(runs)-1].count++
			continue
		}
		if bodies[key] == nil {
			bodies[key] = m.layer(key)
		}
		add(ir.LayerUnit, i, i, bodies[key])
		before = key
	}
	for i := range m.MTPLayers {
		add(ir.MTPUnit, i, m.Layers+i, layers.MTP{Layer: m.layer(m.keyOf(m.Layers + i)), Table: vocabulary})
	}
	add(ir.HeadUnit, 0, -1, layers.Head{Vocabulary: vocabulary, Norm: m.streamNorm()})
	return runs
}

func (m *Model) unit(kind ir.UnitKind, number, rule int, body layers.Body) layers.Unit {
	in := layers.Stream{Tensors: 1 + m.MTPLayers, Width: m.Hidden, Embeddings: rule <= m.Layers && kind != ir.HeadUnit}
	if kind == ir.LayerUnit {
		in.Wider, in.Carried = (m.streams()-1)*m.Hidden, m.carried(number)*m.Hidden
	}
	return layers.Unit{UnitID: ir.UnitID{Kind: kind, Number: uint16(number)}, Body: body, Rule: rule, In: in}
}

// Modules returns those that some part of the model has, to recompute or to swap.
func (m *Model) Modules() (has Modules) {
	for _, r := range m.runs() {
		has |= Modules(r.Facts().Modules)
	}
	return has
}

// layerKey is all that a layer's value depends on, beside the model's keys.
type layerKey struct {
	LayerType
	windowed, reusesKV, table, snapshot, last, mtp bool
}

func (m *Model) keyOf(layer int) layerKey {
	key := layerKey{LayerType: m.TypeOf(layer), windowed: m.Windowed(layer), mtp: layer >= m.Layers}
	if key.mtp {
		return key
	}
	key.reusesKV = m.KVReuse != nil && layer >= m.Layers-m.KVReuse.Layers
	key.table = m.Lookup != nil && (m.Lookup.Kind == "per_layer" || m.Lookup.Kind == "gated" && m.Lookup.Layers.has(layer))
	if r := m.Residual; r != nil {
		key.snapshot = r.Kind == "attention" && layer%max(r.Block, 1) == 0
	}
	key.last = layer == m.Layers-1 && (m.Residual != nil || m.carried(layer) > 0)
	return key
}

func (m *Model) layer(key layerKey) layers.Layer {
	l := layers.Layer{Mixer: m.mixer(key), Norm: m.streamNorm(), Sandwich: m.SandwichNorm, NormAfter: m.NormAfter, Snapshot: key.snapshot, Last: key.last}
	dense := m.mlp(m.FFN)
	if key.reusesKV {
		dense.Width = cmp.Or(m.KVReuse.FFN, m.FFN)
	}
	switch {
	case key.MLP == "dense":
		l.MLP = dense
	case key.MLP != "moe" || m.MoE == nil:
	case m.MoE.Shortcut:
		l.MLP, l.Shortcut = dense, m.moe()
	default:
		l.MLP = m.moe()
	}
	if key.table {
		l.Table = m.table()
	}
	if r := m.Residual; r != nil && (!key.mtp || r.Kind != "attention") {
		l.Residual, l.Hidden, l.Streams, l.Merges = r.value(), m.Hidden, m.streams(), key.last || key.mtp
	}
	return l
}

// reuses reports whether a layer may read what an earlier one made.
func (m *Model) reuses() bool { return m.KVReuse != nil || m.Indexer != nil }

// join marks the layers between one that makes picks, or keys and values, and the last that reuses them.
func (m *Model) join(units []layers.Unit) {
	if !m.reuses() {
		return
	}
	for layer := range units {
		for source := m.sourceOf(layer); source >= 0 && source < layer; source++ {
			units[source+1].Joined = true
		}
	}
}

// sourceOf returns the layer whose picks, or whose keys and values, a layer reuses. That is
// the layer itself if it reuses none, and -1 if no earlier one has them.
func (m *Model) sourceOf(layer int) int {
	key, source := m.keyOf(layer), layer
	switch {
	case key.Mixer == "sparse_reuse":
		for source >= 0 && m.TypeOf(source).Mixer != "sparse" {
			source--
		}
	case key.reusesKV && key.Mixer == "attention":
		source = max(-1, m.Layers-m.KVReuse.Layers-1)
		for source >= 0 && (m.TypeOf(source).Mixer != "attention" || m.Windowed(source) != key.windowed) {
			source--
		}
	}
	return source
}

func (m *Model) input(vocabulary layers.Vocabulary) layers.Body {
	plain := layers.Embedding{Vocabulary: vocabulary, Positions: m.Positions}
	in := layers.Input{Embedding: plain, Streams: m.streams()}
	if m.Lookup != nil && m.Lookup.Kind != "gated" {
		in.Table = m.table()
	}
	if m.Vision != nil {
		in.Vision = m.Vision.value()
	}
	if in == (layers.Input{Embedding: plain, Streams: 1}) {
		return plain
	}
	return in
}

func (m *Model) norm() layers.Norm { return layers.Norm{Bias: m.Norm == "layer"} }

// streamNorm is the norm of a sublayer's input, and of the head's.
func (m *Model) streamNorm() layers.Norm {
	norm := m.norm()
	norm.None = m.Residual != nil && m.Residual.Kind == "low_rank"
	return norm
}

func (m *Model) mlp(width int) layers.MLP {
	return layers.MLP{Width: width, Gated: m.MLP != "gelu", Bias: m.MLPBias}
}

// Under even routing, the zero experts take their share of a token's choices.
func (m *Model) moe() layers.MoE {
	e := m.MoE
	all := max(1, e.Experts+e.ZeroExperts)
	return layers.MoE{
		Experts: e.Experts, TopK: max(1, (e.TopK*e.Experts+all/2)/all), Idle: e.ZeroExperts,
		Expert: m.mlp(e.FFN), Shared: m.mlp(e.SharedFFN), SharedGate: e.SharedGate, RouterBias: e.RouterBias,
		Latent: e.Latent, LatentNorm: e.LatentNorm, BranchNorms: e.BranchNorms,
	}
}

// Params counts a model's trained weights, with no padding of the vocabulary.
type Params struct {
	Total  int64 // with both embedding tables, and without MTP
	Active int64 // the same, less the experts that a token does not visit
	MTP    int64 // without the vocabulary matrices that it shares
	Vision int64 // the encoder and its projector, which are not in Total
}

// Params counts the model's parameters.
func (m *Model) Params() Params {
	runs := m.runs()
	total, active, mtp := m.count(runs)
	return Params{Total: int64(total), Active: int64(active), MTP: int64(mtp), Vision: int64(runs[0].Facts().Vision)}
}

func (m *Model) count(runs []run) (total, active, mtp float64) {
	total = float64(m.Hidden) * float64(m.Vocab) * (2 - one(m.TiedEmbeddings))
	var unvisited float64
	for _, u := range runs {
		f, n := u.Facts(), float64(u.count)
		switch u.Kind {
		case ir.MTPUnit:
			mtp += f.Params
		case ir.HeadUnit: // it has a final norm for the model's output and for each MTP layer's
			norm := f.Params / float64(u.In.Tensors)
			total, mtp = total+norm, mtp+f.Params-norm
		default:
			total, unvisited = total+n*f.Params, unvisited+n*f.Unvisited
		}
	}
	return total, total - unvisited, mtp
}

// limitsOf lists the sizes that bound tp and cp.
func limitsOf(runs []run) (limits []layers.Limit) {
	for _, r := range runs {
		limits = append(limits, r.Limits()...)
	}
	return limits
}
