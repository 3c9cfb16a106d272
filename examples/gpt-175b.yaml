# GPT-175B on 4,096 A100s: the size at which Calculon's paper searches its plans (SC 2023).
name: gpt-175b
model:
  from: gpt-175b
training:
  seq: 2048
  global_batch: 4096
parallel:
  tp: 8
  pp: 8
  vpp: 3
cluster:
  device: a100-80g
  devices: 4096
