# Llama 4 Maverick, text only: 401B parameters, 17B active; 128 experts in every second layer
# Source: config.json of meta-llama/Llama-4-Maverick-17B-128E. The shared expert, and full
# attention in every fourth layer, are the defaults of its model type in transformers.
layers: 48
hidden: 5120
heads: 40
kv_heads: 8
head_dim: 128
ffn: 16384
vocab: 202048
moe: {experts: 128, top_k: 1, ffn: 8192, shared_experts: 1, also_dense: 0-/2}
window: 8192
window_chunked: true
window_layers: [0-/4, 1-/4, 2-/4]
