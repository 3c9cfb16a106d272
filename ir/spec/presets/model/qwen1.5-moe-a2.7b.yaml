# Qwen1.5-MoE-A2.7B: 60 experts
# Source: its config.json, or its flags in THUDM/slime 624b824, scripts/models.
layers: 24
hidden: 2048
ffn: 5632
heads: 16
kv_heads: 16
vocab: 151936
qkv_bias: true
moe: {experts: 60, top_k: 4, ffn: 1408, shared_ffn: 5632, shared_gate: true}
