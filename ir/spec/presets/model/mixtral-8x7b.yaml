# Mixtral 8x7B: 47B parameters, 13B active; 8 experts
# Source: config.json of mistralai/Mixtral-8x7B-v0.1.
layers: 32
hidden: 4096
heads: 32
kv_heads: 8
ffn: 14336
vocab: 32000
moe: {experts: 8, top_k: 2, ffn: 14336}
