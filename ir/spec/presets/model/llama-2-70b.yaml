# Llama-2-70B: dense
# Source: its config.json, or its flags in THUDM/slime 624b824, scripts/models.
layers: 80
hidden: 8192
ffn: 28672
heads: 64
kv_heads: 8
vocab: 32000
