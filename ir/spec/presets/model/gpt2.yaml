# GPT-2 124M: dense, learned positions, biases
# Source: config.json of openai-community/gpt2.
layers: 12
hidden: 768
heads: 12
ffn: 3072
mlp: gelu
vocab: 50257
tied_embeddings: true
norm: layer
positions: 1024
qkv_bias: true
output_bias: true
mlp_bias: true
