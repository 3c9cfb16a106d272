# torchtitan, with FSDP2 and torchao
framework: torch
newest: 2026-08
releases:  # what became usual in each
  2024-04: {attention: sdpa, loss: unfused, buckets: layer, sends: whole, mtp_embeddings: table, routing_weights: output}
  2025-04: {compiled_loss: fused}  # from commit bbb1b616e, torch.compile takes in the loss
  2026-05: {loss: chunked}  # its recipes take the loss in 8 chunks; the month is assumed
