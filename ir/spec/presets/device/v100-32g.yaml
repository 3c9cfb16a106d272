# NVIDIA V100 SXM2, 32 GB, eight to a node
name: v100-32g
family: volta
memory: 32GiB              # NVIDIA's data sheet
host_memory: 64GiB         # assumed: 512 GiB a node
memory_bandwidth: 900GB/s  # data sheet
tflops: 125                # data sheet: FP16
vector_tflops: 15.7        # data sheet: FP32
cores: 80                  # data sheet: 640 tensor cores, 8 to an SM
power: 300                 # data sheet
tile: {m: 128, n: 128, k: 32}  # assumed
per_node: 8
scale_up: 150GB/s          # data sheet: 6 NVLinks; a DGX-1's cube mesh is taken as a switch
nic: 50Gb/s                # assumed: four 100 Gb/s adapters a node
host_link: 16GB/s          # data sheet: PCIe 3.0 x16
