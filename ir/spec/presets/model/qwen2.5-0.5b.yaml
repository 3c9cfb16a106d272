# Qwen2.5-0.5B: dense
# Source: its config.json, or its flags in THUDM/slime 624b824, scripts/models.
# Also: qwen2-0.5b
layers: 24
hidden: 896
ffn: 4864
heads: 14
kv_heads: 2
vocab: 151936
qkv_bias: true
tied_embeddings: true
