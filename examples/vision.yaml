# Qwen3-VL 8B with four images of 1024 × 1024 pixels in each sequence. The encoder is on the first stage,
# which the planner therefore gives fewer layers. The plan and the cluster are assumed.
name: vision
model: qwen3-vl-8b
training:
  seq: 8192
  global_batch: 256
  images: {per_sequence: 4, patches: 4096}
parallel: {tp: 2, pp: 4}
cluster: {device: h100, devices: 32}
