# NVIDIA H200 SXM: an H100 with 141 GB of faster memory
from: h100
name: h200
memory: 141GiB              # ai-dynamo/aiconfigurator's system file
memory_bandwidth: 4800GB/s  # the same
