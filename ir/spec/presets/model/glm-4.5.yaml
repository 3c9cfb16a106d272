# GLM-4.5: 353B parameters, 34B active; 160 experts, one MTP layer
# Source: config.json of zai-org/GLM-4.7, which has the same shapes.
# Also: glm-4.6, glm-4.7
layers: 92
hidden: 5120
heads: 96
kv_heads: 8
head_dim: 128
ffn: 12288
vocab: 151552
qkv_bias: true
qk_norm: true
moe: {experts: 160, top_k: 8, ffn: 1536, shared_experts: 1, dense_layers: 3}
mtp_layers: 1
