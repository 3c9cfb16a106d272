# Qwen3-14B: dense
# Source: its config.json, or its flags in THUDM/slime 624b824, scripts/models.
layers: 40
hidden: 5120
ffn: 17408
heads: 40
kv_heads: 8
vocab: 151936
head_dim: 128
qk_norm: true
