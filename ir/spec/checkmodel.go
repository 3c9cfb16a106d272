package spec

import (
	"cmp"
	"fmt"

	"github.com/pipec-dev/pipec/internal/model/layers"
)

// checkPattern reports layer types that lack their section, and sections that no layer uses.
func (r *reporter) checkPattern() {
	m := &r.job.Model
	if r.failed("model") {
		return
	}
	used := map[string]bool{"compressed": true} // it changes plain attention too
	for layer := range m.Layers + m.MTPLayers {
		t, key := m.TypeOf(layer), "model.pattern"
		if layer >= m.Layers && len(m.MTPType) > 0 {
			key = "model.mtp_type"
		}
		for _, section := range kindOf(t.Mixer).sections {
			used[section] = true
		}
		lacking := m.lacks(kindOf(t.Mixer))
		if t.MLP == "moe" && m.MoE == nil {
			lacking = "moe"
		}
		switch {
		case lacking != "":
			r.errorf(key, fmt.Sprintf("Add model.%s, whose keys give its sizes.", lacking), "layer %d is %s, but model.%s is missing", layer, t, lacking)
		case m.Compressed != nil && (t.Mixer == "sparse" || t.Mixer == "sparse_reuse"):
			r.errorf(key, "Its sparse layers are csa.", "layer %d is %s, which compressed attention does not have", layer, t.Mixer)
		case (t.Mixer == "sparse_reuse" || m.KVReuse != nil) && layer < m.Layers && m.sourceOf(layer) < 0:
			r.errorf(r.blame("model.kv_reuse.layers", key), "Put a layer of its type that makes its own before it.", "layer %d reuses keys or picks that no earlier layer makes", layer)
		case t.Mixer == "sparse_reuse" && layer >= m.Layers:
			r.errorf(key, "Set model.mtp_type to sparse.", "an MTP layer cannot reuse another layer's picks")
		case t.Mixer == "none" && t.MLP == "moe" && m.MoE.Shortcut:
			r.errorf("model.moe.shortcut", "", "layer %d has no mixer, which a shortcut needs", layer)
		default:
			continue
		}
		return
	}
	for _, kind := range mixerKinds {
		for _, section := range kind.sections {
			if m.has(section) && !used[section] {
				used[section] = true
				r.noEffect("model."+section, ": model.pattern has no layer that uses it")
			}
		}
	}
	if len(m.MTPType) > 0 && m.MTPLayers == 0 && r.given("model.mtp_type") && isSetting(r.job.origin.nodes["model.mtp_type"]) {
		r.noEffect("model.mtp_type", ": the model has no MTP layers")
	}
}

