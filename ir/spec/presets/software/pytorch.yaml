# Any other PyTorch trainer, such as Nanotron, LLM Foundry or DeepSpeed
framework: torch
newest: 2026-08
releases:  # what became usual in each
  2019-01: {attention: triton, loss: unfused, buckets: layer, sends: whole, mtp_embeddings: table, routing_weights: output}  # assumed
  2024-01: {attention: flash2}  # PyTorch 2.2; before it, trainers ran first-generation kernels such as Triton's
