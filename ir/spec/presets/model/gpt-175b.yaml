# GPT-3 175B: dense, learned positions, biases
# Source: arXiv 2104.04473, which pads the vocabulary to 51,200. The rest is as in GPT-2.
layers: 96
hidden: 12288
heads: 96
ffn: 49152
mlp: gelu
vocab: 51200
tied_embeddings: true
norm: layer
positions: 2048
qkv_bias: true
output_bias: true
mlp_bias: true
