# Megatron Core with Transformer Engine, as NeMo, Megatron-Bridge and Primus run it
framework: megatron
newest: 2026-08
releases:  # what became usual in each
  2023-05:
    attention: flash2
    loss: unfused
    buckets: stage  # distributed_data_parallel.py buckets only the first chunk of the first rank
    sends: whole    # schedules.py has no scatter-gather
  2024-03: {attention: cudnn}  # assumed: when Transformer Engine began to prefer it on Hopper
  2024-07: {loss: fused}       # --cross-entropy-loss-fusion, which NVIDIA's recipes set
