# Qwen3.5 27B: dense; delta nets, gated attention, vision
# Source: config.json of Qwen/Qwen3.5-27B.
# Also: qwen3.6-27b
layers: 64
hidden: 5120
heads: 24
kv_heads: 4
head_dim: 256
ffn: 17408
vocab: 248320
mtp_layers: 1
qk_norm: true
pattern: "3*delta_net + attention"
mtp_type: attention
attention_gate: element
delta_net: {key_heads: 16, value_heads: 48, key_dim: 128, value_dim: 128}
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
