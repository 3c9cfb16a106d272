# Kimi K3: 2.8T parameters, 105B active; KDA, attention residuals, latent experts, vision
# Source: config.json of moonshotai/Kimi-K3.
layers: 93
hidden: 7168
heads: 96
ffn: 33792
vocab: 163840
mla: {q_rank: 1536, kv_rank: 512, nope_dim: 128, rope_dim: 64, v_dim: 128}
moe:
  experts: 896
  top_k: 16
  ffn: 3072
  shared_experts: 2
  dense_layers: 1
  latent: 3584
  latent_norm: true
pattern: "23*(3*kda + attention) + attention"
attention_gate: element
kda: {heads: 96, head_dim: 128, full_gate: true}
residual: {kind: attention, block: 12}
vision:
  layers: 27
  hidden: 1024
  heads: 12
  head_dim: 128
  ffn: 4096
  norm: rms
  bias: false
  patch: 588
  positions: 4096
  merge: 4
  projector: [rms_norm, merge, square, activation, hidden, rms_norm]
