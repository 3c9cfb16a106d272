# Qwen3-1.7B: dense
# Source: its config.json, or its flags in THUDM/slime 624b824, scripts/models.
layers: 28
hidden: 2048
ffn: 6144
heads: 16
kv_heads: 8
vocab: 151936
head_dim: 128
qk_norm: true
tied_embeddings: true
