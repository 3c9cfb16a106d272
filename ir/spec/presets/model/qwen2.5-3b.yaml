# Qwen2.5-3B: dense
# Source: its config.json, or its flags in THUDM/slime 624b824, scripts/models.
layers: 36
hidden: 2048
ffn: 11008
heads: 16
kv_heads: 2
vocab: 151936
qkv_bias: true
tied_embeddings: true
