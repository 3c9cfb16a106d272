# Kimi Linear 48B-A3B: three KDA layers to each MLA, 256 experts
# Source: config.json of moonshotai/Kimi-Linear-48B-A3B-Instruct.
layers: 27
hidden: 2304
heads: 32
ffn: 9216
vocab: 163840
mla: {q_rank: 0, kv_rank: 512, nope_dim: 128, rope_dim: 64, v_dim: 128}
moe: {experts: 256, top_k: 8, ffn: 1024, shared_experts: 1, dense_layers: 1}
pattern: "6*(3*kda + attention) + 2*kda + attention"
kda: {heads: 32, head_dim: 128}
