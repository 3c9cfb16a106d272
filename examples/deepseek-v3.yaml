# DeepSeek-V3 as it was trained: arXiv 2412.19437 section 3, and arXiv 2505.09343 Table 4.
name: deepseek-v3
model:
  from: deepseek-v3
training:
  seq: 4096
  global_batch: 15360
  micro_batch: 1     # assumption
  dtype: fp8
  optimizer: {state_dtype: bf16}
  tokens: 14.8e12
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
  recompute: auto    # the paper recomputes [norm, mla_qkv, activation], and keeps more in FP8 than pipec does
  swap: none
measured:
  step_time: 19.926s
  source: arXiv 2505.09343, Table 4
