# NVIDIA A100 SXM4, 80 GB, eight to a node on NVSwitch
# aiconfigurator is NVIDIA's ai-dynamo/aiconfigurator at 095f58a, its system files.
name: a100-80g
family: ampere
memory: 80GiB               # aiconfigurator
host_memory: 128GiB         # assumed: 1 TiB a node
memory_bandwidth: 2039GB/s  # aiconfigurator
tflops: 312                 # aiconfigurator
vector_tflops: 19.5         # NVIDIA's data sheet: FP32
cores: 108                  # data sheet: 432 tensor cores, 4 to an SM
power: 400                  # data sheet
tile: {m: 128, n: 128, k: 32}  # assumed
per_node: 8
scale_up: 300GB/s           # aiconfigurator
nic: 200Gb/s                # aiconfigurator
host_link: 32GB/s           # aiconfigurator: PCIe 4.0 x16
