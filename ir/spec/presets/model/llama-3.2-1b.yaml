# Llama-3.2-1B: dense
# Source: its config.json, or its flags in THUDM/slime 624b824, scripts/models.
layers: 16
hidden: 2048
ffn: 8192
heads: 32
kv_heads: 8
vocab: 128256
tied_embeddings: true
