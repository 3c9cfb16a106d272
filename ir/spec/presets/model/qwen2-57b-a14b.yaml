# Qwen2 57B-A14B: 64 experts and a gated shared expert
# Source: config.json of Qwen/Qwen2-57B-A14B. Its shared expert is as wide as eight routed ones.
layers: 28
hidden: 3584
heads: 28
kv_heads: 4
ffn: 18944
vocab: 151936
qkv_bias: true
moe: {experts: 64, top_k: 8, ffn: 2560, shared_experts: 8, shared_gate: true}
