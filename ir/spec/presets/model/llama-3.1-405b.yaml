# Llama-3.1-405B: dense
# Source: its config.json, or its flags in THUDM/slime 624b824, scripts/models.
# Also: llama-3-405b
layers: 126
hidden: 16384
ffn: 53248
heads: 128
kv_heads: 8
vocab: 128256
