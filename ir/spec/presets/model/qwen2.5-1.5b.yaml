# Qwen2.5-1.5B: dense
# Source: its config.json, or its flags in THUDM/slime 624b824, scripts/models.
# Also: qwen2-1.5b, qwen2.5-math-1.5b
layers: 28
hidden: 1536
ffn: 8960
heads: 12
kv_heads: 2
vocab: 151936
qkv_bias: true
tied_embeddings: true
