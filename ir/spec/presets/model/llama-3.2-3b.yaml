# Llama-3.2-3B: dense
# Source: its config.json, or its flags in THUDM/slime 624b824, scripts/models.
layers: 28
hidden: 3072
ffn: 8192
heads: 24
kv_heads: 8
vocab: 128256
tied_embeddings: true
