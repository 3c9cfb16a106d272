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
training:
  seq: 512
  global_batch: 2
  micro_batch: 1
  dtype: bf16
  grad_dtype: fp32
  flash_attention: true
  fused_kernels: true
  dropout: false
  optimizer: adam
  optimizer_sync: barrier
parallel:
  tp: 1
  pp: 2
  vpp: 1
  ep: 1
  cp: 1
  dp: 1
  sequence_parallel: false
  zero: 1
cluster:
  device: a100-80g
  devices: 2
  devices_per_node: 8
  nic: 25GB/s
framework: any
passes:
  balance: [1, 1]
  schedule: 1f1b
  split_backward: false
  dispatch: alltoall
  overlap: [p2p]
  recompute: none
  swap: none
  host_order: false
