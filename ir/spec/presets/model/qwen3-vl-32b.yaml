# Qwen3-VL 32B: dense, vision
# Source: config.json of Qwen/Qwen3-VL-32B-Instruct.
layers: 64
hidden: 5120
heads: 64
kv_heads: 8
head_dim: 128
ffn: 25600
vocab: 151936
qk_norm: true
vision:
  layers: 27
  hidden: 1152
  heads: 16
  ffn: 4304
  patch: 1536
  patch_bias: true
  positions: 2304
  merge: 4
  projector: [layer_norm, merge, square+bias, activation, hidden+bias]
  deepstack: 3
