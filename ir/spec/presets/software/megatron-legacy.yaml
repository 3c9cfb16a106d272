# Megatron-LM up to 2023, and Megatron-DeepSpeed
framework: megatron
newest: 2023-12
releases:  # what became usual in each
  2019-09: {attention: flash2, loss: unfused, buckets: stage, sends: whole, mtp_embeddings: table, routing_weights: output}
  2021-03: {sends: split}  # the scatter-gather of Narayanan et al., SC 2021, section 4.1
