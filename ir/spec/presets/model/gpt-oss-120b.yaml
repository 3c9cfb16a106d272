# gpt-oss 120B: 117B parameters, 5.7B active; 128 experts, a sliding window in every second layer
# Source: config.json of openai/gpt-oss-120b.
layers: 36
hidden: 2880
heads: 64
kv_heads: 8
head_dim: 64
ffn: 2880
vocab: 201088
qkv_bias: true
output_bias: true
mlp_bias: true
attention_sinks: true
window: 128
window_layers: 0-/2
moe: {experts: 128, top_k: 4, ffn: 2880, router_bias: true}
