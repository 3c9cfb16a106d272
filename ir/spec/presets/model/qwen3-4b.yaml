# Qwen3-4B: dense
# Source: its config.json, or its flags in THUDM/slime 624b824, scripts/models.
layers: 36
hidden: 2560
ffn: 9728
heads: 32
kv_heads: 8
vocab: 151936
head_dim: 128
qk_norm: true
tied_embeddings: true
