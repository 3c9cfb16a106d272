# Llama-2-7B: dense
# Source: its config.json, or its flags in THUDM/slime 624b824, scripts/models.
layers: 32
hidden: 4096
ffn: 11008
heads: 32
kv_heads: 32
vocab: 32000
