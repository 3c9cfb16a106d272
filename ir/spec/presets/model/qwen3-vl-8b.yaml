# Qwen3-VL 8B: dense, vision
# Source: config.json of Qwen/Qwen3-VL-8B-Instruct.
layers: 36
hidden: 4096
heads: 32
kv_heads: 8
ffn: 12288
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
