# MindSpeed and MindSpeed-LLM: Megatron Core on Ascend
framework: mindspeed
newest: 2026-08
releases:  # what became usual in each
  2023-06: {attention: npu, loss: unfused, buckets: stage, sends: whole}  # Megatron Core's buckets and sends
