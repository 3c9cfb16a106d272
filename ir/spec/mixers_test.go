package spec

import (
	"strings"
	"testing"

	"github.com/pipec-dev/pipec/internal/model/graph"
	"github.com/pipec-dev/pipec/ir"
)

func TestModulesOfALayerAreThoseOfItsOps(t *testing.T) {
	for _, name := range presetNames("model") {
		job, err := withModel(name)
		if err != nil {
			t.Fatal(err)
		}
		m := &job.Model
		has := make(Rules, m.Layers)
		for _, u := range m.Units()[:1+m.Layers] {
			has[max(u.Rule, 0)] |= Modules(u.Facts().Modules)
		}
		for layer, want := range has {
			if got := m.ModulesOf(layer); got != want {
				t.Errorf("layer %d of %s has %s, but its ops have %s", layer, name, got, want)
				break
			}
		}
	}
}

// The right values are closed forms, from each model's sizes and the source that its comment names.
func TestOpsOfMixers(t *testing.T) {
	const seq = 8192
	flops, bytes := func(op *ir.Op) float64 { return op.ModelFLOPs }, func(op *ir.Op) float64 { return float64(op.Bytes) }
	for _, c := range []struct {
		model, op     string
		layer, tp, cp int
		figure        func(*ir.Op) float64
		perToken      float64
	}{
		// Megatron's count of FLOPs: 8 × heads × dv² for a delta net, and 7 × inner width × state for Mamba.
		{"qwen3.5-35b-a3b", "delta_net/scan", 0, 2, 2, flops, 8 * 32 * 128 * 128 / 2},
		{"nemotron-3-nano", "mamba/scan", 0, 2, 1, flops, 7 * 4096 * 128 / 2},
		// Under CP a rank trades its share of the projection: q, k, v, z and two rates.
		{"qwen3.5-35b-a3b", "delta_net/cp_in", 0, 2, 2, bytes, 2 * (2*2048 + 2*4096 + 2*32) / 2},
		// Absorbed MLA: 2 × heads × (2 × latent + rotary) for each of k(1 − k/2s) keys. CP gathers the latent alone.
		{"deepseek-v3.2", "attention/core", 5, 1, 1, flops, 2 * 128 * (2*512 + 64) * 2048 * (1 - 2048.0/(2*seq))},
		{"deepseek-v3.2", "attention/kv_cp_gather", 5, 1, 4, bytes, 2 * (512 + 64) * 4},
		{"deepseek-v3.2", "attention/indexer/scores", 5, 1, 1, flops, 2 * 64 * 128 * seq / 2},
		{"glm-5.2", "attention/indexer/scores", 3, 1, 1, flops, 0}, // it reuses the picks of layer 2
		// HCA: 4 × heads × width for the window's keys and for seq/256 pooled ones.
		{"deepseek-v4-flash", "attention/core", 3, 1, 1, flops, 4 * 64 * 512 * (128 - 128*128/(2.0*seq) + seq/256)},
		// Stages exchange four streams under mHC, and 1 + ⌈l/12⌉ tensors before layer l of Kimi K3.
		{"{from: deepseek-v4-flash, mtp_layers: 0}", "pipeline/send", 3, 1, 1, bytes, 2 * 4 * 4096},
		{"kimi-k3", "pipeline/send", 24, 1, 1, bytes, 2 * (1 + 3) * 7168},
		// Latent experts take tokens at their own width.
		{"nemotron-3-super", "moe/dispatch", 1, 1, 1, bytes, 2 * 22 * 1024},
	} {
		job, err := withModel(c.model)
		if err != nil {
			t.Fatal(err)
		}
		config := graph.Config{MicroBatch: 1, Seq: seq, TP: c.tp, CP: c.cp, EP: 2, ETP: 1, EPNodes: 1, Load: 1, Flash: true, Fused: true, SequenceParallel: true, Dispatch: "alltoall"}
		var got float64
		for _, op := range job.Model.Units()[1+c.layer].Alone(&config).Ops {
			if op.Name == c.op {
				got += c.figure(&op) / float64(seq/c.cp)
			}
		}
		if got != c.perToken {
			t.Errorf("%s of %s comes to %g for each token, want %g", c.op, c.model, got, c.perToken)
		}
	}
}

func TestModelsThatCannotBeSplit(t *testing.T) {
	for _, c := range []struct {
		want, model string
		sets        []string
	}{
		{"has no tensor parallelism", "deepseek-v4-flash", []string{"parallel.tp=2"}},
		{"key_heads 16 does not divide by tp 2 × cp 16", "qwen3.5-27b", []string{"parallel.tp=2", "parallel.cp=16", "parallel.cp_exchange=ring"}},
		{"mamba.groups 8 does not divide by tp 16", "nemotron-3-nano", []string{"parallel.tp=16"}},
		{"stage 1 starts at layer 39, which reuses", "glm-5.2", []string{"parallel.pp=2", "passes.balance=even"}},
		{"model.kda is missing", "llama-3-8b", []string{"model.pattern=kda + attention"}},
		{"no vision encoder", "llama-3-8b", []string{"training.images={per_sequence: 1, patches: 16}"}},
		{"make 2048 tokens, but seq is 1024", "qwen3-vl-8b", []string{"training.images={per_sequence: 2, patches: 4096}"}},
	} {
		if _, err := withModel(c.model, c.sets...); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s with %v gave %v, want %q", c.model, c.sets, err, c.want)
		}
	}
}
