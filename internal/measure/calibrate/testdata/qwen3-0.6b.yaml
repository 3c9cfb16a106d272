# The PP2 x DP2 run in Ascend/msinsight's test/st/level2. Its kernel tables give the shapes,
# 20 cube cores, and unfused loss and gradient accumulation.
name: qwen3-0.6b
model: {layers: 28, hidden: 1024, heads: 16, kv_heads: 8, head_dim: 128, ffn: 3072, vocab: 151936, tied_embeddings: true, qk_norm: true}
training: {seq: 4096, global_batch: 4, fused_kernels: false}
parallel: {pp: 2, dp: 2}
cluster: {device: ascend-910b4}
passes: {balance: even, schedule: 1f1b, split_backward: false, overlap: none, recompute: none, swap: none}