// checkSections reports sizes of the model's sections that do not agree, and keys that cannot go together.
func (r *reporter) checkSections() {
	m := &r.job.Model
	divides := func(key string, n int, by string, parts int) {
		if !splits(n, parts) {
			r.errorf(r.blame("model."+by, "model."+key), "", "%s %d does not divide by %s %d", key, n, by, parts)
		}
	}
	needs := func(holds bool, key, why string) {
		if !holds && !r.failed("model") {
			r.errorf(key, why, "%s is missing", key)
		}
	}
	apart := func(clash bool, key, other string) {
		if clash {
			r.errorf("model."+key, "Remove one of them.", "model.%s is not modelled together with model.%s", key, other)
		}
	}
	if d := m.DeltaNet; d != nil {
		divides("delta_net.value_heads", d.ValueHeads, "delta_net.key_heads", d.KeyHeads)
	}
	if a := m.Mamba; a != nil {
		divides("mamba.heads", a.Heads, "mamba.groups", a.Groups)
	}
	if w := m.WindowedHeads; w != nil {
		divides("windowed.heads", cmp.Or(w.Heads, m.Heads), "windowed.kv_heads", cmp.Or(w.KVHeads, m.KVHeads))
		needs(m.Window > 0, "model.window", "model.windowed describes the layers that have one.")
	}
	if c := m.Compressed; c != nil {
		divides("heads", m.Heads, "compressed.out_groups", c.OutGroups)
		needs(m.Window > 0, "model.window", "Compressed attention sees so many tokens beside the pooled keys.")
		apart(m.MLA != nil, "compressed", "mla")
		apart(gates[m.AttentionGate] != layers.NoGate, "attention_gate", "compressed")
	}
	if latent := m.MLA != nil || m.Compressed != nil; latent {
		const other = "mla or model.compressed"
		apart(m.VDim > 0, "v_dim", other)
		apart(m.KeysAsValues, "keys_as_values", other)
		apart(m.KVReuse != nil, "kv_reuse", other)
		apart(m.WindowedHeads != nil, "windowed", other)
	}
	apart(m.KeysAsValues && m.VDim > 0, "v_dim", "keys_as_values")
	if s := m.Residual; s != nil {
		needs(s.Kind != "low_rank" || s.Rank > 0, "model.residual.rank", "It is the width of the gate.")
		needs(s.Kind != "attention" || s.Block > 0, "model.residual.block", "It is the number of layers between snapshots.")
		apart(m.MoE != nil && m.MoE.Shortcut, "residual", "moe.shortcut")
		apart(m.Lookup != nil && m.Lookup.Kind == "per_layer", "residual", "lookup of the kind per_layer")
	}
	if l := m.Lookup; l != nil && l.Kind == "gated" {
		needs(len(l.Layers) > 0, "model.lookup.layers", "They are the layers that have a table.")
	} else if l != nil && (len(l.Layers) > 0 || l.Conv > 0) {
		r.errorf("model.lookup.kind", "Remove them, or set the kind to gated.", "only a gated table has layers and conv")
	}
	needs(m.MoE == nil || !m.MoE.LatentNorm || m.MoE.Latent > 0, "model.moe.latent", "It is the width that latent_norm is over.")
	needs(!m.QKNormWhole || m.QKNorm, "model.qk_norm", "qk_norm_whole only says how wide it is.")
}

func (r *reporter) checkImages() {
	v, t := r.job.Model.Vision, &r.job.Training
	im := t.Images
	switch tp := r.job.Parallel.TP; {
	case im == nil || r.failed("model") || r.failed("training"):
	case v == nil:
		r.errorf("training.images", "Remove it, or give model.vision.", "the job has images, but the model has no vision encoder")
	case !splits(im.Patches, v.Merge):
		r.errorf("training.images.patches", offerKey("patches", multiples(im.Patches, v.Merge)), "%d patches do not divide into tokens of %d", im.Patches, v.Merge)
	case im.PerSequence*im.Patches/max(v.Merge, 1) > t.Seq:
		r.errorf(r.blame("training.images.per_sequence", "training.images.patches", "training.seq"), "Their tokens are part of the sequence. Raise seq, or use fewer or smaller images.",
			"%d images of %d patches make %d tokens, but seq is %d", im.PerSequence, im.Patches, im.PerSequence*im.Patches/v.Merge, t.Seq)
	case im.PerSequence*im.Patches*t.MicroBatch > maxTokens:
		r.errorf("training.images", "", "a micro-batch has %d patches, above the limit of %d", im.PerSequence*im.Patches*t.MicroBatch, maxTokens)
	case !splits(v.Heads, tp):
		r.errorf(r.blame("parallel.tp", "model.vision.heads"), "The encoder has the text model's tp.", "vision.heads %d does not divide by tp %d", v.Heads, tp)
	}
}

// checkJoins reports a stage that starts with a layer which reuses what an earlier one made.
func (r *reporter) checkJoins(layout Layout) {
	if !r.job.Model.reuses() {
		return
	}
	units := r.job.Model.Units()
	first := 0
	for stage, s := range layout {
		if first < r.job.Model.Layers && s.Layers > 0 && units[1+first].Joined {
			before := first
			for units[1+before].Joined {
				before--
			}
			r.errorf("passes.balance", fmt.Sprintf("A stage can start at layer %d. balance: auto keeps such layers together.", before),
				"stage %d starts at layer %d, which reuses the picks or the keys of an earlier layer, and those are not sent on", stage, first)
			return
		}
		first += s.Layers
	}
}
