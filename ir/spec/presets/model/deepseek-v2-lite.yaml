# DeepSeek-V2-Lite: 16B parameters, 2.7B active; MLA, 64 experts
# Source: config.json of deepseek-ai/DeepSeek-V2-Lite-Chat.
layers: 27
hidden: 2048
heads: 16
ffn: 10944
vocab: 102400
mla: {q_rank: 0, kv_rank: 512, nope_dim: 128, rope_dim: 64, v_dim: 128}
moe: {experts: 64, top_k: 6, ffn: 1408, shared_experts: 2, dense_layers: 1}
