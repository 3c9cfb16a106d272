# Huawei Ascend 910B3, sold as 313T: 64 GiB, eight to a node in a full mesh
# msmodeling is Huawei's Ascend/msmodeling at 84fec85, tensor_cast/device.py.
name: ascend-910b3
family: ascend
memory: 64GiB               # msmodeling
host_memory: 192GiB         # assumed: 1.5 TiB a node
memory_bandwidth: 1600GB/s  # msmodeling
tflops: 294.9               # msmodeling: the cube units alone; 313 adds the vector units
vector_tflops: 18           # msmodeling
cores: 20                   # CANN's platform file: 20 cube cores at 1.8 GHz
power: 400                  # assumed
tile: {m: 128, n: 256, k: 256}  # the L1 tile of the matmuls in Huawei's CATLASS
head_multiple: 128          # MindSpeed's default for --padded-base-length
per_node: 8                 # Pangu Ultra report, section 4.1
topology: mesh              # the same
scale_up: 196GB/s           # msmodeling: 7 HCCS links of 28 GB/s
nic: 200Gb/s                # Pangu Ultra report, section 4.1
host_link: 32GB/s           # assumed: PCIe 4.0 x16
