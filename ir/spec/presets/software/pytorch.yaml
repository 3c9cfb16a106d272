# Any other PyTorch trainer, such as Nanotron, LLM Foundry or DeepSpeed
framework: torch
newest: 2026-08
releases:  # what became usual in each
  2019-01: {attention: flash2, loss: unfused, buckets: layer, sends: whole, mtp_embeddings: table, routing_weights: output}  # assumed
