# MindSpeed and MindSpeed-LLM: Megatron Core on Ascend
framework: mindspeed
newest: 2026-08
releases:  # what became usual in each
  2023-06: {attention: npu, loss: unfused, buckets: stage, sends: whole, mtp_embeddings: table, routing_weights: output}  # Megatron Core's buckets and sends
  2024-06: {allocator: expandable}  # its launch scripts set expandable_segments; the month is assumed
  2025-06: {routing_weights: activation}  # gmm/experts.py; the month, that of its move to Megatron Core 0.12, is assumed
