# GLM-4.5-Air: 128 experts
# Source: its config.json, or its flags in THUDM/slime 624b824, scripts/models.
layers: 46
hidden: 4096
ffn: 10944
heads: 96
kv_heads: 8
vocab: 151552
head_dim: 128
qkv_bias: true
moe: {experts: 128, top_k: 8, ffn: 1408, shared_experts: 1, dense_layers: 1}
