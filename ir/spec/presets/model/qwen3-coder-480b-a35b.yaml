# Qwen3-Coder 480B-A35B: 160 experts
# Source: config.json of Qwen/Qwen3-Coder-480B-A35B-Instruct.
layers: 62
hidden: 6144
heads: 96
kv_heads: 8
head_dim: 128
ffn: 8192
vocab: 151936
moe: {experts: 160, top_k: 8, ffn: 2560}
qk_norm: true
