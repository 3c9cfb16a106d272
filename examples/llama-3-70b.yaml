# Llama 3 70B on 64 H100s, with every pass left to auto within what Megatron-LM can run.
name: llama-3-70b
model:
  from: llama-3-70b
training:
  seq: 8192
  global_batch: 128
parallel:
  tp: 4
  pp: 4
  vpp: 5
  cp: 2
cluster:
  device: h100
  devices: 64
framework: megatron
