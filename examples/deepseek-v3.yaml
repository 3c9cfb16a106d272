# DeepSeek-V3 as it was trained: arXiv 2412.19437 section 3, and arXiv 2505.09343 Table 4.
name: deepseek-v3
model:
  from: deepseek-v3
training:
  seq: 4096
  global_batch: 15360
  micro_batch: 1     # assumption
  dtype: fp8
  recipe: blockwise
  quantized_params: true
  compressed_saves: true
  optimizer: {state_dtype: bf16}
  tokens: 14.8e12
software:            # DeepSeek's own trainer; that its allocator wastes little is an assumption
  {from: pytorch, release: 2024-12, attention: flash3, loss: fused, routing_weights: activation, mtp_embeddings: sent, allocator: expandable}
parallel:
  pp: 16
  ep: 64
  dp: 128
cluster:
  device: h800
  devices: 2048
  nic: 400Gb/s
passes:
  schedule: dualpipe
  dispatch: deepep
  recompute: [norm, mla_qkv, activation]
  swap: none
measured:
  step_time: 19.926s
  source: arXiv 2505.09343, Table 4
