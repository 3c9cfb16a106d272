# Huawei Ascend 910B2, sold as 376T: 64 GiB, eight to a node in a full mesh
from: ascend-910b3
name: ascend-910b2
tflops: 353.9      # Ascend/msmodeling, tensor_cast/device.py: the cube units alone
vector_tflops: 22  # the same
cores: 24          # CANN's platform file: 24 cube cores at 1.8 GHz
