package main

import (
	"fmt"
	"strings"

	"github.com/pipec-dev/pipec/internal/model/graph"
	"github.com/pipec-dev/pipec/internal/model/layers"
	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/ir/spec"
)

// scans gives the kind and the class of each table of a scan. Those of flash-linear-attention's own
// benchmark end in _fla. FlashInfer's delta rule is left out, since it has no backward to train with.
var scans = map[string]struct {
	kind  ir.Kind
	class string
}{
	"gdn_fwd": {ir.DeltaRule, "delta rule"}, "gdn_fwd_fla": {ir.DeltaRule, "delta rule"}, "gdn_fwd_bwd_fla": {ir.DeltaRule, "delta rule"},
	"retention_fwd_fla": {ir.LinearAttention, "lightning"}, "retention_fwd_bwd_fla": {ir.LinearAttention, "lightning"},
	"kda_fwd": {ir.ChannelDeltaRule, "KDA"}, "mamba2_scan_fwd": {ir.StateScan, "Mamba-2 scan"},
}

// hostBound is the tokens × heads below which flash-linear-attention's benchmark times its launches: all take about half a millisecond.
const hostBound = 200_000

// mixerOps returns the class and the ops of a row that times a part of a mixer, or no ops for any other row.
func mixerOps(name, shape string, dim map[string]int, bits int) (class string, ops []ir.Op) {
	b, s := dim["b"], dim["s"]
	if strings.HasSuffix(name, "_fla") && b*s*dim["hv"] < hostBound {
		return "", nil
	}
	if table, ok := scans[name]; ok {
		scan := layers.Scan{Kind: table.kind, Heads: b * dim["hv"], Seq: s, Chunk: layers.DeltaChunk, KeyDim: dim["dk"], ValueDim: dim["dv"]}
		if table.kind == ir.StateScan {
			scan = layers.Scan{Kind: table.kind, Heads: b * dim["h"], Seq: s, Chunk: dim["chunk"], KeyDim: dim["n"], ValueDim: dim["p"], HeadsInGroup: dim["h"] / dim["g"]}
		}
		ops = []ir.Op{scan.Op()}
		if back := ops[0]; strings.Contains(name, "bwd") {
			back.Phase, back.Bytes, back.FLOPs = ir.Dx, back.BackBytes, int64(float64(back.FLOPs)*back.Kind.Info().BackwardWork)
			ops = append(ops, back)
		}
		return table.class, ops
	}
	const glmHeads, glmDim, glmTop = 32, 128, 2048 // of GLM-5's indexer
	score, pick := layers.IndexOps(b, s, s, glmHeads, glmDim, glmTop, float64(s)/2)
	graph.SetBits(&score, bits)
	_, model, _ := strings.Cut(shape, "model=")
	switch name {
	case "causal_conv_fwd":
		return "convolution", []ir.Op{{Kind: ir.Conv, Bytes: 4 * int64(b*s) * int64(dim["channels"])}}
	case "dsa_core_fwd":
		return "sparse attention", []ir.Op{layers.Gathered{Queries: b * s, Heads: dim["h"], KVHeads: 1, QKDim: dim["dqk"], VDim: dim["dv"], Slots: dim["topk"]}.Op()}
	case "dsa_index_scores_fwd":
		return "index scores", []ir.Op{score}
	case "dsa_topk":
		return "top-k", []ir.Op{pick}
	case "dsa_module_fwd", "csa_module_fwd", "hca_module_fwd":
		mixer := strings.Replace(name[:3], "dsa", "sparse", 1)
		sizes := fmt.Sprintf("{from: %s, heads: %d, pattern: %s}", model, dim["h"], mixer)
		return "whole " + strings.ToUpper(name[:3]), layerOps(sizes, b, s, bits, func(path string) bool {
			return strings.HasPrefix(path, "attention/") && !strings.Contains(path, "/streams/") && !roundMixer[path]
		})
	case "mhc_pre_fwd", "mhc_post_fwd":
		sizes := fmt.Sprintf("{from: deepseek-v4-flash, hidden: %d}", dim["hidden"])
		return "mHC", layerOps(sizes, 1, dim["tokens"], bits, func(path string) bool {
			return strings.Contains(path, "/streams/") && strings.HasSuffix(path, "/write") == (name == "mhc_post_fwd")
		})
	}
	return "", nil
}

// roundMixer are the ops of attention's sublayer that a server's module does not have.
var roundMixer = map[string]bool{"attention/norm": true, "attention/residual": true, "attention/indexer/loss": true}

// layerOps returns some of the forward ops of a model's first layer, on one device.
func layerOps(model string, sequences, seq, bits int, keep func(path string) bool) (ops []ir.Op) {
	job, err := spec.Parse("model", []byte("training: {seq: 1, global_batch: 1}\ncluster: {device: h100}\nmodel: "+model))
	if err != nil {
		panic(err) // the table names only presets
	}
	c := graph.Config{MicroBatch: sequences, Seq: seq, TP: 1, CP: 1, EP: 1, ETP: 1, EPNodes: 1, Load: 1, Flash: true, Fused: true}
	if bits < graph.Half {
		c.Quantized.Bits = bits
	}
	for _, op := range job.Model.Units()[1].Alone(&c).Ops {
		if op.Kind == ir.IndexScores { // servers score in FP8
			graph.SetBits(&op, graph.Byte)
		}
		if keep(op.Name) {
			ops = append(ops, op)
		}
	}
	return ops
}
