# Qwen3-VL 235B-A22B: 128 experts, vision
# Source: config.json of Qwen/Qwen3-VL-235B-A22B-Instruct.
layers: 94
hidden: 4096
heads: 64
kv_heads: 4
head_dim: 128
ffn: 12288
vocab: 151936
moe: {experts: 128, top_k: 8, ffn: 1536}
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
