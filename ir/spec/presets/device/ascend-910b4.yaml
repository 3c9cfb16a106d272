# Huawei Ascend 910B4, sold as 280T: the 64 GiB part, eight to a node in a full mesh
# For the 32 GiB part, set memory: 32GiB and memory_bandwidth: 800GB/s.
from: ascend-910b3
name: ascend-910b4
tflops: 245.8      # Ascend/msmodeling, tensor_cast/device.py: 20 cube cores at 1.5 GHz
vector_tflops: 16  # the same
