# The smallest pipeline, which docs/architecture.md follows from this file to its timeline.
model: {layers: 2, hidden: 4096, heads: 32, ffn: 11008, vocab: 32000}
training: {seq: 4096, global_batch: 8, micro_batch: 2}
parallel: {pp: 2}
cluster: {device: a100-80g}
framework: any
passes: {balance: even, schedule: 1f1b, overlap: none, split_backward: false, recompute: [activation], swap: none}
