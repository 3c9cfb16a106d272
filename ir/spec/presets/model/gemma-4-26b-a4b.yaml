# Gemma 4 26B-A4B: 128 experts beside a dense MLP; windows, vision
# Source: config.json of google/gemma-4-26B-A4B.
layers: 30
hidden: 2816
heads: 16
kv_heads: 2
head_dim: 512
ffn: 2112
vocab: 262144
tied_embeddings: true
sandwich_norm: true
moe: {experts: 128, top_k: 8, ffn: 704, shared_experts: 1, shared_ffn: 2112, branch_norms: true}
qk_norm: true
window: 1024
window_layers: [0-4, 6-10, 12-16, 18-22, 24-28]
keys_as_values: true
windowed: {kv_heads: 8, head_dim: 256}
vision:
  layers: 27
  hidden: 1152
  heads: 16
  ffn: 4304
  mlp: swiglu
  norm: rms
  bias: false
  qk_norm: true
  sandwich_norm: true
  patch: 768
  positions: 20480
  merge: 9
  projector: [pool, hidden]
