# The run that examples/trace recorded: a small transformer under PyTorch's pipeline runtime,
# 1F1B on two CPU cores. The device's figures are round guesses, for pipec calibrate to correct.
name: cpu-sample
model: {layers: 4, hidden: 256, heads: 4, ffn: 1024, mlp: gelu, vocab: 512}
training: {seq: 128, global_batch: 32, micro_batch: 4}
parallel: {pp: 2, dp: 1}
cluster:
  device:
    name: cpu-core
    family: ampere
    memory: 8GiB
    memory_bandwidth: 20GB/s
    tflops: 0.2
    vector_tflops: 0.05
    cores: 1
    tile: {m: 16, n: 16, k: 16}
    per_node: 2
    scale_up: 2GB/s
    nic: 10Gb/s
    host_link: 10GB/s
passes: {balance: even, schedule: 1f1b, split_backward: false, recompute: none, swap: none}
measured: {step_time: 982ms, source: "the median of the two steps in examples/trace"}
