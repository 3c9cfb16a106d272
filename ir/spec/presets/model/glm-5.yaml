# GLM-5: 743B parameters; sparse attention on MLA
# Source: config.json of zai-org/GLM-5.
# Also: glm-5.1
layers: 78
hidden: 6144
heads: 64
ffn: 12288
vocab: 154880
mla: {q_rank: 2048, kv_rank: 512, nope_dim: 192, rope_dim: 64, v_dim: 256}
moe: {experts: 256, top_k: 8, ffn: 2048, shared_experts: 1, dense_layers: 3}
mtp_layers: 1
pattern: sparse
mtp_type: sparse
indexer: {heads: 32, head_dim: 128, top_k: 2048}
