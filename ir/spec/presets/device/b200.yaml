# NVIDIA B200 SXM, 180 GB, eight to a node on NVSwitch
# aiconfigurator is NVIDIA's ai-dynamo/aiconfigurator at 095f58a, its system files.
name: b200
family: blackwell
memory: 180GiB              # aiconfigurator
host_memory: 256GiB         # assumed: 2 TiB a node
memory_bandwidth: 7700GB/s  # aiconfigurator
tflops: 2250                # aiconfigurator
fp8_tflops: 4500            # aiconfigurator
fp4_tflops: 9000            # NVIDIA's data sheet
power: 1000                 # the same
vector_tflops: 75           # NVIDIA's data sheet: FP32
cores: 148                  # assumed
tile: {m: 128, n: 128, k: 64}  # assumed
per_node: 8
scale_up: 900GB/s           # aiconfigurator
switch_reduce: 1.15         # coreweave/nccl-tests on GB200: 839 GB/s, against 81% of 900
nic: 400Gb/s                # stas00/ml-engineering's tables
host_link: 64GB/s           # assumed: PCIe 5.0 x16
deepep: true
