# Qwen3-30B-A3B: 128 experts
# Source: its config.json, or its flags in THUDM/slime 624b824, scripts/models.
# Also: qwen3-coder-30b-a3b
layers: 48
hidden: 2048
ffn: 6144
heads: 32
kv_heads: 4
vocab: 151936
head_dim: 128
qk_norm: true
moe: {experts: 128, top_k: 8, ffn: 768}
