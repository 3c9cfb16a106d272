# Llama 3 and 3.1 70B: dense, GQA
# Source: config.json of meta-llama/Llama-3.1-70B.
# Also: llama-3.1-70b, llama-3.3-70b
layers: 80
hidden: 8192
heads: 64
kv_heads: 8
ffn: 28672
vocab: 128256
