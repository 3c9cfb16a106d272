# Models that launches name and that have no preset. A key lists the names that share one language model.
# Sources: the flags in THUDM/slime 624b824, scripts/models, and otherwise each model's config.json.
# A test holds each to the parameter count on its model card.
qwen2.5-0.5b qwen2-0.5b: {layers: 24, hidden: 896, ffn: 4864, heads: 14, kv_heads: 2, vocab: 151936, qkv_bias: true, tied_embeddings: true}
qwen2.5-1.5b qwen2-1.5b qwen2.5-math-1.5b: {layers: 28, hidden: 1536, ffn: 8960, heads: 12, kv_heads: 2, vocab: 151936, qkv_bias: true, tied_embeddings: true}
qwen2.5-3b qwen2.5-vl-3b: {layers: 36, hidden: 2048, ffn: 11008, heads: 16, kv_heads: 2, vocab: 151936, qkv_bias: true, tied_embeddings: true}
qwen2.5-7b qwen2-7b qwen2.5-math-7b qwen2.5-vl-7b qwen2.5-omni-7b deepseek-r1-distill-qwen-7b: {layers: 28, hidden: 3584, ffn: 18944, heads: 28, kv_heads: 4, vocab: 152064, qkv_bias: true}
qwen2.5-14b: {layers: 48, hidden: 5120, ffn: 13824, heads: 40, kv_heads: 8, vocab: 152064, qkv_bias: true}
qwen2.5-32b qwen2.5-vl-32b qwq-32b: {layers: 64, hidden: 5120, ffn: 27648, heads: 40, kv_heads: 8, vocab: 152064, qkv_bias: true}
qwen2.5-72b qwen2-72b qwen2.5-vl-72b: {layers: 80, hidden: 8192, ffn: 29568, heads: 64, kv_heads: 8, vocab: 152064, qkv_bias: true}
qwen1.5-moe-a2.7b: {layers: 24, hidden: 2048, ffn: 5632, heads: 16, kv_heads: 16, vocab: 151936, qkv_bias: true, moe: {experts: 60, top_k: 4, ffn: 1408, shared_ffn: 5632, shared_gate: true}}
qwen3-0.6b: {layers: 28, hidden: 1024, ffn: 3072, heads: 16, kv_heads: 8, vocab: 151936, head_dim: 128, qk_norm: true, tied_embeddings: true}
qwen3-1.7b qwen3-vl-2b: {layers: 28, hidden: 2048, ffn: 6144, heads: 16, kv_heads: 8, vocab: 151936, head_dim: 128, qk_norm: true, tied_embeddings: true}
qwen3-4b qwen3-vl-4b: {layers: 36, hidden: 2560, ffn: 9728, heads: 32, kv_heads: 8, vocab: 151936, head_dim: 128, qk_norm: true, tied_embeddings: true}
qwen3-8b qwen3-vl-8b qwen3-embedding-8b qwen3-reranker-8b qwen3-vl-embedding-8b qwen3-vl-reranker-8b: {layers: 36, hidden: 4096, ffn: 12288, heads: 32, kv_heads: 8, vocab: 151936, head_dim: 128, qk_norm: true}
qwen3-14b: {layers: 40, hidden: 5120, ffn: 17408, heads: 40, kv_heads: 8, vocab: 151936, head_dim: 128, qk_norm: true}
qwen3-32b qwen3-vl-32b: {layers: 64, hidden: 5120, ffn: 25600, heads: 64, kv_heads: 8, vocab: 151936, head_dim: 128, qk_norm: true}
qwen3-30b-a3b qwen3-coder-30b-a3b qwen3-vl-30b-a3b qwen3-omni-30b-a3b internvl3.5-30b-a3b: {layers: 48, hidden: 2048, ffn: 6144, heads: 32, kv_heads: 4, vocab: 151936, head_dim: 128, qk_norm: true, moe: {experts: 128, top_k: 8, ffn: 768}}
qwen3-vl-235b-a22b: qwen3-235b-a22b
llama-2-7b: {layers: 32, hidden: 4096, ffn: 11008, heads: 32, kv_heads: 32, vocab: 32000}
llama-2-13b: {layers: 40, hidden: 5120, ffn: 13824, heads: 40, kv_heads: 40, vocab: 32000}
llama-2-70b: {layers: 80, hidden: 8192, ffn: 28672, heads: 64, kv_heads: 8, vocab: 32000}
llama-3.2-1b: {layers: 16, hidden: 2048, ffn: 8192, heads: 32, kv_heads: 8, vocab: 128256, tied_embeddings: true}
llama-3.2-3b: {layers: 28, hidden: 3072, ffn: 8192, heads: 24, kv_heads: 8, vocab: 128256, tied_embeddings: true}
llama-3.1-8b: llama-3-8b
llama-3.1-70b llama-3.3-70b: llama-3-70b
llama-3.1-405b llama-3-405b: {layers: 126, hidden: 16384, ffn: 53248, heads: 128, kv_heads: 8, vocab: 128256}
mistral-7b: {layers: 32, hidden: 4096, ffn: 14336, heads: 32, kv_heads: 8, vocab: 32000}
deepseek-llm-7b: {layers: 30, hidden: 4096, ffn: 11008, heads: 32, kv_heads: 32, vocab: 102400}
glm-4.5-air glm-4.5v glm-4.6v: {layers: 46, hidden: 4096, ffn: 10944, heads: 96, kv_heads: 8, vocab: 151552, head_dim: 128, qkv_bias: true, moe: {experts: 128, top_k: 8, ffn: 1408, shared_experts: 1, dense_layers: 1}}
glm-4.6 glm-4.7: glm-4.5
gpt-oss-20b: {from: gpt-oss-120b, layers: 24, moe: {experts: 32}}
deepseek-r1 deepseek-v3.1 deepseek-v3-671b: deepseek-v3
moonlight-16b-a3b moonlight-16b: {from: deepseek-v2-lite, ffn: 11264, vocab: 163840}
kimi-k2: {from: deepseek-v3, heads: 64, vocab: 163840, mtp_layers: 0, moe: {experts: 384, dense_layers: 1}}
