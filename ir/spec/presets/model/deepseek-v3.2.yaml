# DeepSeek-V3.2: 672B parameters, 38B active; sparse attention on MLA
# Source: config.json of deepseek-ai/DeepSeek-V3.2.
layers: 61
hidden: 7168
heads: 128
ffn: 18432
vocab: 129280
mla: {q_rank: 1536, kv_rank: 512, nope_dim: 128, rope_dim: 64, v_dim: 128}
moe: {experts: 256, top_k: 8, ffn: 2048, shared_experts: 1, dense_layers: 3}
mtp_layers: 1
pattern: sparse
mtp_type: sparse
indexer: {heads: 64, head_dim: 128, top_k: 2048}
