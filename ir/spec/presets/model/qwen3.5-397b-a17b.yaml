# Qwen3.5 397B-A17B: 512 experts; delta nets, gated attention, vision
# Source: config.json of Qwen/Qwen3.5-397B-A17B.
layers: 60
hidden: 4096
heads: 32
kv_heads: 2
head_dim: 256
vocab: 248320
moe: {experts: 512, top_k: 10, ffn: 1024, shared_experts: 1, shared_gate: true}
mtp_layers: 1
qk_norm: true
pattern: "3*delta_net + attention"
mtp_type: attention
attention_gate: element
delta_net: {key_heads: 16, value_heads: 64, key_dim: 128, value_dim: 128}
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
