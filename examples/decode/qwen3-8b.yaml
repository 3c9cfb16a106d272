# Qwen3-8B under SGLang, with 4,096 tokens in and 2,048 out (alibaba/InferSim at f2293da): 2,682 tokens/s a GPU.
model: {layers: 36, hidden: 4096, heads: 32, kv_heads: 8, head_dim: 128, qk_norm: true, ffn: 12288, vocab: 151936}
cluster: {device: h20}
decode: {context: 5120, batch: 64, dtype: fp8}
