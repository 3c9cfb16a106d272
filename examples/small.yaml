# A small mixture of experts on one node, whose timeline is short enough to read whole.
name: small
model:
  layers: 10
  hidden: 2048
  heads: 16
  kv_heads: 4
  ffn: 8192
  vocab: 64000
  moe: {experts: 16, top_k: 2, ffn: 2048, shared_experts: 1, dense_layers: 1}
training:
  seq: 4096
  global_batch: 32
  micro_batch: 2
parallel:
  pp: 4
  ep: 2
cluster:
  device: a100-80g
  devices: 8
passes:
  schedule: 1f1b
