# A job of format 1, as a person writes one. Later releases must read it: add to the tests, and leave this file alone.
format: 1
name: format1
model:
  layers: 2
  hidden: 512
  heads: 4
  ffn: 2048
  vocab: 1024
  mla: {q_rank: 128, kv_rank: 64, nope_dim: 32, rope_dim: 16, v_dim: 32}
  moe: {experts: 4, top_k: 2, ffn: 256, shared_experts: 1, dense_layers: 1}
training:
  seq: 1k
  global_batch: 4
  dtype: bf16
  tokens: 1e9
  routing: {skew: 1.0}
parallel: {pp: 2, ep: 2}
cluster:
  device: {from: a100-80g, memory: 40GiB}
  devices: 4
  devices_per_node: 2
  nic: 200Gb/s
  fabric: ideal
framework: any
passes:
  balance: "Et|tL"
  schedule: 1f1b
  dispatch: alltoall
  overlap: [p2p]
  recompute: [{layers: 1, modules: [permute]}]
  swap: none
measured: {step_time: 30ms, source: "made up"}
