# Qwen3-30B-A3B under SGLang, with 4,096 tokens in and 2,048 out (alibaba/InferSim at f2293da): 2,749 tokens/s a GPU.
model: {layers: 48, hidden: 2048, heads: 32, kv_heads: 4, head_dim: 128, qk_norm: true, vocab: 151936, moe: {experts: 128, top_k: 8, ffn: 768}}
cluster: {device: h20}
decode: {context: 5120, batch: 100, devices: 4}
