# NVIDIA H100 SXM, 80 GB, eight to a node on NVSwitch
# aiconfigurator is NVIDIA's ai-dynamo/aiconfigurator at 095f58a, its system files.
name: h100
family: hopper
memory: 80GiB               # aiconfigurator
host_memory: 256GiB         # assumed: 2 TiB a node
memory_bandwidth: 3350GB/s  # aiconfigurator
tflops: 989                 # aiconfigurator
fp8_tflops: 1979            # aiconfigurator
vector_tflops: 67           # NVIDIA's data sheet: FP32
cores: 132                  # data sheet: 528 tensor cores, 4 to an SM
power: 700                  # data sheet
tile: {m: 128, n: 128, k: 64}  # assumed
per_node: 8
scale_up: 450GB/s           # aiconfigurator
switch_reduce: 1.32         # xxrjun/nccl-tests-cluster at 16 GiB: 482 GB/s against 365
nic: 400Gb/s                # aiconfigurator
host_link: 64GB/s           # aiconfigurator: PCIe 5.0 x16
deepep: true
