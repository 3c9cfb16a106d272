package megatron

import (
	"fmt"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/framework"
	"github.com/pipec-dev/pipec/ir/spec"
)

// writeMixers writes Megatron's flags for layers other than plain attention. Compressed attention and the gate for each head are its dev branch's.
func writeMixers(w *Writer) {
	m := &w.Model
	switch period, offset, _ := framework.IndexerPeriod(m); {
	case m.Compressed != nil:
		w.Flag("experimental-attention-variant", "dsv4_hybrid")
		w.Flag("csa-compress-ratios", "(["+strings.Join(w.Ratios(), ",")+"])")
		w.Flag("csa-window-size", m.Window)
		w.Flag("v-head-dim", m.HeadDim)
	case framework.Hybrid(m):
	case m.Uses("delta_net"):
		w.Flag("experimental-attention-variant", "gated_delta_net")
		w.Flag("linear-attention-freq", w.pattern(func(layer int) bool { return m.TypeOf(layer).Mixer == "delta_net" }))
	case m.Uses("sparse"):
		w.Flag("experimental-attention-variant", "dsa")
		if period > 1 {
			w.Flag("dsa-indexer-topk-freq", period)
			w.Flag("dsa-indexer-skip-topk-offset", offset)
		}
	}
	if framework.Hybrid(m) {
		w.Flag("spec", hybridSpec, "hybrid_stack_spec")
		w.Flag("hybrid-layer-pattern", w.HybridPattern(true))
		w.Notef("Run these flags with pretrain_hybrid.py.")
	}
	if m.Uses("delta_net") {
		w.DeltaNet("linear-conv-kernel-dim")
	}
	if m.Uses("mamba") {
		w.Mamba()
		w.Flag("mamba-num-heads", m.Mamba.Heads)
	}
	if m.Uses("sparse", "csa") {
		w.Flag("dsa-indexer-n-heads", m.Indexer.Heads)
		w.Flag("dsa-indexer-head-dim", m.Indexer.HeadDim)
		w.Flag("dsa-indexer-topk", m.Indexer.TopK)
		w.Flag("no-rope-fusion") // its checks refuse the fused kernel
	}
	if m.Uses("sparse") && w.Parallel.CP > 1 {
		w.Flag("cp-comm-type", "allgather")
	}
	w.When(m.AttentionGate == "element", "attention-output-gate")
	w.When(m.AttentionGate == "head", "head-wise-attn-gate")
	if r := m.Residual; r != nil && r.Kind == "mhc" {
		w.Flag("enable-mhc-connections")
		w.Flag("mhc-num-residual-streams", r.Streams)
	}
	if m.MoE != nil && m.MoE.Latent > 0 {
		w.Flag("moe-latent-size", m.MoE.Latent)
	}
}

// DeltaNet writes the sizes of a gated delta net, with the given flag for its convolution.
func (w *Writer) DeltaNet(conv string) {
	d := w.Model.DeltaNet
	w.Flag("linear-num-key-heads", d.KeyHeads)
	w.Flag("linear-num-value-heads", d.ValueHeads)
	w.Flag("linear-key-head-dim", d.KeyDim)
	w.Flag("linear-value-head-dim", d.ValueDim)
	w.Flag(conv, d.Conv)
}

// Mamba writes the sizes of Mamba-2, but for the number of its heads.
func (w *Writer) Mamba() {
	a := w.Model.Mamba
	w.Flag("mamba-head-dim", a.HeadDim)
	w.Flag("mamba-state-dim", a.State)
	w.Flag("mamba-num-groups", a.Groups)
}

func (w *Writer) compressed() {
	c := w.Model.Compressed
	w.When(true, "multi-latent-attention", "qk-layernorm")
	w.Flag("q-lora-rank", c.QRank)
	w.Flag("o-lora-rank", c.OutRank)
	w.Flag("o-groups", c.OutGroups)
}

// Ratios returns how many tokens each slot of compressed attention pools into a key, and then each MTP layer.
func (w *Writer) Ratios() (ratios []string) {
	m, layers := &w.Model, w.Slots[:len(w.Slots):len(w.Slots)]
	for i := range m.MTPLayers {
		layers = append(layers, m.Layers+i)
	}
	of := map[string]int{"csa": m.Compressed.CSARatio, "hca": m.Compressed.HCARatio}
	for _, layer := range layers {
		ratios = append(ratios, fmt.Sprint(pick(layer < 0, 0, of[m.TypeOf(max(layer, 0)).Mixer])))
	}
	return ratios
}

// HybridPattern writes a letter for each layer. Megatron's own also marks where stages end, and has the MTP layers.
func (w *Writer) HybridPattern(own bool) string {
	m := &w.Model
	mixers := map[string]string{"mamba": "M", "delta_net": "G", "attention": pick(m.MLA != nil, "+", "*"), "sparse": "D", "csa": "C", "hca": "H"}
	if m.Compressed != nil {
		mixers["attention"] = "W"
	}
	letters := func(t spec.LayerType) string {
		return mixers[t.Mixer] + map[string]string{"dense": "-", "moe": "E"}[t.MLP]
	}
	var b strings.Builder
	layer := 0
	for stage, s := range w.Layout {
		b.WriteString(pick(own && stage > 0, "|", ""))
		for end := layer + s.Layers; layer < end; layer++ {
			b.WriteString(letters(m.TypeOf(layer)))
		}
	}
	for i := range pick(own, m.MTPLayers, 0) {
		b.WriteString("/" + letters(m.TypeOf(m.Layers+i)))
	}
	return b.String()
}
