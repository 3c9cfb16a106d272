# Long-context fine-tuning of Llama 3 8B: most documents are short, and a few fill a sequence.
# Compare with --set training.packing=balanced.
name: packed
model: llama-3-8b
training:
  seq: 131072
  global_batch: 32
  documents: {median: 4000, sigma: 1.4, seed: 1}
parallel: {tp: 8, pp: 4, dp: 2}
cluster: {device: h100}
passes: {schedule: 1f1b, balance: even}
