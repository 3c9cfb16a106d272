format: 1
name: format1
model:
  layers: 2
  hidden: 512
  heads: 4
  ffn: 2048
  mlp: swiglu
  vocab: 1024
  tied_embeddings: false
  mla: {q_rank: 128, kv_rank: 64, nope_dim: 32, rope_dim: 16, v_dim: 32}
  moe: {experts: 4, top_k: 2, ffn: 256, shared_experts: 1, dense_layers: 1}
training:
  seq: 1024
  global_batch: 4
  micro_batch: 1
  dtype: bf16
  grad_dtype: fp32
  flash_attention: true
  fused_kernels: true
  dropout: false
  optimizer: adam
  optimizer_sync: barrier
  tokens: 1e9
parallel:
  tp: 1
  pp: 2
  vpp: 1
  ep: 2
  etp: 1
  cp: 1
  dp: 2
  sequence_parallel: false
  zero: 1
cluster:
  device: {from: a100-80g, memory: 40GiB}
  devices: 4
  devices_per_node: 2
  nic: 25GB/s
framework: any
passes:
  balance: [1, 1]
  schedule: 1f1b
  split_backward: false
  dispatch: alltoall
  overlap: [p2p]
  recompute:
    - {layers: 0, modules: none}
    - {layers: 1, modules: [permute]}
  swap: none
  host_order: true
measured:
  step_time: 30ms
  source: "made up"
