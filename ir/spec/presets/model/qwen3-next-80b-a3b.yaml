# Qwen3-Next 80B-A3B: three delta nets to each gated attention, 512 experts
# Source: config.json of Qwen/Qwen3-Next-80B-A3B-Instruct.
# Also: qwen3-coder-next
layers: 48
hidden: 2048
heads: 16
kv_heads: 2
head_dim: 256
ffn: 5120
vocab: 151936
moe: {experts: 512, top_k: 10, ffn: 512, shared_experts: 1, shared_gate: true}
qk_norm: true
pattern: "3*delta_net + attention"
attention_gate: element
delta_net: {key_heads: 16, value_heads: 32, key_dim: 128, value_dim: 128}
