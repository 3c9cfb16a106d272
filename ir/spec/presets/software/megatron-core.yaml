# Megatron Core with Transformer Engine, as NeMo, Megatron-Bridge and Primus run it
framework: megatron
newest: 2026-08
releases:  # what became usual in each
  2023-05:
    attention: flash2
    loss: unfused
    loss_dtype: fp32
    buckets: stage  # distributed_data_parallel.py buckets only the first chunk of the first rank
    sends: whole    # schedules.py has no scatter-gather
    mtp_embeddings: table  # gpt_model.py
    routing_weights: output
  2024-03: {attention: cudnn}  # assumed: when Transformer Engine began to prefer it on Hopper
  2024-07: {loss: fused}       # --cross-entropy-loss-fusion, which NVIDIA's recipes set
  2025-03: {loss_dtype: bf16}  # Transformer Engine's loss, which works in place; the month is assumed
  2025-04: {routing_weights: activation}  # moe/experts.py; the month, that of release 0.12, is assumed
  2026-08: {loss_dtype: fp32}  # arguments.py at d98e8a6 refuses that one
