# NVIDIA A100 SXM4, 40 GB, eight to a node on NVSwitch
from: a100-80g
name: a100-40g
memory: 40GiB               # NVIDIA's data sheet
memory_bandwidth: 1555GB/s  # data sheet
