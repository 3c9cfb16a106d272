package mindspeed

import (
	"github.com/pipec-dev/pipec/internal/base/framework"
	"github.com/pipec-dev/pipec/internal/drivers/megatron"
)

// writeMixers writes the flags of layers other than plain attention. Each needs its layerSpec too.
func writeMixers(w *megatron.Writer) {
	m := &w.Model
	if m.Uses("delta_net") {
		interval, _ := framework.AttentionInterval(m)
		w.Flag("full-attention-interval", interval)
		w.DeltaNet("mamba-d-conv")
		w.Flag("no-enable-linear-qkv") // the gate is part of the queries' own matrix
	}
	if m.Uses("mamba") {
		w.Flag("hybrid-override-pattern", w.HybridPattern(false))
		w.Mamba()
		w.Flag("mamba-expand", m.Mamba.Heads*m.Mamba.HeadDim/m.Hidden)
		w.Flag("mamba-d-conv", m.Mamba.Conv)
		w.Flag("mamba-chunk-size", m.Mamba.Chunk)
		w.Notef("Run these flags with pretrain_mamba.py.")
	}
	if m.Uses("sparse", "csa") {
		w.When(true, "enable-dsa-indexer", "use-sparse-flash-attn")
		w.When(m.MLA != nil, "enable-mla-absorb", "mla-mm-split")
		w.Flag("index-n-heads", m.Indexer.Heads)
		w.Flag("index-head-dim", m.Indexer.HeadDim)
		w.Flag("index-topk", m.Indexer.TopK)
	}
	if period, offset, _ := framework.IndexerPeriod(m); period > 1 {
		w.Flag("index-topk-freq", period)
		w.Flag("index-skip-topk-offset", offset)
	}
	if m.Compressed != nil {
		var ratios []any
		for _, ratio := range w.Ratios() {
			ratios = append(ratios, ratio)
		}
		w.Flag("kv-compress")
		w.Flag("compress-ratios", ratios...)
		w.Flag("sliding-window-size", m.Window)
		w.Flag("qk-head-dim", m.HeadDim)
		w.Flag("position-embedding-type", "deepseek4")
		w.Notef("Run these flags with pretrain_deepseek4.py.")
	}
	if m.Compressed != nil && m.MTPLayers > 0 {
		w.Flag("mtp-spec", specs+"deepseek4_spec", "mtp_spec")
	}
	if r := m.Residual; r != nil && r.Kind == "mhc" {
		w.Flag("enable-mhc")
		w.Flag("hc-mult", r.Streams)
	}
	if m.MoE != nil && m.MoE.ZeroExperts > 0 {
		w.Flag("num-zero-experts", m.MoE.ZeroExperts)
	}
}
