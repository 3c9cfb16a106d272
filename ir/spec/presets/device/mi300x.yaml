# AMD Instinct MI300X, 192 GB, eight to a node in a full mesh
# stas00 is the tables of stas00/ml-engineering at 744d01e.
name: mi300x
family: cdna3
memory: 192GiB              # stas00
host_memory: 256GiB         # assumed: 2 TiB a node
memory_bandwidth: 5300GB/s  # stas00
tflops: 1307                # stas00
fp8_tflops: 2610            # stas00
vector_tflops: 163          # AMD's data sheet: FP32
cores: 304                  # data sheet
power: 750                  # data sheet
tile: {m: 128, n: 128, k: 64}  # assumed
per_node: 8
topology: mesh              # stas00
scale_up: 448GB/s           # stas00: 7 links of 64 GB/s
nic: 400Gb/s                # assumed
host_link: 64GB/s           # assumed: PCIe 5.0 x16
deepep: true
