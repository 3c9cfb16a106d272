# Llama-2-13B: dense
# Source: its config.json, or its flags in THUDM/slime 624b824, scripts/models.
layers: 40
hidden: 5120
ffn: 13824
heads: 40
kv_heads: 40
vocab: 32000
