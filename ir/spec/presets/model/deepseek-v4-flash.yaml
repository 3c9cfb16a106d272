# DeepSeek-V4-Flash: 284B parameters, 14B active; compressed attention, mHC
# Source: config.json of deepseek-ai/DeepSeek-V4-Flash.
layers: 43
hidden: 4096
heads: 64
kv_heads: 1
head_dim: 512
vocab: 129280
moe: {experts: 256, top_k: 6, ffn: 2048, shared_experts: 1}
mtp_layers: 1
attention_sinks: true
window: 128
pattern: "2*attention + 20*(csa + hca) + csa"
mtp_type: attention
indexer: {heads: 64, head_dim: 128, top_k: 512}
compressed: {q_rank: 1024, out_rank: 1024, out_groups: 8}
residual: {kind: mhc}
