# MindFormers on MindSpore, which compiles the step to a graph
framework: mindformers
newest: 2026-08
releases:  # what became usual in each
  2023-06: {attention: npu, loss: unfused, buckets: layer, sends: split, mtp_embeddings: table, routing_weights: output, allocator: expandable}  # assumed
