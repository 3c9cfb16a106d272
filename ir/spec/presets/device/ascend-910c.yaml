# Huawei Ascend 910C (A3): one of a package's two dies, which software sees as a device
# msmodeling is Ascend/msmodeling, tensor_cast/device.py; CloudMatrix is arXiv 2506.12708.
from: ascend-910b2  # a die of the 752T part has the 910B2's rates and memory (msmodeling)
name: ascend-910c
host_memory: 128GiB  # assumed: 2 TiB a node
per_node: 16         # CloudMatrix: 8 packages a node
domain: 768          # CloudMatrix: 384 packages
topology: switch     # msmodeling
scale_up: 196GB/s    # msmodeling: UB, a die
nic: 200Gb/s         # CloudMatrix: 400 Gb/s a package
host_link: 42GB/s    # so that copies reach the 33-34 GB/s of HIXL's A3 benchmark
