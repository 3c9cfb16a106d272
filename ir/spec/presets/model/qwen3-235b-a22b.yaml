# Qwen3 235B-A22B: 128 experts, GQA with query and key norms
# Source: config.json of Qwen/Qwen3-235B-A22B.
layers: 94
hidden: 4096
heads: 64
kv_heads: 4
head_dim: 128
ffn: 12288
vocab: 151936
qk_norm: true
moe: {experts: 128, top_k: 8, ffn: 1536}
