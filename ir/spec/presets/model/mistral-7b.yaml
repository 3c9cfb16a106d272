# Mistral-7B: dense
# Source: its config.json, or its flags in THUDM/slime 624b824, scripts/models.
layers: 32
hidden: 4096
ffn: 14336
heads: 32
kv_heads: 8
vocab: 32000
