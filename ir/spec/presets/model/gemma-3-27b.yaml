# Gemma 3 27B, text only: dense; five windowed layers to each full one
# Source: config.json of google/gemma-3-27b-it.
layers: 62
hidden: 5376
heads: 32
kv_heads: 16
head_dim: 128
ffn: 21504
vocab: 262208
tied_embeddings: true
sandwich_norm: true
qk_norm: true
window: 1024
window_layers: [0-4, 6-10, 12-16, 18-22, 24-28, 30-34, 36-40, 42-46, 48-52, 54-58, 60-61]
