# MiniMax-M2: 229B parameters, 11B active; 256 experts
# Source: config.json of MiniMaxAI/MiniMax-M2.7.
# Also: minimax-m2.1, minimax-m2.5, minimax-m2.7
layers: 62
hidden: 3072
heads: 48
kv_heads: 8
head_dim: 128
ffn: 1536
vocab: 200064
moe: {experts: 256, top_k: 8, ffn: 1536}
mtp_layers: 3
qk_norm: true
qk_norm_whole: true
