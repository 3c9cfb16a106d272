# DeepSeek-V4-Pro: 1.6T parameters; compressed attention, mHC
# Source: config.json of deepseek-ai/DeepSeek-V4-Pro.
layers: 61
hidden: 7168
heads: 128
kv_heads: 1
head_dim: 512
vocab: 129280
moe: {experts: 384, top_k: 6, ffn: 3072, shared_experts: 1}
mtp_layers: 1
attention_sinks: true
window: 128
pattern: "2*hca + 29*(csa + hca) + csa"
mtp_type: attention
indexer: {heads: 64, head_dim: 128, top_k: 1024}
compressed: {q_rank: 1536, out_rank: 1024, out_groups: 16}
residual: {kind: mhc}
