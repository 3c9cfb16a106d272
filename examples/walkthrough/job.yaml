# The job of docs/guides/plan.md. config.json is a made-up model of 45B parameters, in Qwen3-MoE's format.
name: walkthrough
model: {from: config.json}
training: {seq: 8192, global_batch: 512}
parallel: {pp: 4, ep: 8}
cluster: {device: h100, devices: 64}
framework: megatron
