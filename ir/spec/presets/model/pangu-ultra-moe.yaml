# Pangu Ultra MoE: 719B parameters, 40B active; MLA, 256 experts, one MTP layer
# Depth, width, heads and experts: arXiv 2505.04519, table 2 (model 7), section 2.3 and figure 8.
# The rest: config.json of openPangu-Ultra-MoE-718B-V1.1. "718B" counts one vocabulary matrix.
layers: 61
hidden: 7680
heads: 128
ffn: 18432
vocab: 153600
sandwich_norm: true
mla: {q_rank: 1536, kv_rank: 512, nope_dim: 128, rope_dim: 64, v_dim: 128}
moe: {experts: 256, top_k: 8, ffn: 2048, shared_experts: 1, dense_layers: 3}
mtp_layers: 1
