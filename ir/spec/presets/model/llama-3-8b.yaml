# Llama 3 and 3.1 8B: dense, GQA
# Source: config.json of meta-llama/Llama-3.1-8B.
# Also: llama-3.1-8b
layers: 32
hidden: 4096
heads: 32
kv_heads: 8
ffn: 14336
vocab: 128256
